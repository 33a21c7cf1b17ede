"""Time a repeated `gradient` outside `compile`, against the compiled call and NumPy's primal.

python benchmarks/repeated.py
"""

import timeit
import warnings

import numpy as np

import autodiff as ad

ROUNDS = 15
RNG = np.random.default_rng(0)
WEIGHTS, MATRIX = RNG.uniform(0.5, 1, 8), RNG.normal(size=(1500, 1500)) / 40
TIMES = np.linspace(0, 1, 8)


def small(x):
    """30 operations on 8 numbers."""
    for rate in (0.9, 0.8, 0.7, 0.6):
        x = rate * np.sin(x) + np.exp(-x * x) * WEIGHTS
    return np.sum(x**2)


def large(x):
    return np.sum(np.tanh(MATRIX @ x) ** 2)


def choosing(x):
    return small(x) * (0.5, 2.0)[int(x @ TIMES > 1)]


CASES = {
    "30 small operations": (small, RNG.uniform(0, 1, 8)),
    "a captured matrix of 18 MB": (large, RNG.normal(size=1500)),
    "a value that Python needs": (choosing, RNG.uniform(0, 1, 8)),
}


def microseconds(calls):
    """The best time of each. They take turns, so that all meet the same noise."""
    counts = []
    for call in calls:
        timeit.timeit(call, number=600)
        counts.append(max(int(0.02 / timeit.timeit(call, number=1)), 1))
    pairs = list(zip(calls, counts, strict=True))
    rounds = [[timeit.timeit(call, number=n) / n for call, n in pairs] for _ in range(ROUNDS)]
    return 1e6 * np.min(rounds, axis=0)


def main():
    warnings.simplefilter("ignore", ad.PerformanceWarning)
    traced = ad.with_config(reuse_traces=False)(ad.gradient)
    print("| Function | Repeated, µs | over compiled | over NumPy's primal | Traced anew, µs |")
    print("|---|---|---|---|---|")
    for name, (f, x) in CASES.items():
        # `compile` refuses a needed value, so the function without it stands in.
        compiled = ad.compile(ad.grad(small if f is choosing else f))
        repeated, fixed, primal, anew = microseconds(
            [
                lambda f=f, x=x: ad.gradient(f, x),
                lambda compiled=compiled, x=x: compiled(x),
                lambda f=f, x=x: f(x),
                lambda f=f, x=x: traced(f, x),
            ]
        )
        ratios = f"{repeated / fixed:.2f} | {repeated / primal:.1f}"
        print(f"| {name} | {repeated:.0f} | {ratios} | {anew:.0f} |")


if __name__ == "__main__":
    main()
