"""Fit an epidemic model to daily case counts, through SciPy's `solve_ivp` as it is written."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import autodiff as ad

POPULATION, INCUBATION_DAYS = 100_000, 4.0
NAMES = "contact rate", "days infectious", "first cases"


def slope(t: float, y: np.ndarray, contact_rate: float, days_infectious: float) -> list[float]:
    susceptible, exposed, infectious, _ = y
    infections = contact_rate * susceptible * infectious / POPULATION
    onsets = exposed / INCUBATION_DAYS
    return [-infections, infections - onsets, onsets - infectious / days_infectious, onsets]


def daily_cases(parameters: np.ndarray, days: int) -> np.ndarray:
    *rates, first = parameters
    start, times = [POPULATION - 2 * first, first, first, 0], np.arange(days + 1)
    return np.diff(solve_ivp(slope, (0, days), start, t_eval=times, args=rates, rtol=1e-8).y[3])


def deviance(logarithms: np.ndarray, counts: np.ndarray) -> float:
    """Poisson's negative log-likelihood for each day, but for a constant."""
    expected = daily_cases(np.exp(logarithms), len(counts))
    return np.mean(expected - counts * np.log(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use fewer days")
    parser.add_argument("--output", default="outbreak.png", help="where to save the plot")
    options = parser.parse_args()
    days = 100 if options.quick else 150

    truth, guess = np.array([0.5, 5.0, 20.0]), np.array([0.4, 7.0, 5.0])
    counts = np.random.default_rng(0).poisson(daily_cases(truth, days))
    objective = ad.compile(ad.value_and_grad(deviance))
    found = np.exp(minimize(objective, np.log(guess), (counts,), "L-BFGS-B", jac=True, tol=1e-12).x)
    for name, true, fitted in zip(NAMES, truth, found, strict=True):
        print(f"{name}: {fitted:.3g}, and truly {true:.3g}")
    print(f"Largest relative error: {np.max(abs(found / truth - 1)):.4f}")

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(counts, "k.", label="counted")
    axes.plot(daily_cases(guess, days), "C7:", label="guess")
    axes.plot(daily_cases(found, days), "C3", label="fit")
    axes.set(xlabel="day", ylabel="new cases")
    axes.legend()
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
