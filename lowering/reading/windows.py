"""Sliding windows: each is laid out along new axes, which an ordinary reduction then removes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.reading.bodies import combiner_of, elementwise, seems_associative
from lowering.reading.indexing import scattered_at
from lowering.reading.reader import Use, reads
from lowering.reading.reductions import promoted, reduced, with_initial
from lowering.reading.shapes import padded
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Axes, Region, Shape, Tensor, Value, build_region, replay

_MOST_SLICES = 16
"""A wider window is gathered, so that the program's size does not depend on it."""


def pairs(padding: NDArray | None, count: int) -> tuple[tuple[int, int], ...]:
    table = np.broadcast_to(0 if padding is None else padding, (count, 2))
    return tuple((int(low), int(high)) for low, high in table)


class _Sliding(NamedTuple):
    widths: Axes
    strides: Axes
    padding: tuple[tuple[int, int], ...]
    base_dilations: Axes
    dilations: Axes
    counts: Shape

    @classmethod
    def of(cls, use: Use, counts: Shape) -> _Sliding:
        attrs, ones = use.operation.attrs, (1,) * len(counts)
        return cls(
            attrs.get("window_dimensions") or ones,
            attrs.get("window_strides") or ones,
            pairs(attrs.get("padding"), len(counts)),
            attrs.get("base_dilations") or ones,
            attrs.get("window_dilations") or ones,
            counts,
        )

    @property
    def window_axes(self) -> Axes:
        return tuple(range(1, 2 * len(self.counts), 2))

    def laid_out(self, x: Value, filler: Value) -> Value:
        """Each axis becomes two: which window, and where in it."""
        low, high = ([edges[side] for edges in self.padding] for side in (0, 1))
        x = padded(x, filler, low, high, [gap - 1 for gap in self.base_dilations])
        for axis in reversed(range(x.ndim)):
            x = self._split(x, axis)
        return x

    def _split(self, x: Value, axis: int) -> Value:
        count, width = self.counts[axis], self.widths[axis]
        stride, gap = self.strides[axis], self.dilations[axis]
        shape = (*x.shape[:axis], count, width, *x.shape[axis + 1 :])
        if gap == 1 and (stride == width or count == 1):
            return ops.reshaped(ops.slice_axis(x, axis, 0, count * width), shape)
        if width > _MOST_SLICES:
            starts, offsets = (ops.positions((count, width), i) for i in (0, 1))
            found = ops.gather(x, starts * stride + offsets * gap, axes=(axis,))
            return ops.moved_axis(ops.moved_axis(found, 1, axis + 1), 0, axis)
        span, column = ops.extent(count, stride), ops.replaced(shape, axis + 1, 1)
        taps = (ops.slice_axis(x, axis, k * gap, k * gap + span, stride) for k in range(width))
        return ops.concatenate(*(ops.reshaped(tap, column) for tap in taps), dimension=axis + 1)

    def running(self, shape: Shape) -> tuple[int, bool] | None:
        """The axis of a cumulative reduction, and whether it runs backwards."""
        axes = [i for i, n in enumerate(self.widths) if n != 1 or self.padding[i] != (0, 0)]
        if len(axes) != 1 or {*self.strides, *self.base_dilations, *self.dilations} != {1}:
            return None
        length, padding = shape[axes[0]], self.padding[axes[0]]
        is_running = self.widths[axes[0]] == length and sorted(padding) == [0, length - 1]
        return (axes[0], padding[1] > 0) if is_running else None


def _running(body: Region, x: Value, initial: Value, axis: int, is_reversed: bool) -> Value:
    if (reduction := combiner_of(body)) is ops.reduce_sum:
        return with_initial(reduction, ops.cumsum(x, dimension=axis, reverse=is_reversed), initial)

    def combine(near: Value, far: Value) -> Value:
        return elementwise(body, *((far, near) if is_reversed else (near, far)))[0]

    flipped = (axis,) if is_reversed else ()
    result = ops.scan(combine, ops.reverse(x, dimensions=flipped), axis)
    result = ops.reverse(result, dimensions=flipped)
    if reduction:
        return with_initial(reduction, result, initial)
    return elementwise(body, ops.broadcast_to(initial, x.shape), result)[0]


@reads("stablehlo.reduce_window")
def reduce_window(use: Use, *operands: Value) -> Sequence[Value]:
    body, sliding = use.region(0), _Sliding.of(use, use.type.shape)
    inputs, initial = promoted(body, operands)
    if not use.type.size:
        return [ops.full(type.shape, 0, type.dtype) for type in use.types]
    reduction, running = combiner_of(body), sliding.running(inputs[0].shape)
    if running and len(inputs) == 1 and (reduction or seems_associative(body)):
        return [_running(body, inputs[0], initial[0], *running)]
    fillers = initial
    if reduction:  # as in XLA, the initial value then counts once, however much padding there is
        fillers = [ops.constant(ops.IDENTITIES[reduction](use.type.dtype), use.type.dtype)]
    return reduced(body, list(map(sliding.laid_out, inputs, fillers)), initial, sliding.window_axes)


@reads("stablehlo.select_and_scatter")
def select_and_scatter(use: Use, x: Value, source: Value, initial: Value) -> Value:
    start = ops.broadcast_to(ops.cast(initial, use.type.dtype), (x.size,))
    if not (x.size and source.size):
        return ops.reshaped(start, x.shape)
    select, sliding = use.region(0), _Sliding.of(use, source.shape)

    def keep_one(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        keeps_first = (j < 0) | ((i >= 0) & replay(select, [a, b])[0])
        return [ops.select(keeps_first, a, b), ops.select(keeps_first, i, j)]

    inputs = x, ops.reshaped(ops.positions((x.size,), 0), x.shape)
    padding = ops.constant(0, x.dtype), ops.integer(-1)
    body = build_region([Tensor((), dtype) for dtype in (x.dtype, dtypes.int64)] * 2, keep_one)
    _, places = reduced(
        body, list(map(sliding.laid_out, inputs, padding)), padding, sliding.window_axes
    )
    return ops.reshaped(scattered_at(use.region(1), start, places, source), x.shape)
