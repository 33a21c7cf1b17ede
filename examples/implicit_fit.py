"""Fit an orbit to a star's radial velocity, through a Newton solver for Kepler's equation."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import autodiff as ad

TRUTH = {"amplitude": 1.5, "eccentricity": 0.6, "periastron": 0.8, "phase": 0.4}
Orbit = dict[str, float]


def solve_kepler(mean: np.ndarray, e: float) -> np.ndarray:
    """The angles E for which E - e sin E = `mean`. There is no closed form."""
    angle, error = mean + e * np.sin(mean), 1.0
    while error > 1e-12:  # one compiled loop, whose trip count depends on the parameters
        step = (angle - e * np.sin(angle) - mean) / (1 - e * np.cos(angle))
        angle -= step
        error = np.max(abs(step))
    return angle


def velocity(orbit: Orbit, times: np.ndarray) -> np.ndarray:
    e, periastron = orbit["eccentricity"], orbit["periastron"]
    half = solve_kepler(2 * np.pi * times - orbit["phase"], e) / 2
    anomaly = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(half), np.sqrt(1 - e) * np.cos(half))
    return orbit["amplitude"] * (np.cos(anomaly + periastron) + e * np.cos(periastron))


def misfit(orbit: Orbit, times: np.ndarray, measured: np.ndarray) -> float:
    return np.mean((velocity(orbit, times) - measured) ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take fewer steps")
    parser.add_argument("--output", default="implicit_fit.png", help="where to save the plot")
    options = parser.parse_args()
    steps = 300 if options.quick else 2000

    rng = np.random.default_rng(0)
    times = rng.uniform(0, 1, 120)
    measured = velocity(TRUTH, times) + 0.03 * rng.standard_normal(len(times))

    # The implicit function theorem gives dE/de without the loop. The two must agree.
    angle = solve_kepler(1.0, 0.6)
    exact = np.sin(angle) / (1 - 0.6 * np.cos(angle))
    slope = ad.grad(solve_kepler, argnums=1)(1.0, 0.6)
    print(f"Difference from the implicit derivative: {abs(slope - exact):.1e}")

    guess = {"amplitude": 1.0, "eccentricity": 0.1, "periastron": 0.0, "phase": 0.0}
    state = ad.TrainState(guess, ad.optim.Adam(lambda t: 0.03 * (1 - t / steps)))
    step = ad.compile(ad.train_step)
    for _ in trange(steps, desc="Adam"):
        state, _ = step(misfit, state, times, measured)
    fit = state.params
    for name, value in TRUTH.items():
        print(f"{name:12} {fit[name]:.3f} (truth {value})")
    print(f"Largest error: {max(abs(fit[name] - TRUTH[name]) for name in TRUTH):.4f}")

    figure, grid = Figure(layout="constrained"), np.linspace(0, 1, 400)
    axes = figure.subplots()
    axes.plot(times, measured, "k.", label="measured")
    axes.plot(grid, velocity(guess, grid), "C7:", label="guess")
    axes.plot(grid, velocity(fit, grid), "C3", label="fit")
    axes.set(xlabel="time, in periods", ylabel="radial velocity")
    axes.legend()
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
