"""Time three models as people write them, against the same in a flat, preallocated, silent form."""

import argparse
import contextlib
import io
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import autodiff as ad

Function = Callable[..., Any]
X = np.array([0.3, 0.1, 0.7])


class Epidemic:
    def __init__(self, contact, recovery):
        self.contact, self.recovery = contact, recovery
        self.susceptible, self.infected, self.history = 0.99, 0.01, []

    def step(self, dt):
        new = dt * self.contact * self.susceptible * self.infected
        self.susceptible -= new
        self.infected += new - dt * self.recovery * self.infected
        self.history.append(self.infected)


def epidemic(steps, x):
    model = Epidemic(x[0], x[1])
    for _ in range(steps):
        model.step(100 / steps)
    return np.sum((np.array(model.history) - 0.1) ** 2)


def flat_epidemic(steps, x):
    contact, recovery, dt = x[0], x[1], 100 / steps
    susceptible, infected, history = 0.99, 0.01, np.zeros(steps)
    for t in range(steps):
        new = dt * contact * susceptible * infected
        susceptible -= new
        infected += new - dt * recovery * infected
        history[t] = infected
    return np.sum((history - 0.1) ** 2)


def rainfall(steps):
    return 9 * np.maximum(np.sin(0.37 * np.arange(steps) ** 1.1), 0)


class Reservoir:
    def __init__(self, leak, capacity):
        self.leak, self.capacity, self.level, self.flows = leak, capacity, 0.0, []

    def step(self, rain):
        self.level += rain
        if self.level > self.capacity:
            flow = 0.5 * (self.level - self.capacity)
        else:
            flow = self.leak * self.level
        self.level -= flow
        self.flows.append(flow)


def reservoir(steps, x):
    model = Reservoir(x[1], 60 * x[2])
    for rain in rainfall(steps):
        model.step(rain)
    return np.mean((np.array(model.flows) - 2) ** 2)


def flat_reservoir(steps, x):
    leak, capacity, level, flows = x[1], 60 * x[2], 0.0, np.zeros(steps)
    for t, rain in enumerate(rainfall(steps)):
        level += rain
        flows[t] = 0.5 * (level - capacity) if level > capacity else leak * level
        level -= flows[t]
    return np.mean((flows - 2) ** 2)


def advance(u, viscosity, drive):
    """One step of Burgers' equation under a moving lid."""
    inside = u[1:-1, 1:-1]
    spread = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inside
    inside += viscosity * spread - 0.1 * inside * (inside - u[1:-1, :-2])
    u[-1] = drive


class Flow:
    def __init__(self, viscosity, drive):
        self.viscosity, self.drive = viscosity, drive
        self.u, self.energies = np.zeros((32, 32)), []

    def step(self):
        advance(self.u, self.viscosity, self.drive)
        self.energies.append(np.sum(self.u**2))


def flow(steps, x):
    model = Flow(x[1], x[2])
    for n in range(steps):
        model.step()
        if n % (steps // 10) == 0:
            print(f"step {n}: energy {model.energies[-1]:.3f}")
    return np.mean(model.energies)


def flat_flow(steps, x):
    viscosity, drive, u, energies = x[1], x[2], np.zeros((32, 32)), np.zeros(steps)
    for n in range(steps):
        advance(u, viscosity, drive)
        energies[n] = np.sum(u**2)
    return np.mean(energies)


MODELS = {
    "epidemic": (20_000, epidemic, flat_epidemic),
    "reservoir": (20_000, reservoir, flat_reservoir),
    "flow solver": (1000, flow, flat_flow),
}


def with_host_loops(x):
    total, table = 0.0, np.zeros(1000)
    for i in range(300_000):
        total += math.sin(i)
        table[i % 1000] += total
    return x[0] * table.mean()


def seconds(f: Function, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        f(X)
    return (time.perf_counter() - start) / repeats


def ratio(f: Function, g: Function, rounds: int) -> float:
    repeats = max(1, int(0.05 / seconds(g)))
    return statistics.median(seconds(f, repeats) / seconds(g, repeats) for _ in range(rounds))


def first_call(loss: Function) -> float:
    """The time to trace and compile: that of the first call, less that of the second."""
    ad.clear_cache()
    gradient = ad.compile(ad.value_and_grad(loss))
    return seconds(gradient) - seconds(gradient)


def row(steps: int, natural: Function, flat: Function, rounds: int) -> list[float]:
    loss = partial(natural, steps)
    forms = loss, ad.trace(partial(flat, steps))
    ours, reference = (ad.compile(ad.value_and_grad(f)) for f in forms)
    np.testing.assert_allclose(np.hstack(ours(X)), np.hstack(reference(X)), rtol=1e-8)
    ratios = ratio(ours, reference, rounds), ratio(ours, loss, 3)
    times = [[first_call(partial(natural, n)) for n in (steps, 10 * steps)] for _ in range(3)]
    return [*ratios, *np.median(times, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    print(
        "| Model | Steps | Over the flat form | Over NumPy's primal | Compiling, s | 10 x steps |"
    )
    print("|---" * 6 + "|")
    for name, (steps, *forms) in MODELS.items():
        with contextlib.redirect_stdout(io.StringIO()):
            figures = row(steps, *forms, rounds)
        print(f"| {name} | {steps:,} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)
    (gradient := ad.grad(with_host_loops))(X)
    print(
        f"\nA loop on the host, over plain Python: {ratio(gradient, with_host_loops, rounds):.2f}"
    )


if __name__ == "__main__":
    main()
