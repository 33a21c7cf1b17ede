"""Derivatives of special functions from their series, term by term, in NumPy."""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from tracer.base.dtypes import NDArray
from tracer.ops.transcendental.quadrature import Orders

Jet: TypeAlias = list[Any]
"""A function's value, and then its derivatives in one variable."""

_MOST_TERMS = 10_000
_MOST_CANCELLATION = 1e6


def _one(order: int) -> Jet:
    return [1.0] + [0.0] * order


def _times(jet: Jet, factor: Any) -> Jet:
    """The product with a factor whose own slope is 1."""
    return [factor * x + (m * jet[m - 1] if m else 0) for m, x in enumerate(jet)]


def _over(jet: Jet, divisor: Any) -> Jet:
    quotient: Jet = []
    for m, x in enumerate(jet):
        quotient.append((x - m * quotient[-1] if m else x) / divisor)
    return quotient


def hypergeometric(*operands: NDArray, orders: Orders) -> Any:
    """Of `(*upper, lower, x)`. It is NaN where the sum cancels, overflows or converges too slowly.

    A term has a factor for each operand, so each needs a jet in only its own variable.
    """
    *upper, lower, x = operands
    jets, scale = [_one(order) for order in orders], np.ones(x.shape)
    value, total, magnitude = (np.zeros_like(x) for _ in range(3))
    # Until each parameter has passed zero, small terms may grow again.
    settled = 2 - functools.reduce(np.minimum, (p.real for p in (*upper, lower)))
    is_hopeless = (abs(x) >= 1) & (len(upper) > 1) & ~_terminates(upper, orders)
    is_open = ~is_hopeless
    for k in range(_MOST_TERMS):
        term = scale * math.prod(jet[-1] for jet in jets)
        total, magnitude = total + term, magnitude + abs(term)
        value = value + scale * math.prod(jet[0] for jet in jets)
        risen = [_times(jet, a + k) for jet, a in zip(jets, upper, strict=False)]
        jets = [*risen, _over(jets[-2], lower + k), _times(jets[-1], x)]
        sizes = [functools.reduce(np.maximum, map(abs, jet)) for jet in jets]
        jets = [[d / (n + (n == 0)) for d in jet] for jet, n in zip(jets, sizes, strict=True)]
        ratio = math.prod(sizes) / (k + 1)
        scale = np.where(is_open, scale * ratio, 0)
        is_small = (k > settled) & (scale < 1e-17 * (1 - ratio) * magnitude.real)
        is_open &= (scale > 0) & (scale < math.inf) & ~is_small
        if not is_open.any():
            break
    is_accurate = magnitude.real <= _MOST_CANCELLATION * np.maximum(abs(total), abs(value))
    return np.where(is_accurate & np.isfinite(total) & ~(is_open | is_hopeless), total, math.nan)


def _terminates(upper: list[NDArray], orders: Orders) -> Any:
    fixed = (a for a, order in zip(upper, orders, strict=False) if not order)
    return functools.reduce(np.logical_or, ((a == -abs(a.real) // 1) for a in fixed), np.False_)


def zeta(s: NDArray, q: NDArray, orders: Orders) -> Any:
    """Hurwitz's function, differentiated in `s`, by the Euler-Maclaurin formula."""
    (n,), start = orders, q + 12
    head = sum((-np.log(q + k)) ** n * (q + k) ** -s for k in range(12))
    tail, rising = _over([start * x for x in _one(n)], s - 1), _times(_one(n), s)
    tail[0] = tail[0] + 0.5
    for j in range(2, 22, 2):
        weight = (-1) ** (j // 2 + 1) * 2 * special.zeta(j) * start * (2 * math.pi * start) ** -j
        tail = [x + weight * y for x, y in zip(tail, rising, strict=True)]
        rising = _times(_times(rising, s + j - 1), s + j)
    leibniz = (math.comb(n, m) * x * (-np.log(start)) ** (n - m) for m, x in enumerate(tail))
    return head + sum(leibniz) * start**-s


def complex_zeta(s: NDArray, q: NDArray) -> Any:
    """For a whole `s`. The terms on the left of the imaginary axis are mirrored."""
    near = q - np.minimum(np.floor(q.real), 0)
    mirrored = zeta(s, 1 - near, orders=(0,)) - zeta(s, 1 - q, orders=(0,))
    return zeta(s, near, orders=(0,)) + np.where(q.real < 0, (-1) ** s * mirrored, 0)


def wofz(z: NDArray, orders: Orders) -> Any:
    """The recurrence for the derivatives cancels far from 0, where an asymptotic series serves."""
    (n,) = orders

    def by_recurrence(start: Any, source: complex) -> Any:
        before, last = start, source - 2 * z * start
        for k in range(1, n):
            before, last = last, -2 * (z * last + k * before)
        return last

    series = [math.prod(range(1, 2 * k, 2)) * math.perm(2 * k + n, n) / 2**k for k in range(30)]
    far = -1j / math.sqrt(math.pi) * (-1 / z) ** (n + 1) * np.polyval(series[::-1], 1 / z / z)
    # The Gaussian counts twice below the real axis and not at all above. Near it, it is tiny.
    gaussian = np.where(z.imag < 1, np.where(z.imag > -1, 1, 2) * np.exp(-z * z), 0)
    near = by_recurrence(special.wofz(z), 2j / math.sqrt(math.pi))
    return np.where(abs(z) > 7, far + np.where(gaussian == 0, 0, by_recurrence(gaussian, 0)), near)
