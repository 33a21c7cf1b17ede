"""New arrays of a traced length."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays import extents, lengths, stacking
from tracer.arrays.alignment import bounds_of, is_wasteful
from tracer.arrays.bounded import as_new, as_number, is_bounded, new_array
from tracer.arrays.conversion import as_array, result_type
from tracer.arrays.extents import Extent
from tracer.arrays.layout import C_ORDER
from tracer.arrays.lengths import Index
from tracer.base import dtypes
from tracer.base.errors import TracingError
from tracer.frontend import dispatch
from tracer.frontend.bounded.reshaping import broadcast
from tracer.frontend.bounded.sizes import as_index, has_open_integer, is_traced_integer, longest
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule
from tracer.ir import Value
from tracer.recording.trace import active_trial, lacks_values, raise_if

_LARGEST = 2**24
"""A greater bound says more about the integer's type than about the array."""


def _has_open_size(args: Any, kwargs: Any) -> bool:
    return has_open_integer([*args, *kwargs.values()])


def _extents(sizes: list[Index], most: int = _LARGEST + 1) -> list[Extent] | None:
    """None if there is no useful bound."""
    positive = [lengths.greater(size, 0) for size in sizes]
    bounds = [size if isinstance(size, int) else longest(size, most) for size in positive]
    if math.prod(bounds) > _LARGEST and lacks_values() and not active_trial():
        raise TracingError.at_line(
            "this array's length is traced, and has no bound.",
            "Give it one, as in `min(n, 1000)`, or slice an array that is long enough.",
        )
    if math.prod(bounds) > _LARGEST or is_wasteful(map(extents.Run, bounds, positive), []):
        return None
    return list(map(extents.packed, positive, bounds))


def _of_shape(shape: Any) -> list[Extent] | None:
    if not has_open_integer(shape):
        return None
    sizes = list(map(as_index, shape if np.iterable(shape) else [shape]))
    found = _extents(sizes)
    for size in sizes if found else ():
        if lengths.interval(size).low < 0:
            raise_if(lengths.as_ir(size) < 0, ValueError, "negative dimensions are not allowed")
    return found


@rule(np.zeros, np.ones, np.empty, makes_one=_has_open_size)
def zeros(function: Function, shape: Any, dtype: Any = float) -> Any:
    if np.dtype(dtype) not in dtypes.KINDS or not (found := _of_shape(shape)):
        return NotImplemented
    return as_new(dispatch.call(function, (bounds_of(found), dtype), {}), found)


@rule(np.full, makes_one=_has_open_size)
def full(function: Function, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    is_numeric = stacking.is_numeric(fill_value) and np.dtype(dtype) in dtypes.KINDS
    if not is_numeric or np.ndim(fill_value) or not (found := _of_shape(shape)):
        return NotImplemented
    return as_new(
        dispatch.call(function, (bounds_of(found), as_array(fill_value), dtype), {}), found
    )


def _is_whole(x: Any) -> bool:
    is_literal = type(x) is int or (type(x) is float and x.is_integer())
    return is_traced_integer(x) or is_literal or issubclass(type(x), np.signedinteger)


@rule(np.arange, makes_one=_has_open_size)
def arange(_: Function, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    given = (0, start, step) if stop is None else (start, stop, step)
    if not all(map(_is_whole, given)):
        return NotImplemented
    first, end, stride = (as_index(int(x) if type(x) is float else x) for x in given)
    low, high = lengths.interval(stride)
    if low <= 0 <= high:
        return NotImplemented
    ends, size = ((first, end), stride) if low > 0 else ((end, first), lengths.minus(0, stride))
    count = lengths.divided_up(lengths.greater(lengths.minus(ends[1], ends[0]), 0), size)
    if not (found := _extents([count], min(lengths.widest(*ends), _LARGEST + 1))):
        return NotImplemented
    ranks = ops.positions(bounds_of(found), 0)
    values: Value = extents.Run(ranks.size, count, first, stride).position(ranks)
    is_float = any(type(x) is float for x in given)
    dtype = np.dtype(dtype if dtype is not None else float if is_float else np.intp)
    return new_array(ops.cast(values, dtypes.supported(dtype)), found, C_ORDER[1])


def counting(length: Any) -> Any:
    """`np.arange`, which is intercepted only in the user's code."""
    return dispatch.call(np.arange, (length,), {})


def _counts(shape: Any) -> list[Any] | None:
    found = _of_shape(shape)
    return found and [counting(as_number(x.length)) for x in found]


@rule(np.eye, makes_one=_has_open_size)
def eye(_: Function, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if not (counts := _counts((N, N if M is None else M))):
        return NotImplemented
    return (counts[0][:, None] + k == counts[1]).astype(dtype)


@rule(np.identity, makes_one=_has_open_size)
def identity(function: Function, n: Any, dtype: Any = float) -> Any:
    return eye(function, n, dtype=dtype)


@rule(np.linspace, makes_one=_has_open_size)
def linspace(_: Function, start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    if np.ndim(start) or np.ndim(stop) or not (counts := _counts((num,))):
        return NotImplemented
    dtype, intervals = result_type(start, stop, 1.0), num - 1 if endpoint else num
    start, stop = (as_array(end).astype(dtype) for end in (start, stop))
    step = (stop - start) / np.maximum(intervals, 1).astype(dtype)
    points = counts[0].astype(dtype) * step + start
    return np.where((counts[0] == intervals) & (num > 1), stop, points) if endpoint else points


@rule(np.broadcast_to, makes_one=_has_open_size)
def broadcast_to(_: Function, array: Any, shape: Any) -> Any:
    if np.ndim(array) > len(shape if type(shape) in (tuple, list) else [shape]) or not (
        found := _of_shape(shape)
    ):
        return NotImplemented
    return broadcast(as_array(array), found)


@rule(np.tril, np.triu)
def triangle(function: Function, m: Any, k: Any = 0) -> Any:
    if not is_bounded(m) or m.ndim < 2:
        return NotImplemented
    rows, columns = (counting(as_number(extent.length)) for extent in m.extents[-2:])
    compare = np.greater_equal if function is np.tril else np.less_equal
    return np.where(compare(rows[:, None] + k, columns), m, np.zeros((), m.dtype))
