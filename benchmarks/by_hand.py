"""Time our gradients beside ones written by hand in NumPy or Numba, turn about on one core."""

import argparse
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import autodiff as ad

Function = Callable[..., Any]
Workload = tuple[Function, Function, tuple[np.ndarray, ...]]
"""A loss, its gradient by hand, and their inputs."""

normal = np.random.default_rng(0).normal


def native(f: Function) -> Function:
    import numba

    return numba.njit(f, fastmath={"reassoc"})


def double_products() -> Workload:
    def by_hand(a, b):
        d = a @ b
        return d @ b.T, a.T @ d

    return lambda a, b: 0.5 * np.sum((a @ b) ** 2), by_hand, tuple(normal(size=(2, 1000, 1000)))


def large_gradient() -> Workload:
    def by_hand(a, x):
        y = np.tanh(a @ x)
        d = 1 - y * y
        return np.outer(d, x), d @ a

    inputs = normal(size=(4000, 5000)), normal(size=5000) / 70
    return lambda a, x: np.sum(np.tanh(a @ x)), by_hand, inputs


def nearest_neighbours() -> Workload:
    def loss(p, q):
        return np.sum((p[:, None] - q) ** 2, axis=2).min(axis=1).sum()

    @native
    def by_hand(p, q):
        dp, dq = np.zeros_like(p), np.zeros_like(q)
        for i in range(len(p)):
            best, at = np.inf, 0
            for j in range(len(q)):
                d = 0.0
                for k in range(p.shape[1]):
                    d += (p[i, k] - q[j, k]) ** 2
                if d < best:
                    best, at = d, j
            dp[i] = 2 * (p[i] - q[at])
            dq[at] -= dp[i]
        return dp, dq

    return loss, by_hand, (normal(size=(4000, 12)), normal(size=(300, 12)))


def small_vectors() -> Workload:
    def loss(a, b):
        total = 0.0
        for u, v in zip(a, b, strict=True):
            total += (np.linalg.norm(np.cross(u, v)) - 1) ** 2 + u @ v
        return total

    @native
    def by_hand(a, b):
        da, db = np.empty_like(a), np.empty_like(b)
        for i in range(len(a)):
            uu = a[i, 0] ** 2 + a[i, 1] ** 2 + a[i, 2] ** 2
            vv = b[i, 0] ** 2 + b[i, 1] ** 2 + b[i, 2] ** 2
            uv = a[i, 0] * b[i, 0] + a[i, 1] * b[i, 1] + a[i, 2] * b[i, 2]
            s = 2 - 2 / np.sqrt(uu * vv - uv * uv)
            for k in range(3):
                da[i, k] = s * (vv * a[i, k] - uv * b[i, k]) + b[i, k]
                db[i, k] = s * (uu * b[i, k] - uv * a[i, k]) + a[i, k]
        return da, db

    return loss, by_hand, tuple(normal(size=(2, 200_000, 3)))


def few_rows_are_used() -> Workload:
    data, rows = normal(size=(50_000, 100)), np.arange(1000) * 37

    def by_hand(w):
        return (data[rows].T @ (1 - np.tanh(data[rows] @ w) ** 2),)

    return lambda w: np.sum(np.tanh(data @ w)[rows]), by_hand, (normal(size=(100, 50)) / 10,)


def factorisation_in_place() -> Workload:
    def loss(a):
        for j in range(len(a)):
            a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
            for i in range(j + 1, len(a)):
                a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        return 0.5 * np.sum(a**2)

    @native
    def by_hand(given):
        a, n = given.copy(), len(given)
        for j in range(n):
            for i in range(j, n):
                s = a[i, j]
                for k in range(j):
                    s -= a[i, k] * a[j, k]
                a[i, j] = np.sqrt(s) if i == j else s / a[j, j]
        d = a.copy()
        for j in range(n - 1, -1, -1):
            for i in range(n - 1, j - 1, -1):
                g = d[i, j] / (2 * a[j, j] if i == j else a[j, j])
                d[j, j] -= g * a[i, j]
                d[i, j] = g
                for k in range(j):
                    d[i, k] -= g * a[j, k]
                    d[j, k] -= g * a[i, k]
        return (d,)

    return loss, by_hand, (normal(size=(300, 300)) + 300 * np.eye(300),)


def scalar_loop_beside_bulk_work() -> Workload:
    def loss(u, w):
        for i in range(1, len(u)):
            u[i] += 0.5 * u[i - 1]
        return 0.5 * np.sum(u**2) + np.sum(1 / (1 + w**2))

    @native
    def by_hand(given, w):
        u = given.copy()
        for i in range(1, len(u)):
            u[i] += 0.5 * u[i - 1]
        for i in range(len(u) - 1, 0, -1):
            u[i - 1] += 0.5 * u[i]
        return u, -2 * w / (1 + w**2) ** 2

    return loss, by_hand, (normal(size=100_000), normal(size=1_000_000))


def loop_until_an_event() -> Workload:
    def loss(k):
        q, p = 0.0, 0.0
        while q < 1:
            p += 1e-5 * (k[0] - k[1] * p * p)
            q += 1e-5 * p
        return p

    @native
    def by_hand(k):
        q, p, tape = 0.0, 0.0, []
        while q < 1:
            tape.append(p)
            p += 1e-5 * (k[0] - k[1] * p * p)
            q += 1e-5 * p
        d, dk = 1.0, np.zeros(2)
        for p in tape[::-1]:
            dk[0] += 1e-5 * d
            dk[1] -= 1e-5 * d * p * p
            d *= 1 - 2e-5 * k[1] * p
        return (dk,)

    return loss, by_hand, (np.array([1.0, 0.3]),)


WORKLOADS = {
    make.__name__: make
    for make in (
        double_products,
        large_gradient,
        nearest_neighbours,
        small_vectors,
        few_rows_are_used,
        factorisation_in_place,
        scalar_loop_beside_bulk_work,
        loop_until_an_event,
    )
}


def seconds(run: Function) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def row(loss: Function, by_hand: Function, inputs: tuple[np.ndarray, ...], rounds: int) -> str:
    gradients, args = ad.compile(lambda *xs: ad.gradient(loss, *xs)), ad.to_device(inputs, "cpu")
    pair = lambda: ad.block_until_ready(gradients(*args)), lambda: by_hand(*inputs)
    first = seconds(pair[0])
    for found, expected in zip(pair[0](), pair[1](), strict=True):
        if not np.linalg.norm(np.asarray(found) - expected) <= 1e-7 * np.linalg.norm(expected):
            raise AssertionError("our gradient differs from the one by hand")
    times = np.array([[seconds(run) for run in pair] for _ in range(rounds)])
    ours, theirs = np.median(times, axis=0)
    ratio = statistics.median(times[:, 0] / times[:, 1])
    return f"{1e3 * ours:.3g} | {1e3 * theirs:.3g} | {ratio:.2f} | {first - ours:.1f}"


def restart_on_one_core() -> None:
    """Numba has one thread. BLAS has already counted the cores, so this needs a new process."""
    if not hasattr(os, "sched_setaffinity"):
        print("This system cannot pin a process, so XLA and BLAS use every core.\n")
    elif len(cores := os.sched_getaffinity(0)) > 1:
        os.sched_setaffinity(0, {min(cores)})
        os.execv(sys.executable, sys.orig_argv)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    restart_on_one_core()
    warnings.simplefilter("error", ad.PerformanceWarning)
    print("| Workload | Ours, ms | By hand, ms | Ours over by hand | Compiling, s |")
    print("|---" * 5 + "|")
    for name in options.names or WORKLOADS:
        try:
            workload = WORKLOADS[name]()
        except ModuleNotFoundError as error:
            print(f"| {name} | needs {error.name} | | | |")
        else:
            print(f"| {name} | {row(*workload, options.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
