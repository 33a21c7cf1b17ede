"""Polynomials as arrays of coefficients, the highest power first."""

from __future__ import annotations

import numpy as np

from tracer.arrays.conversion import as_array, result_type
from tracer.frontend.registry import Array, Returns, implements, unsupported


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.vander, returns=Returns.NEW_ANY_ORDER)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    columns = [np.ones(len(x), result_type(x, np.int64(0)))]
    while len(columns) < count:
        columns.append(columns[-1] * x)
    powers = as_array(np.stack(columns, 1))[:, :count]
    return powers if increasing else powers[:, ::-1]


@implements(np.polyder)
def polyder(p: Array, m: int = 1) -> Array:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Array, m: int = 1, k: Array = None) -> Array:
    for constant in np.broadcast_to(0.0 if k is None else k, m):
        p = np.append(p / np.arange(len(p), 0, -1), constant)
    return p


def _aligned(*polynomials: Array) -> list[Array]:
    arrays = np.atleast_1d(*polynomials)
    length = max(map(len, arrays))
    return [np.pad(p, [(length - len(p), 0), *[(0, 0)] * (p.ndim - 1)]) for p in arrays]


@implements(np.polyadd)
def polyadd(a1: Array, a2: Array) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Array, a2: Array) -> Array:
    return np.subtract(*_aligned(a1, a2))


@implements(np.polyfit, returns=Returns.NEW_ANY_ORDER)
def polyfit(x: Array, y: Array, deg: int, rcond: float | None = None, *, w: Array = None) -> Array:
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y) or deg < 0:
        raise TypeError("expected a 1-d x, a 1-d or 2-d y of the same length, and deg >= 0")
    if len(x) <= deg:
        raise unsupported("`polyfit` with fewer points than coefficients", "Lower the degree.")
    design, columns = vander(x + 0.0, deg + 1), y.reshape(len(y), -1)
    if w is not None:
        design, columns = design * w[:, None], columns * w[:, None]
    scale = np.linalg.norm(design, axis=0)  # for the conditioning, as in NumPy
    rcond = len(x) * float(np.finfo(result_type(x, 1.0)).eps) if rcond is None else rcond
    fit = np.linalg.lstsq(design / scale, columns, rcond)[0] / scale[:, None]
    return fit.reshape(deg + 1, *y.shape[1:])
