"""Transposes of the ops that arrange elements."""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import linear, transposes_to
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Shape, Value

transposes_to(ops.reshape, lambda d, x, shape: ops.reshaped(d, x.shape))
transposes_to(ops.reverse, lambda d, x, dimensions: ops.reverse(d, dimensions=dimensions))
transposes_to(
    ops.transpose, lambda d, x, permutation: ops.transposed(d, ops.inverse_permutation(permutation))
)


@linear(ops.broadcast_in_dim)
def sum_repeats(
    adjoints: Adjoints, d: Value, x: Value, *, shape: Shape, broadcast_dimensions: Axes
) -> None:
    pairs = zip(broadcast_dimensions, x.shape, strict=True)
    kept = tuple(axis for axis, size in pairs if size == shape[axis])
    total = ops.reduce_sum(d, dimensions=ops.other_axes(d.ndim, kept))
    in_order = ops.transposed(total, [sorted(kept).index(axis) for axis in kept])
    adjoints.add(x, ops.reshaped(in_order, x.shape))


@linear(ops.concatenate)
def split(adjoints: Adjoints, d: Value, *parts: Value, dimension: int) -> None:
    end = 0
    for part in parts:
        start, end = end, end + part.shape[dimension]
        if adjoints.wants(part):
            adjoints.add(part, ops.slice_axis(d, dimension, start, end))


@linear(ops.static_slice)
def embed(
    adjoints: Adjoints, d: Value, x: Value, *, start_indices: Axes, strides: Axes, **_: Axes
) -> None:
    edges = (0,) * x.ndim
    gaps = [stride - 1 for stride in strides]
    spaced = ops.padded(d, edges, edges, gaps) if any(gaps) else d
    adjoints.add_window(x, [ops.integer(start) for start in start_indices], spaced)


@linear(ops.pad)
def crop(adjoints: Adjoints, d: Value, x: Value, filler: Value, **widths: Axes) -> None:
    low, high, gaps = (
        widths[name] for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    if adjoints.wants(x):
        adjoints.add(x, ops.window(d, low, x.shape, [gap + 1 for gap in gaps]))
    if adjoints.wants(filler):
        inside = ops.padded(ops.full(x.shape, True, dtypes.bool_), low, high, gaps)
        outside = ops.select(inside, 0, d)
        adjoints.add(filler, ops.reduce_sum(outside, dimensions=tuple(range(d.ndim))))


@linear(ops.barrier)
def pass_through(adjoints: Adjoints, *values: Value | None) -> None:
    seeds, operands = values[: len(values) // 2], values[len(values) // 2 :]
    for x, d in zip(operands, seeds, strict=True):
        if x is not None and d is not None:
            adjoints.add(x, d)
