"""Turn gathers and scatters with evenly spaced indices into slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.passes.rewrites.registry import rewrite
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Axes, Constant, Node, Region, Shape, Trait, Value, evaluate

_MOST_NODES, _MOST_ELEMENTS = 24, 2**22


def _static_contents(index: Value) -> NDArray | None:
    """The value of `index`, if a few cheap ops compute it from constants alone."""
    nodes: dict[Node, None] = {}

    def visit(x: Value, depth: int) -> bool:
        node = x.producer
        if isinstance(x, Constant) or node in nodes:
            return True
        if node is None or node.regions or node.op.has(Trait.OPAQUE) or x.size > _MOST_ELEMENTS:
            return False
        if depth + len(nodes) > _MOST_NODES or not all(visit(y, depth + 1) for y in node.operands):
            return False
        nodes[node] = None
        return True

    return evaluate(Region((), list(nodes), [index]), [])[0] if visit(index, 0) else None


class _Line(NamedTuple):
    """Evenly spaced points along one axis, described as a strided window."""

    corner: Axes
    sizes: Shape
    axis: int
    step: int

    @classmethod
    def of(cls, x: Value, indices: Sequence[Value], axes: Axes) -> _Line | None:
        corner, sizes, moving = [0] * x.ndim, list(x.shape), []
        for index, axis in zip(indices, axes, strict=True):
            if index.size < 2 or (points := _static_contents(index)) is None:
                return None
            points = np.clip(points.ravel(), 0, x.shape[axis] - 1)
            step = int(points[1] - points[0])
            if (np.diff(points) != step).any():
                return None
            corner[axis], sizes[axis] = int(points.min()), points.size if step else 1
            moving += [(axis, step)] if step else []
        return cls(tuple(corner), tuple(sizes), *moving[0]) if len(moving) == 1 else None

    def read(self, x: Value) -> Value:
        strides = ops.replaced((1,) * x.ndim, self.axis, abs(self.step))
        return ops.window(x, self.corner, self.sizes, strides)

    def in_order(self, box: Value) -> Value:
        return ops.reverse(box, dimensions=(self.axis,)) if self.step < 0 else box

    def written(self, x: Value, box: Value) -> Value:
        return ops.dynamic_update_slice(x, box, *map(ops.integer, self.corner))

    def box_of(self, updates: Value) -> Value:
        others = (size for axis, size in enumerate(self.sizes) if axis != self.axis)
        rows = ops.reshaped(updates, (self.sizes[self.axis], *others))
        return self.in_order(ops.moved_axis(rows, 0, self.axis))


@rewrite(ops.gather)
def read_a_line(x: Value, *indices: Value, axes: Axes) -> Value | None:
    if (line := _Line.of(x, indices, axes)) is None:
        return None
    (type,) = ops.gather.result_types((x, *indices), {"axes": axes}, ())
    return ops.reshaped(ops.moved_axis(line.in_order(line.read(x)), line.axis, 0), type.shape)


@rewrite(ops.gather)
def read_one_point(x: Value, *indices: Value, axes: Axes) -> Value | None:
    """Turn a one-point gather into a slice. XLA would too, but without the clamp that ours get."""
    if indices[0].size != 1:
        return None
    starts = {axis: ops.reshaped(index, ()) for axis, index in zip(axes, indices, strict=True)}
    corner = [starts.get(axis, ops.integer(0)) for axis in range(x.ndim)]
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    (type,) = ops.gather.result_types((x, *indices), {"axes": axes}, ())
    return ops.reshaped(ops.dynamic_slice(x, *corner, slice_sizes=sizes), type.shape)


@rewrite(ops.scatter_set)
def write_a_line(x: Value, updates: Value, *indices: Value, axes: Axes) -> Value | None:
    line = _Line.of(x, indices, axes)
    return line.written(x, line.box_of(updates)) if line and abs(line.step) == 1 else None


@rewrite(ops.scatter_add)
def add_to_a_line(x: Value, updates: Value, *indices: Value, axes: Axes) -> Value | None:
    if (line := _Line.of(x, indices, axes)) is None or abs(line.step) != 1:
        return None
    return line.written(x, line.read(x) + line.box_of(updates))
