"""Time whole calls of a bare `gradient` that traces each time, beside autograd if it is installed.

python benchmarks/tracing.py [NAME ...]

The programs are straight-line code on small arrays, so that the cost of tracing is all there is.
"""

import functools
import importlib.util
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import autodiff as ad

STEPS = {
    # Each is about ten operations, and gives a new `x`.
    "ufuncs": """
        y = np.sin(x) * 0.5 + np.tanh(x * x)
        x = np.exp(-(y**2)) - x / 3
    """,
    "layers": """
        h = np.tanh(W @ x + B)
        c = h - np.mean(h)
        x = c / np.sqrt(np.sum(c * c) + 1.0)
    """,
    "slices": """
        d = x[1:] - x[:-1]
        y = np.concatenate([d, x[:1]])
        x = np.where(y > 0, y, 0.5 * x[::-1]) + x
    """,
    "scalars": """
        a, b = x[0], x[1]
        c = a * b + 0.5
        d = np.cos(c) - a / 2.0
        x = x * d + b
    """,
    "helpers": """
        y = softplus(MODEL.scale * x + MODEL.shift)
        both = np.stack([x, y])
        x = both.T.sum(axis=1) / x.shape[0]
        x = x.reshape(-1)
    """,
}
PRELUDE = """
import types
import numpy
import {numpy} as np

W, B = numpy.cos(numpy.arange(64.0)).reshape(8, 8), numpy.linspace(0, 1, 8)
MODEL = types.SimpleNamespace(scale=0.7, shift=B)

def softplus(z):
    return np.log1p(np.exp(z))

def f(x):
"""
X = np.linspace(0.1, 1, 8)


def program(folder: str, name: str, steps: int, numpy: str) -> Callable[..., Any]:
    """Written out in a file, since a loop would be compiled and so traced only once."""
    path = Path(folder, f"{name}_{steps}_{numpy}.py")
    body = STEPS[name].rstrip() * steps
    path.write_text(f"{PRELUDE.format(numpy=numpy)}{body}\n        return np.sum(x)\n")
    return runpy.run_path(str(path))["f"]


def best_seconds(calls: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The calls take turns, so that a busy machine slows them all."""
    best = [np.inf] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            call()  # it has the processor's caches to itself, as in an optimiser's loop
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def row(folder: str, name: str, steps: int) -> str:
    gradients = [ad.grad(program(folder, name, steps, "numpy"))]
    if importlib.util.find_spec("autograd"):
        autograd = importlib.import_module("autograd")
        gradients.append(autograd.grad(program(folder, name, steps, "autograd.numpy")))
        np.testing.assert_allclose(gradients[0](X), gradients[1](X), rtol=1e-6, atol=1e-12)
    calls = [functools.partial(gradient, X) for gradient in gradients]
    ours, *theirs = best_seconds(calls, rounds=4 + 100 // (1 + steps))
    beside = f"{1000 * theirs[0]:.2f} | {ours / theirs[0]:.2f}" if theirs else "- | -"
    return f"| {name} | {10 * steps + 1:,} | {1000 * ours:.2f} | {beside} |"


def main() -> None:
    names = sys.argv[1:] or list(STEPS)
    print("| Program | Operations | Ours, ms | autograd, ms | Ours over autograd |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, ad.with_config(reuse_traces=False):
        print(row(folder, names[0], 0), flush=True)
        for name in names:
            for steps in (3, 30, 300):
                print(row(folder, name, steps), flush=True)
        importlib.import_module("scipy.sparse")  # each trace must then hook its classes
        print(row(folder, names[0], 0).replace(names[0], f"{names[0]}, with `scipy.sparse`"))


if __name__ == "__main__":
    main()
