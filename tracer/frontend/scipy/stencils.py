"""Sliding a kernel over an array, for `scipy.signal` and `scipy.ndimage`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.dispatch import call
from tracer.frontend.registry import Array, Operand
from tracer.ir import Shape, Value, build_region

_MOST_TERMS = 9  # that are written out, and so fused into one pass over the array


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def extended(x: Array, axis: int, low: int, high: int, mode: str, filler: Operand = 0) -> Array:
    """`np.pad` along one axis. The mode "odd" is its reflection through the end point."""
    widths = [(low, high) if each == axis % x.ndim else (0, 0) for each in range(x.ndim)]
    if not low and not high:
        return x
    if mode == "odd":
        return np.pad(x, widths, "reflect", reflect_type="odd")
    if mode == "constant":
        return call(np.pad, (x, widths), {"constant_values": filler})
    return np.pad(x, widths, mode)  # type: ignore[call-overload]


def windows(x: Array, window: Shape, places: Iterable[Sequence[int]]) -> list[Array]:
    """For each place in the window, the elements that pass under it as the window slides."""
    sizes = tuple(n - width + 1 for n, width in zip(x.shape, window, strict=True))
    whole = as_value(x)
    return [fresh(ops.window(whole, tuple(map(int, place)), sizes)) for place in places]


def sliding_sums(x: Value, kernel: Value) -> Value:
    """The sum of products at each place where `kernel` fits into `x`, with no conjugation."""
    if x.kind == "c":
        (a, b), (c, d) = ((ops.real(z), ops.imag(z)) for z in (x, kernel))
        real = sliding_sums(a, c) - sliding_sums(b, d)
        return ops.make_complex(real, sliding_sums(a, d) + sliding_sums(b, c))
    axes = tuple(axis for axis, width in enumerate(kernel.shape) if width > 1) or (0,)
    order = (*ops.other_axes(x.ndim, axes), *axes)
    x, count = ops.transposed(x, order), len(axes)
    batch, space, ones = x.shape[:-count], x.shape[-count:], (1,) * count
    y = ops.convolution(
        ops.reshaped(x, (math.prod(batch), *space, 1)),
        ops.reshaped(kernel, (*[kernel.shape[axis] for axis in axes], 1, 1)),
        geometry=ops.Geometry(ones, ((0, 0),) * count, ones, ones),
    )
    return ops.transposed(ops.reshaped(y, batch + y.shape[1:-1]), ops.inverse_permutation(order))


def if_finite(
    arrays: Sequence[Value], fast: Callable[[], Value], exact: Callable[[], Value]
) -> Any:
    """The result of `fast`, unless that would spread a NaN or an infinity too far."""
    sums = [ops.reduce_sum(x * 0, dimensions=tuple(range(x.ndim))) for x in arrays]
    arms = build_region([], lambda: [fast()]), build_region([], lambda: [exact()])
    return fresh(ops.case.emit(ops.cast(ops.is_nan(total(sums)), dtypes.int32), regions=arms)[0])


def _under_footprint(x: Value, kernel: Value) -> Value:
    is_finite = ops.equal(x * 0, 0)
    marks = (ops.cast(m, dtypes.real_part(x.dtype)) for m in (~is_finite, ops.not_equal(kernel, 0)))
    elsewhere = sliding_sums(ops.select(is_finite, x, 0), kernel)
    return ops.select(sliding_sums(*marks) > 0.5, sliding_sums(x, kernel), elsewhere)


def correlated(x: Array, kernel: Array, skips_zeros: bool = False) -> Array:
    """`sliding_sums`. With `skips_zeros`, a NaN under a constant weight of zero does no harm."""
    kernel = as_array(kernel)
    is_read = np.ones(kernel.shape, bool)
    if skips_zeros and kernel.is_known and kernel.known().any():
        is_read = kernel.known() != 0
    if is_read.sum() <= _MOST_TERMS:
        places = np.argwhere(is_read).tolist()
        parts = zip(windows(x, kernel.shape, places), places, strict=True)
        return total(part * kernel[*place] for part, place in parts)
    pair = as_value(x), as_value(kernel)
    if is_read.all():
        return fresh(sliding_sums(*pair))
    return if_finite(pair[:1], lambda: sliding_sums(*pair), lambda: _under_footprint(*pair))
