"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from tracer import ops
from tracer.arrays.conversion import as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy.rearranging import along
from tracer.frontend.registry import Array, Operand, Returns, implements


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    if n < 0 or not a.ndim:
        raise ValueError("diff needs an order of 0 or more, and input of at least one dimension")
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        slab = ops.replaced(a.shape, axis, 1)
        parts = [
            x if x.ndim else np.broadcast_to(x, slab) for x in (prepend, a, append) if x is not None
        ]
        a = np.concatenate(parts, axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[along(axis, slice(1, None))], a[along(axis, slice(-1))])
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    parts = [x for x in (to_begin, np.diff(ary.reshape(-1)), to_end) if x is not None]
    return np.concatenate(parts, None, dtype=ary.dtype)


def _slope(f: Array, spacing: Operand, edge_order: int) -> Array:
    """The derivative along axis 0, from the parabola through each point and its neighbours."""
    if len(f) < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if not np.ndim(spacing):
        steps = np.diff(f, axis=0) / spacing
        inner, before, after = (f[2:] - f[:-2]) / (2 * spacing), 0.5, 0.5
    else:
        if spacing.shape != f.shape[:1]:
            raise ValueError("distances must be scalars, or 1-d with the length of their dimension")
        h = np.diff(spacing.astype(result_type(spacing, 1.0))).reshape(-1, *[1] * (f.ndim - 1))
        steps, share = np.diff(f, axis=0) / h, h[:-1] / (h[:-1] + h[1:])
        inner = steps[:-1] * (1 - share) + steps[1:] * share
        before = share[:1]
        after = 1 - share[-1:]
    first, last = steps[:1], steps[-1:]
    if edge_order == 2:
        first, last = first - (steps[1:2] - first) * before, last + (last - steps[-2:-1]) * after
    return np.concatenate([first, inner, last]).astype(f.dtype)


@implements(np.gradient)
def gradient(f: Array, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    f = f.astype(result_type(f, 1.0))
    slopes = tuple(
        np.moveaxis(_slope(np.moveaxis(f, each, 0), spacing, edge_order), 0, each)
        for each, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    front = normalize_axis_index(axis, y.ndim)
    if x is not None:
        dx = (
            np.diff(x).reshape(-1, *[1] * (y.ndim - 1 - front))
            if x.ndim == 1
            else np.diff(x, axis=axis)
        )
    return np.sum(dx * (y[along(front, slice(1, None))] + y[along(front, slice(-1))]) / 2.0, axis)


@implements(np.interp)
def interp(
    x: Array,
    xp: Array,
    fp: Array,
    left: Operand = None,
    right: Operand = None,
    period: Operand = None,
) -> Array:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("fp and xp must be 1-d, not empty, and of the same length")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(result_type(fp, np.float64(0)))
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    start = np.clip(np.searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    (x0, x1), (y0, y1) = (
        [fresh(ops.gather(as_value(table), as_value(start + step), axes=(0,))) for step in (0, 1)]
        for table in (xp, fp)
    )
    # Only the last interval can be empty, and then the last value holds.
    slope = as_value((y1 - y0) / np.where(x1 > x0, x1 - x0, np.inf))
    rise = fresh(ops.strong_multiply(slope, as_value(x - x0, slope.dtype)))
    inside = np.where(np.isnan(x), np.nan, np.where(x1 > x0, y0, y1) + rise)
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)


def _correlated(long: Array, short: Array, mode: Any) -> Array:
    """The correlation of `long` with `short`, without conjugation."""
    if long.ndim != 1 or short.ndim != 1 or not short.size:
        raise ValueError("both arrays must be 1-d and not empty")
    width = len(short)
    paddings = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1,) * 2}
    if mode not in paddings:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    dtype = result_type(long, short)
    if dtypes.KINDS[dtype] != "f":
        return sliding_window_view(np.pad(long, paddings[mode]), width) @ short
    x, kernel = as_value(long.reshape(1, -1, 1), dtype), as_value(short.reshape(-1, 1, 1), dtype)
    geometry = ops.Geometry((1,), (paddings[mode],), (1,), (1,))
    return fresh(ops.convolution(x, kernel, geometry=geometry)).reshape(-1)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    long, short = sorted(np.atleast_1d(a, v), key=len, reverse=True)
    return _correlated(long, short[::-1], mode)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    if v.size > a.size:
        return _correlated(v.conj(), a, mode)[::-1]
    return _correlated(a, v.conj(), mode)


@implements(np.unwrap, returns=Returns.NEW_ANY_ORDER)
def unwrap(
    p: Array, discont: Operand = None, axis: int = -1, *, period: Operand = 2 * np.pi
) -> Array:
    dtype = result_type(p, period)
    steps = np.diff(p, axis=axis, prepend=np.take(p, [0], axis))
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    turns = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    return (p - period * np.cumsum(turns, axis)).astype(dtype)
