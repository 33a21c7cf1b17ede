"""Calibrate a rainfall-runoff model, written as ordinary classes, against a river's flow."""

import argparse
from dataclasses import asdict, dataclass

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import autodiff as ad


@dataclass
class Parameters:
    capacity: float  # of the soil, in metres
    quick: float  # the part of each store that drains in a day
    slow: float
    split: float  # the part of the runoff that takes the quick way


class Store:
    def __init__(self, rate: float) -> None:
        self.rate, self.level = rate, 0.0

    def route(self, inflow: float) -> float:
        self.level += inflow
        outflow = self.rate * self.level
        self.level -= outflow
        return outflow


class Catchment:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.soil = parameters, 0.0
        self.quick, self.slow = Store(parameters.quick), Store(parameters.slow)
        self.flows: list[float] = []

    @property
    def wetness(self) -> float:
        return self.soil / (1000 * self.parameters.capacity)

    def step(self, rain: float, demand: float) -> None:
        runoff = rain * self.wetness**2 if self.wetness < 1 else rain
        self.soil += rain - runoff - demand * self.wetness
        fast = self.parameters.split * runoff
        self.flows.append(self.quick.route(fast) + self.slow.route(runoff - fast))


def simulate(values: np.ndarray, weather: np.ndarray) -> np.ndarray:
    model = Catchment(Parameters(*values))
    for rain, demand in weather:
        model.step(rain, demand)
    return np.array(model.flows)


def misfit(values: np.ndarray, weather: np.ndarray, measured: np.ndarray) -> float:
    return np.mean((simulate(values, weather) - measured) ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use fewer years")
    parser.add_argument("--output", default="catchment.png", help="where to save the plot")
    options = parser.parse_args()

    rng, days = np.random.default_rng(0), np.arange(365 * (5 if options.quick else 30))
    rain = rng.exponential(8, len(days)) * (rng.random(len(days)) < 0.4)
    weather = np.column_stack([rain, 2 + 1.5 * np.sin(2 * np.pi * days / 365)])
    truth = asdict(Parameters(capacity=0.15, quick=0.4, slow=0.03, split=0.6))
    true_values = np.array(list(truth.values()))
    measured = simulate(true_values, weather) * rng.normal(1, 0.05, len(days))

    fit = minimize(
        ad.compile(ad.value_and_grad(misfit)),
        np.array([0.3, 0.7, 0.1, 0.3]),
        (weather, measured),
        "L-BFGS-B",
        jac=True,
        bounds=[(0.05, 1), (0.2, 1), (0.005, 0.2), (0, 1)],
    )
    print(f"{len(days)} days, {fit.nfev} gradients")
    for (name, true), found in zip(truth.items(), fit.x, strict=True):
        print(f"{name:>8} is {true:.3f}, and was fitted as {found:.3f}")
    print(f"Largest relative error: {np.max(abs(fit.x / true_values - 1)):.4f}")

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(days[-365:], measured[-365:], "k.", label="measured")
    axes.plot(days[-365:], simulate(fit.x, weather)[-365:], "C3", label="fit")
    axes.set(xlabel="day", ylabel="flow, mm a day")
    axes.legend()
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
