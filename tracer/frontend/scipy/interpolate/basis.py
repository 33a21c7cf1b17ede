"""B-splines as knots `t`, coefficients `c` and a degree `k`: their values and their calculus."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import horner, reject

Spline = tuple[Array, Array, int]
Stencil = tuple[Array, Array]
"""For each point, the indices of some coefficients and their weights, along a new first axis."""


def padded(x: Array, ndim: int) -> Array:
    """`x` with axes of length one at its end, up to `ndim`."""
    x = as_array(x)
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


def power_sum(c: Array, x: Array) -> Array:
    """The axes of `x` are the first of each coefficient's."""
    return horner(c, padded(x, c.ndim - 1))


def interval_of(x: Array, breaks: Array) -> Array:
    """The last break that is not above `x`. The first and last intervals are unbounded."""
    return as_array(np.searchsorted(breaks[1:-1], x, "right"))


def wrapped(x: Array, start: Array, end: Array) -> Array:
    return start + (x - start) % (end - start)


def with_points_at(axis: int, values: Array, x: Array) -> Array:
    """`values`, with its leading axes, which are those of `x`, moved to `axis`."""
    return np.moveaxis(values, tuple(range(x.ndim)), tuple(range(axis, axis + x.ndim))).copy()


def periodic_primitive(
    primitive: Callable[[Array, Array], Array], a: Array, b: Array, start: Array, end: Array
) -> Array:
    """The integral from `a` to `b`, given the integrals within one period."""
    turns = (b - start) // (end - start) - (a - start) // (end - start)
    return turns * primitive(start, end) + primitive(wrapped(a, start, end), wrapped(b, start, end))


def stencil(t: Array, k: int, x: Array, nu: int = 0) -> Stencil:
    """The derivatives of the `k + 1` B-splines that reach `x`, by Cox and de Boor's recurrence."""
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    first = interval_of(x, t[k : len(t) - k])
    offsets = np.arange(2 * k + 1).reshape(-1, *[1] * x.ndim)
    knots = t[first + offsets[1:]]
    weights = np.where(np.isnan(x), np.nan, float(nu <= k))[None]
    zero = np.zeros((1, *x.shape))
    for degree in range(1, k + 1):
        left, right = knots[k - degree : k], knots[k : k + degree]
        share = weights / np.where(right == left, np.inf, right - left)
        falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
        weights = np.concatenate([share * falling, zero]) + np.concatenate([zero, share * rising])
    return first + offsets[: k + 1], weights


def combined(c: Array, stencils: Sequence[Stencil]) -> Array:
    """The tensor product of a stencil for each leading axis of `c`."""
    count = len(stencils)

    def spread(x: Array, axis: int) -> Array:
        return np.expand_dims(x, tuple(other for other in range(count) if other != axis))

    terms = as_array(c)[tuple(spread(places, i) for i, (places, _) in enumerate(stencils))]
    for i, (_, weights) in enumerate(stencils):
        weights = np.expand_dims(weights, tuple(range(1, count - i)))
        terms = np.sum(terms * padded(weights, terms.ndim), 0)
    return terms


def evaluate(spline: Spline, x: Array, nu: int = 0) -> Array:
    t, c, k = spline
    return combined(c, [stencil(t, k, x, nu)])


def ends_of(t: Array, k: int) -> tuple[Array, Array]:
    return t[k], t[len(t) - k - 1]


def is_outside(x: Array, start: Array, end: Array) -> Array:
    return (x < start) | (x > end)


def with_spare_rows(c: Array, count: int) -> Array:
    """FITPACK keeps as many coefficients as knots."""
    return np.concatenate([c, np.zeros((count - len(c), *c.shape[1:]))])


def differentiated(spline: Spline, times: int) -> Spline:
    """The derivative, or for a negative order the antiderivative that starts at zero."""
    t, c, k = spline
    if times > k:
        raise ValueError(f"the order of the derivative ({times}) exceeds the degree ({k})")
    for _ in range(times):
        widths = padded(t[k + 1 : -1] - t[1 : -k - 1], c.ndim)
        reject(widths == 0, "the spline has repeated inner knots, and so lacks this derivative")
        c = np.diff(c[: len(t) - k - 1], axis=0) * k / widths
        t, c, k = t[1:-1], with_spare_rows(c, len(t) - 2), k - 1
    for _ in range(-times):
        areas = c[: len(t) - k - 1] * padded(t[k + 1 :] - t[: -k - 1], c.ndim) / (k + 1)
        c = np.cumsum(np.pad(areas, [(1, k + 2)] + [(0, 0)] * (c.ndim - 1)), 0)
        t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
    return t, c, k


def integral(spline: Spline, a: Array, b: Array, extrapolate: bool | str) -> Array:
    """Without extrapolation, the spline counts as zero beyond its ends."""
    primitive, (start, end) = differentiated(spline, -1), ends_of(spline[0], spline[2])

    def between(a: Array, b: Array) -> Array:
        return np.diff(evaluate(primitive, as_array(np.stack([a, b]))), axis=0)[0]

    if extrapolate == "periodic":
        return periodic_primitive(between, a, b, start, end)
    return between(a, b) if extrapolate else between(clamped(a, start, end), clamped(b, start, end))


def clamped(x: Array, start: Array, end: Array) -> Array:
    """Unlike `np.clip`, it has the whole slope at the ends, as the spline has there."""
    return as_array(np.where(x < start, start, np.where(x > end, end, x)))
