"""Forms of products and convolutions that XLA's CPU kernels compute faster."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lowering.passes.rewrites.registry import may_reassociate
from lowering.writing.spelling.registry import raw_op
from tracer import ops
from tracer.ir import Builder, Peephole, Value, current
from tracer.ops import DotDimensions

_FEWEST_ELEMENTS = 2**14
_MOST_TAPS, _MOST_OUTPUTS = 32, 32
_SPELLED_PRODUCT = raw_op(ops.dot_general.name)


def _is_loop_invariant(x: Value) -> bool:
    builder: Builder | None = current()
    while builder is not None and builder is not x.scope:
        if builder.parameters:
            return True
        builder = builder.parent
    return False


def with_hoisted_transpose(
    lhs: Value, rhs: Value, dot_dimension_numbers: DotDimensions
) -> Value | None:
    """For `h @ w.T` in a loop, the kernel would transpose `w` in every iteration."""
    dims = dot_dimension_numbers
    is_skinny = lhs.ndim > 1 and max(lhs.size, _FEWEST_ELEMENTS) < rhs.size
    is_transposed = rhs.ndim == 2 and dims.rhs_contracting == (1,) and not dims.rhs_batching
    if not (is_skinny and is_transposed and rhs.scope and _is_loop_invariant(rhs)):
        return None
    flipped = rhs.scope.emit(ops.transpose, (rhs,), {"permutation": (1, 0)})
    (copy,) = rhs.scope.emit(ops.barrier, flipped, {})  # or XLA would fold it back in
    return ops.dot_general.emit(
        lhs, copy, dot_dimension_numbers=dims._replace(rhs_contracting=(0,))
    )[0]


def in_chunks(lhs: Value, rhs: Value, dot_dimension_numbers: DotDimensions) -> Value | None:
    """Threads share out the result, so a small one with long sums would get only one thread."""
    if dot_dimension_numbers != DotDimensions((0,), (0,)) or (lhs.ndim, rhs.ndim) != (2, 2):
        return None
    (length, rows), columns = lhs.shape, rhs.shape[1]
    chunks = math.gcd(length, 8)
    if (
        chunks < 4
        or not 64 <= rows * columns <= _FEWEST_ELEMENTS
        or length < 16 * max(rows, columns, 64)
    ):
        return None
    if not may_reassociate() or lhs.dtype.itemsize < 4:
        return None
    left, right = (ops.reshaped(x, (chunks, length // chunks, x.shape[1])) for x in (lhs, rhs))
    parts = ops.dot_general(
        left, right, dot_dimension_numbers=DotDimensions((1,), (1,), (0,), (0,))
    )
    return ops.reduce_sum(parts, dimensions=(0,))


def with_merged_sums(lhs: Value, rhs: Value, dot_dimension_numbers: DotDimensions) -> Value | None:
    """For a sum over several leading axes, as in a weight's gradient, XLA transposes an operand."""
    dims, count = dot_dimension_numbers, len(dot_dimension_numbers.lhs_contracting)
    leading = tuple(range(count))
    if count < 2 or dims != DotDimensions(leading, leading) or lhs.size < _FEWEST_ELEMENTS:
        return None
    length = math.prod(lhs.shape[:count])
    left, right = (ops.reshaped(x, (length, x.size // length)) for x in (lhs, rhs))
    (product,) = ops.dot_general.emit(left, right, dot_dimension_numbers=DotDimensions((0,), (0,)))
    return ops.reshaped(product, lhs.shape[count:] + rhs.shape[count:])


def _is_plain(geometry: ops.Geometry) -> bool:
    is_padded = min(map(min, geometry.padding)) >= 0
    return geometry.groups == 1 and set(geometry.input_dilation) == {1} and is_padded


def _padded(x: Value, geometry: ops.Geometry) -> Value:
    low, high = ((0, *(edges[side] for edges in geometry.padding), 0) for side in (0, 1))
    return ops.barrier(ops.padded(x, low, high))


def as_a_sum_of_taps(x: Value, kernel: Value, geometry: ops.Geometry) -> Value | None:
    """With few channels, as in a first layer, XLA's kernels spend their time on packing patches."""
    (*window, channels, outputs), batch = kernel.shape, x.shape[0]
    space = geometry.output_space(x.shape[1:-1], tuple(window))
    shape = batch, *space, outputs
    is_narrow = 0 < math.prod(window) * channels <= _MOST_TAPS and 1 < outputs <= _MOST_OUTPUTS
    is_wide_float = x.kind == "f" and x.dtype.itemsize >= 4
    if not (is_narrow and is_wide_float and _is_plain(geometry)):
        return None
    if math.prod(shape) < _FEWEST_ELEMENTS or not x.size:
        return None
    padded, stored, terms = _padded(x, geometry), ops.barrier(kernel), []
    for *place, channel in np.ndindex(*window, channels):
        corner = 0, *map(operator.mul, place, geometry.kernel_dilation), channel
        pixels = ops.window(padded, corner, (batch, *space, 1), (1, *geometry.strides, 1))
        weights = ops.window(stored, (*place, channel, 0), (*[1] * (x.ndim - 1), outputs))
        left = ops.spread(ops.reshaped(pixels, shape[:-1]), shape, (x.ndim - 1,))
        terms.append(left * ops.broadcast_to(ops.reshaped(weights, (outputs,)), shape))
    return ops.barrier(functools.reduce(ops.add, terms))


def as_a_product(x: Value, kernel: Value, geometry: ops.Geometry) -> Value | None:
    """A convolution with few results and a large window, as for the gradient of a kernel."""
    window, (batch, *_, channels) = kernel.shape[:-2], x.shape
    space = geometry.output_space(x.shape[1:-1], window)
    if not (_is_plain(geometry) and x.size and 0 < math.prod(space) <= 27 < math.prod(window)):
        return None
    padded, gaps = _padded(x, geometry), geometry.kernel_dilation
    patches = []
    for place in np.ndindex(space):
        corner = [at * stride for at, stride in zip(place, geometry.strides, strict=True)]
        patches.append(
            ops.window(padded, (0, *corner, 0), (batch, *window, channels), (1, *gaps, 1))
        )

    length = kernel.size // kernel.shape[-1]
    rows = ops.reshaped(ops.concatenate(*patches, dimension=0), (len(patches) * batch, length))
    columns = ops.reshaped(kernel, (length, kernel.shape[-1]))
    (product,) = ops.dot_general.emit(
        rows, columns, dot_dimension_numbers=DotDimensions((1,), (0,))
    )
    return ops.moved_axis(ops.reshaped(product, (*space, batch, kernel.shape[-1])), -2, 0)


def without_precision(lhs: Value, rhs: Value, **attrs: Any) -> Sequence[Value] | None:
    """A CPU has only full precision. But asked for it, XLA 0.12.2 uses loops ten times as slow."""
    if attrs.pop("precision_config", None) is None or lhs.dtype.itemsize < 4:
        return None
    return _SPELLED_PRODUCT.emit(lhs, rhs, **attrs)


class DropPrecision(Peephole):
    rules: ClassVar = {_SPELLED_PRODUCT: without_precision}


class HoistTransposes(Peephole):
    rules: ClassVar = {ops.dot_general: with_hoisted_transpose}


class SplitLongSums(Peephole):
    rules: ClassVar = {ops.dot_general: in_chunks}


class ConvolveByProducts(Peephole):
    rules: ClassVar = {ops.convolution: as_a_product}


class ConvolveByTaps(Peephole):
    rules: ClassVar = {ops.convolution: as_a_sum_of_taps}


class MergeSummedAxes(Peephole):
    rules: ClassVar = {ops.dot_general: with_merged_sums}
