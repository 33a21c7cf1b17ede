"""Shorthands for the shape ops. They emit nothing where the shapes show the op to be a no-op."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.base import dtypes
from tracer.ir import Axes, Constant, Node, Shape, Value
from tracer.ops import shapes
from tracer.ops.constants import constant


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else shapes.reshape(x, shape=tuple(shape))


def transposed(x: Value, permutation: Sequence[int]) -> Value:
    axes = tuple(permutation)
    return x if axes == tuple(range(x.ndim)) else shapes.transpose(x, permutation=axes)


def moved_axis(x: Value, source: int, destination: int) -> Value:
    order = list(shapes.other_axes(x.ndim, (source % x.ndim,)))
    order.insert(destination % x.ndim, source % x.ndim)
    return transposed(x, order)


def broadcast_to(x: Value, shape: Shape) -> Value:
    """Broadcast as NumPy does, by lining up the last axes."""
    if x.type.shape == shape:
        return x
    trailing = tuple(range(len(shape) - x.ndim, len(shape)))
    return shapes.broadcast_in_dim(x, shape=shape, broadcast_dimensions=trailing)


def spread(x: Value, shape: Shape, new_axes: Axes) -> Value:
    """Broadcast `x` along `new_axes` of `shape`, restoring the axes that a reduction removed."""
    kept = shapes.other_axes(len(shape), new_axes)
    return shapes.broadcast_in_dim(x, shape=shape, broadcast_dimensions=kept)


def slice_axis(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    """`x[start:stop:step]` along `axis`, for a positive step."""
    start, stop, step = slice(start, stop, step).indices(x.shape[axis])
    return shapes.static_slice(
        x,
        start_indices=shapes.replaced((0,) * x.ndim, axis, start),
        limit_indices=shapes.replaced(x.shape, axis, max(start, stop)),
        strides=shapes.replaced((1,) * x.ndim, axis, step),
    )


def window(x: Value, corner: Sequence[int], sizes: Shape, strides: Sequence[int] = ()) -> Value:
    """`sizes` elements along each axis, from `corner` on."""
    strides = tuple(strides) or (1,) * x.ndim
    ends = [at + shapes.extent(*span) for at, *span in zip(corner, sizes, strides, strict=True)]
    return shapes.static_slice(
        x, start_indices=tuple(corner), limit_indices=tuple(ends), strides=strides
    )


def padded(
    x: Value, low: Sequence[int], high: Sequence[int], gaps: Sequence[int] = (), filler: complex = 0
) -> Value:
    return shapes.pad(
        x,
        constant(filler, x.dtype),
        edge_padding_low=tuple(low),
        edge_padding_high=tuple(high),
        interior_padding=tuple(gaps) or (0,) * x.ndim,
    )


def pad_axis(x: Value, axis: int, low: int, high: int, gap: int = 0, filler: complex = 0) -> Value:
    widths = [shapes.replaced((0,) * x.ndim, axis, width) for width in (low, high, gap)]
    return padded(x, widths[0], widths[1], widths[2], filler)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's index along `axis`."""
    return shapes.iota(shape=shape, dtype=dtypes.int64, iota_dimension=axis)


def counted_axis(x: Value) -> int | None:
    """The axis, if `x` is known to be `positions(x.shape, axis)`."""
    match x.producer:
        case Node(shapes.iota, _, {"iota_dimension": axis}):
            return int(axis)
        case Node(shapes.broadcast_in_dim, [source], {"broadcast_dimensions": axes}):
            inner = counted_axis(source)
            return None if inner is None or source.shape[inner] == 1 else int(axes[inner])
        case Node(shapes.reshape, [source]) if source.ndim == 1 and source.size in x.shape:
            return None if counted_axis(source) is None else x.shape.index(source.size)
    if isinstance(x, Constant):
        grids = enumerate(np.indices(x.shape, sparse=True))
        return next(
            (axis for axis, grid in grids if grid.size > 1 and (x.array == grid).all()), None
        )
    return None
