"""Convert a batch of windows into an array to the indices that our gather and scatters take."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tracer.base import dtypes
from tracer.ir import Axes, Constant, Node, Shape, Value
from tracer.ops import indexing, pointwise, shapes
from tracer.ops.constants import full
from tracer.ops.idioms.arranging import broadcast_to, positions, reshaped, spread, transposed
from tracer.ops.indexing import gather
from tracer.ops.pointwise import bit_and, maximum, minimum
from tracer.ops.shapes import inverse_permutation, other_axes


class Windows(NamedTuple):
    """A batch of windows into an array. Their elements have the shape `batch + sizes`."""

    shape: Shape
    batch: Shape
    sizes: Shape
    starts: dict[int, Value]
    """For some axes, the start of each window, in the batch's shape. Other axes start at 0."""

    @property
    def axes(self) -> Axes:
        """The axes that need an index: where a window is partial, or has length 1."""
        return tuple(i for i, size in enumerate(self.sizes) if size != self.shape[i] or size == 1)

    @property
    def point_shape(self) -> Shape:
        return (*self.batch, *(self.sizes[axis] for axis in self.axes if self.sizes[axis] != 1))

    def start(self, axis: int) -> Value:
        return self.starts[axis] if axis in self.starts else full(self.batch, 0, dtypes.int64)

    def per_window(self, x: Value, shape: Shape) -> Value:
        return spread(x, shape, tuple(range(len(self.batch), len(shape))))

    def points(self) -> list[Value]:
        """An index array for each of `axes`.

        Our ops clamp each index, but a wider window must shift as a whole, so its start is clamped.
        """
        indices, place = [], len(self.batch)
        for axis in self.axes:
            start, size = self.start(axis), self.sizes[axis]
            if size == 1:
                indices.append(self.per_window(start, self.point_shape))
                continue
            start = minimum(maximum(start, 0), self.shape[axis] - size)
            offsets = positions(self.point_shape, place)
            indices.append(self.per_window(start, self.point_shape) + offsets)
            place += 1
        return indices

    def order(self) -> Axes:
        """The permutation from `batch + sizes` to the axis order of our gather and scatters."""
        window = (*self.axes, *other_axes(len(self.shape), self.axes))
        return (*range(len(self.batch)), *(len(self.batch) + axis for axis in window))

    def in_range(self) -> Value:
        tests = [(s >= 0) & (s <= self.shape[i] - self.sizes[i]) for i, s in self.starts.items()]
        return functools.reduce(bit_and, tests, full(self.batch, True, dtypes.bool_))

    def read(self, x: Value) -> Value:
        whole = (*self.batch, *self.sizes)
        if not self.axes or not math.prod(whole):
            return broadcast_to(x, whole) if math.prod(whole) else full(whole, 0, x.dtype)
        found = gather(x, *self.points(), axes=self.axes)
        found = reshaped(found, [whole[axis] for axis in self.order()])
        return transposed(found, inverse_permutation(self.order()))

    def as_updates(self, elements: Value) -> Value:
        rest = [self.shape[axis] for axis in other_axes(len(self.shape), self.axes)]
        return reshaped(transposed(elements, self.order()), (*self.point_shape, *rest))


def is_window(part: Value, x: Value, starts: Sequence[Value]) -> bool:
    match part.producer:
        case Node(indexing.dynamic_slice, [source, *corner]):
            return source is x and corner == list(starts)
        case Node(shapes.static_slice, [source], {"start_indices": at, "strides": strides}):
            fixed = tuple(int(start.array) for start in starts if isinstance(start, Constant))
            return source is x and fixed == at and set(strides) <= {1}
    return False


def increment(x: Value, update: Value, starts: Sequence[Value]) -> tuple[Value, Value] | None:
    """Match `update` as `window + term`, where `window` is `x` at `starts`; return the two."""
    match update.producer:
        case Node(pointwise.add, [a, b]):
            return (
                (a, b) if is_window(a, x, starts) else (b, a) if is_window(b, x, starts) else None
            )
    return None
