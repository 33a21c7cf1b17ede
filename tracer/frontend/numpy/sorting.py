"""Sorting, searching and order statistics. Every sort is stable, and a partition is a sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend import native
from tracer.frontend.numpy.rearranging import flat_or_axis
from tracer.frontend.numpy.reductions import Axis, kept_shape, reduced_axes
from tracer.frontend.registry import (
    Array,
    Arrays,
    Function,
    Operand,
    Returns,
    implements,
    implements_exactly,
    unsupported,
)
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _keys(x: Value) -> list[Value]:
    if x.kind != "c":
        return [x]
    real, imaginary = ops.real(x), ops.imag(x)
    return [ops.is_nan(real), ops.is_nan(imaginary), real, imaginary]


def _sorted(x: Value, axis: int) -> Value:
    return ops.take_along(x, ops.argsort(*_keys(x), dimension=axis), axis)


def require_valid_kind(kind: Any, stable: Any) -> None:
    """Ours is always stable, which every kind allows."""
    np.sort(np.empty(0), kind=kind, stable=stable)


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    require_valid_kind(kind, stable)
    a, axis = flat_or_axis(a, axis)
    return ops.argsort(*_keys(as_value(a)), dimension=axis)


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    require_valid_kind(kind, stable)
    a, axis = flat_or_axis(a, axis)
    return _sorted(as_value(a), axis)


@implements_exactly(np.ndarray.sort)
def sort_in_place(a: Array, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.write(sort(a, axis, kind, stable=stable))


@implements(np.lexsort)
def lexsort(keys: Arrays, axis: int = -1) -> Value:
    if len({key.shape for key in keys}) != 1:
        raise ValueError("all keys need to be the same shape")
    values = [part for key in reversed(keys) for part in _keys(as_value(key))]
    return ops.argsort(*values, dimension=flat_or_axis(keys[0], axis)[1])


def _require_ranks(a: Array, kth: Any, axis: int | None) -> None:
    a, axis = flat_or_axis(a, axis)
    np.partition(np.zeros(a.shape[axis], bool), kth)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1) -> Value:
    _require_ranks(a, kth, axis)
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1) -> Value:
    _require_ranks(a, kth, axis)
    return argsort(a, axis)


@implements_exactly(np.ndarray.partition)
def partition_in_place(a: Array, kth: Any, axis: int = -1) -> None:
    a.write(partition(a, kth, axis))


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Value:
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a 1-d array, and the side 'left' or 'right'")
    dtype = result_type(a, v)
    if dtype.kind == "c":
        raise unsupported("`searchsorted` of complex numbers", "Search by their real parts.")
    table, wanted = as_value(a if sorter is None else a[sorter], dtype), as_value(v, dtype)

    count = ops.full(v.shape, 0, dtypes.int64)  # how many entries are known to come before
    for bit in reversed(range(len(a).bit_length())):
        more = count + (1 << bit)
        entry = ops.gather(table, more - 1, axes=(0,))
        is_before = (
            ops.sorts_before(entry, wanted) if side == "left" else ~ops.sorts_before(wanted, entry)
        )
        count = ops.select(is_before & (more <= len(a)), more, count)
    return count


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    rises, falls = np.all(bins[1:] >= bins[:-1]), np.all(bins[1:] <= bins[:-1])
    raise_if(
        as_value(~(rises | falls)),
        ValueError,
        "bins must be monotonically increasing or decreasing",
    )
    side: Any = "left" if right else "right"
    return np.where(
        rises, np.searchsorted(bins, x, side), len(bins) - np.searchsorted(bins[::-1], x, side)
    )


@implements_exactly(np.isin)
def isin(
    element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> Array:
    found = np.any(element[..., None] == test_elements.reshape(-1), -1)
    return np.where(found, not invert, bool(invert))


@implements_exactly(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    contents = ar.concrete("the length of `np.unique`")
    options = {"axis": axis, "equal_nan": equal_nan}
    _, first, *more = native.call(
        np.unique, (contents, True, return_inverse, return_counts), options
    )
    values = np.take(ar, first, axis)
    extras = [first, *more] if return_index else more
    return (values, *extras) if extras else values


def _quantiles(a: Array, q: Any, axis: Axis, method: Any, keepdims: bool, skip_nan: bool) -> Array:
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    axes = reduced_axes(axis, a.ndim)
    rows = _sorted(ops.merge_axes(as_value(a), axes), 0)
    length, rest = rows.shape[0], rows.shape[1:]
    fractions, ranked = as_array(q), fresh(rows)
    like_q = q if type(q) in (int, float) else np.zeros(fractions.shape, fractions.dtype)
    if getattr(q, "python_kind", None) is PythonKind.NUMBER:
        like_q = 0.0
    dtype = np.quantile(np.zeros(1, a.dtype), like_q, method=method).dtype
    per_lane = (..., *[None] * len(rest))
    count = np.sum(~np.isnan(ranked), 0) if skip_nan else length
    if fractions.is_known and not skip_nan:  # ask NumPy which rank the method reads
        place = np.quantile(np.arange(float(max(length, 1))), fractions.known(), method=method)[
            per_lane
        ]
    elif method == "linear":
        outside = as_value(~((fractions >= 0) & (fractions <= 1)))
        raise_if(outside, ValueError, "Quantiles must be in the range [0, 1]")
        place = fractions[per_lane].astype(float) * np.maximum(count - 1, 0)
    else:
        raise unsupported(f"the method {method!r} with NaN or a traced quantile", "Use 'linear'.")
    shape = fractions.shape + rest
    if not length:
        return np.full(
            fractions.shape + (kept_shape(a.shape, axes) if keepdims else rest), np.nan, dtype
        )

    def at(rank: Array) -> Array:
        index = as_value(np.broadcast_to(as_array(rank), shape), dtypes.int64)
        picked = ops.take_along(rows, ops.reshaped(index, (fractions.size, *rest)), 0)
        return fresh(ops.reshaped(picked, shape)).astype(dtype)

    below = np.floor(place)
    result = at(below)
    if dtypes.is_inexact(dtype):
        weight = (place - below).astype(dtype)
        above = at(np.minimum(below + 1, np.maximum(count - 1, 0)))
        # Beside an infinity, a weight of zero must still give the element itself.
        step = ops.strong_multiply(
            as_value(above - result), as_value(np.broadcast_to(weight, shape))
        )
        result = np.where(
            np.isinf(result), np.where(weight > 0, result + above, result), result + fresh(step)
        )
        if not skip_nan:
            result = np.where(np.isnan(ranked[-1]), np.nan, result)
    return result.reshape(fractions.shape + kept_shape(a.shape, axes)) if keepdims else result


def _implement_quantiles(function: Function, whole: int, *, skip_nan: bool) -> None:
    @implements(function, returns=Returns.NEW_ANY_ORDER)
    def quantile(
        a: Array,
        q: Operand,
        axis: Axis = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        return _quantiles(a, q / whole, axis, method, keepdims, skip_nan)


def _implement_median(function: Function, *, skip_nan: bool) -> None:
    @implements(function)
    def median(
        a: Array, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return _quantiles(a.astype(result_type(a, 1.0)), 0.5, axis, "linear", keepdims, skip_nan)


_implement_quantiles(np.quantile, 1, skip_nan=False)
_implement_quantiles(np.percentile, 100, skip_nan=False)
_implement_quantiles(np.nanquantile, 1, skip_nan=True)
_implement_quantiles(np.nanpercentile, 100, skip_nan=True)
_implement_median(np.median, skip_nan=False)
_implement_median(np.nanmedian, skip_nan=True)
