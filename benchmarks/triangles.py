"""Time the gradients of loops over triangular slices, against NumPy's run of the loop itself."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import autodiff as ad


def cholesky(a):
    a = a.copy()
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, len(a)):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sum(a**2)


def elimination(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(a**2)


def lu_by_rows(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return np.sum(a**2)


def rank_k_update(a):
    c = np.zeros_like(a)
    for i in range(len(a)):
        for k in range(len(a)):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]
    return np.sum(c**2)


def correlation(a):
    c = np.eye(len(a))
    for i in range(len(a) - 1):
        c[i + 1 :, i] = c[i, i + 1 :] = a[:, i] @ a[:, i + 1 :]
    return np.sum(c**2)


CASES = [
    *((f, 300) for f in (cholesky, elimination, lu_by_rows, rank_k_update, correlation)),
    (cholesky, 1000),
]


def seconds(f: Callable[..., Any], a: Any) -> float:
    start = time.perf_counter()
    np.asarray(f(a))
    return time.perf_counter() - start


def main() -> None:
    print("| Kernel | n | Ours, ms | Over NumPy's primal | Compiling, s | Copies of the matrix |")
    print("|---" * 6 + "|")
    for f, n in CASES:
        a, gradient = np.random.default_rng(0).normal(size=(n, n)) + n * np.eye(n), ad.grad(f)
        first = seconds(compiled := ad.compile(gradient), a)
        pairs = [(seconds(compiled, a), seconds(f, a)) for _ in range(5)]
        ours = statistics.median(own for own, _ in pairs)
        ratio = statistics.median(own / primal for own, primal in pairs)
        copies = ad.analyze(gradient, a).temp_bytes / a.nbytes
        figures = f"{1000 * ours:.1f} | {ratio:.2f} | {first - ours:.1f} | {copies:.1f}"
        print(f"| {f.__name__} | {n:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
