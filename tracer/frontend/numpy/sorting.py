"""Sorting and searching. Every sort is stable, and a partition is a sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_value, result_type
from tracer.base import dtypes
from tracer.frontend.numpy.rearranging import flat_or_axis
from tracer.frontend.registry import (
    Array,
    Arrays,
    implements,
    implements_exactly,
)
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _keys(x: Value) -> list[Value]:
    if x.kind != "c":
        return [x]
    real, imaginary = ops.real(x), ops.imag(x)
    return [ops.is_nan(real), ops.is_nan(imaginary), real, imaginary]


def _precedes(a: Value, b: Value) -> Value:
    *major, last = zip(_keys(a), _keys(b), strict=True)
    result = ops.sorts_before(*last)
    for x, y in reversed(major):
        result = ops.sorts_before(x, y) | (~ops.sorts_before(y, x) & result)
    return result


def require_valid_kind(kind: Any, stable: Any, descending: Any = None) -> None:
    """Ours is always stable, which every kind allows."""
    options = {} if descending is None else {"descending": descending}  # new in NumPy 2.5
    np.sort(np.empty(0), kind=kind, stable=stable, **options)


@implements(np.argsort)
def argsort(
    a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Value:
    require_valid_kind(kind, stable, descending)
    a, axis = flat_or_axis(a, axis)
    if descending:  # NaN stays last
        a = -a if dtypes.is_inexact(a.dtype) else ~a
    return ops.argsort(*_keys(as_value(a)), dimension=axis)


@implements(np.sort)
def sort(
    a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Value:
    order = argsort(a, axis, kind, stable=stable, descending=descending)
    a, axis = flat_or_axis(a, axis)
    return ops.take_along(as_value(a), order, axis)


@implements_exactly(np.ndarray.sort)
def sort_in_place(
    a: Array, axis: int = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> None:
    a.write(sort(a, axis, kind, stable=stable, descending=descending))


@implements(np.sort_complex)
def sort_complex(a: Array) -> Value:
    return sort(a.astype(np.sort_complex(np.empty(0, a.dtype)).dtype))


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
def partition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Value:
    _require_ranks(a, kth, axis)
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Value:
    _require_ranks(a, kth, axis)
    return argsort(a, axis)


@implements_exactly(np.ndarray.partition)
def partition_in_place(a: Array, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    a.write(partition(a, kth, axis))


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Value:
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a 1-d array, and the side 'left' or 'right'")
    dtype = result_type(a, v)
    table, wanted = as_value(a if sorter is None else a[sorter], dtype), as_value(v, dtype)

    count = ops.full(v.shape, 0, dtypes.int64)  # how many entries are known to come before
    for bit in reversed(range(len(a).bit_length())):
        more = count + (1 << bit)
        entry = ops.gather(table, more - 1, axes=(0,))
        is_before = _precedes(entry, wanted) if side == "left" else ~_precedes(wanted, entry)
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
