"""Small computations that take a few ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.base.errors import NaNError
from tracer.base.source import Source
from tracer.ir import Axes, Shape, Value
from tracer.ops import indexing, pointwise, reductions, shapes
from tracer.ops.checks import Failure, check
from tracer.ops.constants import full, integer, zeros_like
from tracer.ops.idioms.arranging import (
    moved_axis,
    pad_axis,
    positions,
    reshaped,
    slice_axis,
    transposed,
)

Combine = Callable[[Value, Value], Value]


def equal(a: Value, b: Value | complex) -> Value:
    return pointwise.compare(a, b, comparison_direction="EQ")


def not_equal(a: Value, b: Value | complex) -> Value:
    return pointwise.compare(a, b, comparison_direction="NE")


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def is_inf(x: Value) -> Value:
    if x.kind == "c":
        return is_inf(pointwise.real(x)) | is_inf(pointwise.imag(x))
    if x.kind == "f":
        return equal(pointwise.absolute(x), math.inf)
    return full(x.shape, False, dtypes.bool_)


def sorts_before(a: Value, b: Value) -> Value:
    """`a < b` with NaN last. A plain `<` is not a valid sort order in the presence of NaN."""
    return (a < b) | (is_nan(b) & ~is_nan(a))


def sign_bit(x: Value) -> Value:
    return pointwise.bitcast(x, dtype=np.dtype(f"i{x.dtype.itemsize}")) < 0


def real_part(x: Value) -> Value:
    return pointwise.real(x) if x.kind == "c" else x


def conjugate(x: Value) -> Value:
    return pointwise.make_complex(pointwise.real(x), -pointwise.imag(x)) if x.kind == "c" else x


def magnitude(x: Value) -> Value:
    if x.kind == "c":
        return pointwise.hypot(pointwise.real(x), pointwise.imag(x))
    return pointwise.absolute(x)


def direction(x: Value) -> Value:
    """The sign, also of a complex number."""
    if x.kind == "c":
        return pointwise.select(equal(x, 0), 0, x / cast(magnitude(x), x.dtype))
    return pointwise.sign(x)


def cast(x: Value, dtype: DType) -> Value:
    """Convert between any two types, for values that fit. Complex to real keeps the real part."""
    if x.type.dtype == dtype:
        return x
    if dtype == dtypes.bool_:
        return not_equal(x, 0)  # XLA's conversion would ignore an imaginary part
    if dtypes.KINDS[dtype] != "c":
        x = real_part(x)
    elif x.kind != "c":
        x = cast(x, dtypes.real_part(dtype))
        return pointwise.make_complex(x, zeros_like(x))
    return x if x.dtype == dtype else pointwise.convert(x, dtype=dtype)


def any_true(x: Value) -> Value:
    return reductions.reduce_max(x, dimensions=tuple(range(x.ndim)))


def merge_axes(x: Value, axes: Axes) -> Value:
    """`x` with `axes` merged into one, which comes first."""
    kept = shapes.other_axes(x.ndim, axes)
    length = math.prod(x.shape[axis] for axis in axes)
    return reshaped(transposed(x, (*axes, *kept)), (length, *(x.shape[axis] for axis in kept)))


def unmerge_axes(x: Value, shape: Shape, axes: Axes) -> Value:
    """Undo `merge_axes` on an array that had this shape."""
    order = (*axes, *shapes.other_axes(len(shape), axes))
    split = reshaped(x, [shape[axis] for axis in order])
    return transposed(split, shapes.inverse_permutation(order))


def scan(combine: Combine, x: Value, axis: int) -> Value:
    """The prefix scan of an associative `combine`, in linear work and logarithmic depth."""
    length = x.shape[axis]
    if length < 2:
        return x
    pairs = combine(slice_axis(x, axis, 0, -1, 2), slice_axis(x, axis, 1, None, 2))
    odd = scan(combine, pairs, axis)
    later_even = combine(
        slice_axis(odd, axis, 0, (length - 1) // 2), slice_axis(x, axis, 2, None, 2)
    )
    even = shapes.concatenate(slice_axis(x, axis, 0, 1), later_even, dimension=axis)
    is_even = equal(positions(x.shape, axis) & 1, 0)
    return pointwise.select(
        is_even, pad_axis(even, axis, 0, 1 - length % 2, 1), pad_axis(odd, axis, 1, length % 2, 1)
    )


def product_of_others(x: Value, axis: int) -> Value:
    """For each element, the product of the rest along `axis`. It is exact at zeros."""

    def before(x: Value) -> Value:
        running = scan(pointwise.strong_multiply, slice_axis(x, axis, 0, -1), axis)
        return pad_axis(running, axis, 1, 0, filler=1)

    after = shapes.reverse(before(shapes.reverse(x, dimensions=(axis,))), dimensions=(axis,))
    return pointwise.strong_multiply(before(x), after)


def last_writers(shape: Shape, indices: Sequence[Value], axes: Axes) -> tuple[Value, Value]:
    """For each write of a scatter: its number, and that of the last write to the same point."""
    numbers = reshaped(positions((indices[0].size,), 0), indices[0].shape)
    leading = tuple(range(len(axes)))
    table = full(tuple(shape[axis] for axis in axes), 0, dtypes.int64)
    table = indexing.scatter_max(table, numbers, *indices, axes=leading)
    return numbers, indexing.gather(table, *indices, axes=leading)


def take(x: Value, index: Value, axis: int) -> Value:
    """`np.take` by a vector, without bounds checks."""
    return moved_axis(indexing.gather(x, index, axes=(axis,)), 0, axis)


def take_along(x: Value, index: Value, axis: int) -> Value:
    """`np.take_along_axis` without bounds checks. On other axes, `index` has the shape of `x`."""
    indices = [index if i == axis else positions(index.shape, i) for i in range(x.ndim)]
    return indexing.gather(x, *indices, axes=tuple(range(x.ndim)))


def check_for_nan(x: Value, operation: str, sweep: str, source: Source) -> None:
    if dtypes.is_inexact(x.dtype):
        failure = Failure(NaNError, f"`{operation}` gave NaN in the {sweep} sweep.", source)
        check.emit(any_true(is_nan(x)), integer(0), failure=failure)
