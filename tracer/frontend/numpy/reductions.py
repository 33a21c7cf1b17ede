"""Reductions and running results, as functions and as methods of the ufuncs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend.kernels import KERNELS
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements
from tracer.ir import Axes, Op, Shape, Value
from tracer.recording.trace import raise_if

Axis = int | tuple[int, ...] | None

# By the ufunc, the op that reduces each kind of dtype. All other cases are folded pairwise.
_REDUCTION_OPS: dict[np.ufunc, dict[str, Op]] = {
    np.add: dict.fromkeys(dtypes.NUMBER, ops.reduce_sum) | {"b": ops.reduce_max},
    np.multiply: dict.fromkeys(dtypes.NUMBER, ops.reduce_prod) | {"b": ops.reduce_min},
    np.maximum: dict.fromkeys("biuf", ops.reduce_max),
    np.minimum: dict.fromkeys("biuf", ops.reduce_min),
    np.logical_or: {"b": ops.reduce_max},
    np.logical_and: {"b": ops.reduce_min},
}
_ASSOCIATIVE = {
    *_REDUCTION_OPS,
    *(np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.gcd),
}


def reduced_axes(axis: Axis, ndim: int) -> Axes:
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


@functools.cache
def _accumulator(ufunc: np.ufunc, operand: DType, dtype: DType | None) -> DType:
    return dtypes.supported(np.asarray(ufunc.reduce(np.ones(1, operand), dtype=dtype)).dtype)


def _prepared(ufunc: np.ufunc, a: Array, dtype: Any) -> Value:
    return as_value(a, _accumulator(ufunc, a.dtype, dtype if dtype is None else np.dtype(dtype)))


def reduce(
    ufunc: np.ufunc,
    a: Array,
    axis: Axis,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Array = None,
) -> Value:
    x, axes = _prepared(ufunc, a, dtype), reduced_axes(axis, a.ndim)
    start = None if initial is None else as_value(initial, x.dtype)
    is_empty = any(x.shape[axis] == 0 for axis in axes)
    if where is not None or is_empty:
        neutral = start if ufunc.identity is None else _identity(ufunc, x.dtype)
        if neutral is None:
            problem = "zero-size array to" if is_empty else "a mask without `initial` for"
            raise ValueError(
                f"{problem} reduction operation {ufunc.__name__} which has no identity"
            )
        if is_empty:
            x = ops.broadcast_to(neutral, kept_shape(x.shape, axes))
        else:
            mask = as_value(np.broadcast_to(where, x.shape), dtypes.bool_)
            x = ops.select(mask, x, ops.broadcast_to(neutral, x.shape))
    result = _fold(ufunc, x, axes, start)
    return ops.reshaped(result, kept_shape(x.shape, axes)) if keepdims else result


def _identity(ufunc: np.ufunc, dtype: DType) -> Value:
    return ops.constant(np.array(ufunc.identity).astype(dtype), dtype)


def _fold(ufunc: np.ufunc, x: Value, axes: Axes, start: Value | None) -> Value:
    combine = KERNELS[ufunc]
    if op := _REDUCTION_OPS.get(ufunc, {}).get(x.kind):
        result = op(x, dimensions=axes)
        return result if start is None else combine(ops.broadcast_to(start, result.shape), result)
    if ufunc not in _ASSOCIATIVE and len(axes) > 1:
        raise ValueError(f"reduction operation '{ufunc.__name__}' is not reorderable")
    rows = ops.merge_axes(x, axes)
    if start is None and ufunc.identity is not None:
        start = _identity(ufunc, x.dtype)
    if start is not None:
        rows = ops.concatenate(ops.broadcast_to(start, (1, *rows.shape[1:])), rows, dimension=0)
    return ops.reshaped(ops.slice_axis(_running(ufunc, rows, 0), 0, -1, None), rows.shape[1:])


def _running(ufunc: np.ufunc, x: Value, axis: int) -> Value:
    if ufunc is np.add and x.kind != "b":
        return ops.cumsum(x, dimension=axis, reverse=False)
    if ufunc in _ASSOCIATIVE or not x.shape[axis]:
        return ops.scan(KERNELS[ufunc], x, axis)
    steps = [ops.slice_axis(x, axis, 0, 1)]
    for i in range(1, x.shape[axis]):
        steps.append(KERNELS[ufunc](steps[-1], ops.slice_axis(x, axis, i, i + 1)))
    return ops.concatenate(*steps, dimension=axis)


def accumulate(ufunc: np.ufunc, a: Array, axis: int | None, dtype: Any = None) -> Value:
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), axis or 0
    return _running(ufunc, _prepared(ufunc, a, dtype), normalize_axis_index(axis, a.ndim))


def _segments(ufunc: np.ufunc, rows: Value, indices: Array) -> Value:
    """The reduction of each run of rows, from runs whose lengths are the bits of its own."""
    count = rows.shape[0]
    start = as_value(indices.astype(np.intp, casting="same_kind"))
    cause = f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {count})"
    raise_if((start < 0) | (start >= count), IndexError, cause)
    end = ops.pad_axis(ops.slice_axis(start, 0, 1, None), 0, 0, 1, filler=count)
    total, at, left = ops.take(rows, start, 0), start + 1, ops.maximum(end - start - 1, 0)
    for width in (1 << bit for bit in range((count - 1).bit_length())):
        if width > 1:
            halves = (
                ops.slice_axis(rows, 0, 0, -width // 2),
                ops.slice_axis(rows, 0, width // 2, None),
            )
            rows = KERNELS[ufunc](*halves)
        is_taken = ops.spread(
            ops.not_equal(left & width, 0), total.shape, tuple(range(1, total.ndim))
        )
        total = ops.select(is_taken, KERNELS[ufunc](total, ops.take(rows, at, 0)), total)
        at = at + (left & width)
    return total


def _implement_methods(ufunc: np.ufunc) -> None:
    @implements(ufunc.reduce)
    def reduce_method(
        array: Array,
        axis: Axis = 0,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Array = None,
    ) -> Value:
        return reduce(ufunc, array, axis, dtype, keepdims, initial, where)

    @implements(ufunc.accumulate)
    def accumulate_method(array: Array, axis: int = 0, dtype: Any = None) -> Value:
        return accumulate(ufunc, array, axis, dtype)

    @implements(ufunc.reduceat, returns=Returns.NEW_ANY_ORDER)
    def reduceat_method(array: Array, indices: Array, axis: int = 0, dtype: Any = None) -> Any:
        if ufunc not in _ASSOCIATIVE or indices.ndim != 1 or not indices.size:
            return NotImplemented
        rows = _prepared(ufunc, np.moveaxis(array, axis, 0), dtype)
        return ops.moved_axis(_segments(ufunc, rows, indices), 0, axis % array.ndim)

    @implements(ufunc.outer)
    def outer_method(a: Array, b: Array, **options: Raw) -> Array:
        return ufunc(a[(..., *[None] * b.ndim)], b, **options)


for _ufunc in KERNELS:
    if (_ufunc.nin, _ufunc.nout) == (2, 1) and _ufunc is not np.ldexp:
        _implement_methods(_ufunc)


def _implement_total(ufunc: np.ufunc, total: Any, running: Any, standard_running: Any) -> None:
    @implements(total)
    def total_function(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Array = None,
    ) -> Value:
        return reduce(ufunc, a, axis, dtype, keepdims, initial, where)

    @implements(running)
    def running_function(a: Array, axis: int | None = None, dtype: Any = None) -> Value:
        return accumulate(ufunc, a, axis, dtype)

    @implements(standard_running)
    def standard_running_function(
        x: Array, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        result = accumulate(ufunc, x, axis, dtype)
        return ops.pad_axis(
            result, (axis or 0) % result.ndim, int(include_initial), 0, 0, ufunc.identity
        )


_implement_total(np.add, np.sum, np.cumsum, np.cumulative_sum)
_implement_total(np.multiply, np.prod, np.cumprod, np.cumulative_prod)


def _implement_choice(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def choice(
        a: Array,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Array = None,
    ) -> Value:
        return reduce(ufunc, a, axis, None, keepdims, initial, where)


_implement_choice(np.maximum, np.max, np.amax)
_implement_choice(np.minimum, np.min, np.amin)
_implement_choice(np.logical_or, np.any)
_implement_choice(np.logical_and, np.all)


def _count(a: Array, axis: Axis, keepdims: bool, where: Array) -> Array:
    if where is None:
        return math.prod(a.shape[i] for i in reduced_axes(axis, a.ndim))
    return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


def _mean_dtype(a: Array, dtype: Any) -> DType:
    if dtype is not None:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    return a.dtype if dtypes.is_inexact(a.dtype) else dtypes.float64


def _averaged(
    a: Array, axis: Axis, dtype: DType, keepdims: bool, where: Array, count: Any
) -> Value:
    total = reduce(np.add, a, axis, dtypes.at_least_single(dtype), keepdims, None, where)
    divisor = ops.broadcast_to(as_value(count, total.dtype), total.shape)
    return ops.cast(total / divisor, dtype)


@implements(np.mean)
def mean(
    a: Array, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Array = None
) -> Value:
    count = _count(a, axis, keepdims, where)
    return _averaged(a, axis, _mean_dtype(a, dtype), keepdims, where, count)


def squared_magnitude(x: Array) -> Array:
    """`abs(x) ** 2`, but smooth at zero."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _implement_spread(function: Any, finish: Any) -> None:
    @implements(function)
    def spread(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Array = None,
        mean: Array = None,
        correction: float | None = None,
    ) -> Any:
        if correction is not None and ddof:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        if mean is None:
            mean = np.mean(
                a, axis, dtype, keepdims=True, **({} if where is None else {"where": where})
            )
        squares = squared_magnitude(a - mean)
        freedom = np.maximum(_count(a, axis, keepdims, where) - (correction or ddof), 0)
        return finish(
            _averaged(squares, axis, _mean_dtype(squares, dtype), keepdims, where, freedom)
        )


_implement_spread(np.var, lambda variance: variance)
_implement_spread(np.std, ops.sqrt)


def _implement_search(function: Any, extremum: Any) -> None:
    @implements(function)
    def search(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Value:
        shape = kept_shape(a.shape, reduced_axes(axis, a.ndim))
        if axis is None or not a.ndim:
            a, axis = a.reshape(-1), 0
        axis = normalize_axis_index(axis, a.ndim)
        if not a.shape[axis]:
            raise ValueError(f"attempt to get {function.__name__} of an empty sequence")
        if a.dtype.kind == "c":
            a = (a == extremum(a, axis, keepdims=True)) | np.isnan(a)
        elif extremum is np.min:
            a = -a if dtypes.is_inexact(a.dtype) else ~a
        index = ops.argmax(as_value(a), dimension=axis)
        return ops.reshaped(index, shape) if keepdims else index


_implement_search(np.argmax, np.max)
_implement_search(np.argmin, np.min)
