"""Where an op puts the axes of its operands.

Each function labels each axis of each operand: with the axis of the result that it becomes, or else
with a string.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from tracer import ops
from tracer.ir import Node, Shape, Value
from tracer.ops import Labels


def same_axes(node: Node) -> list[Labels]:
    return [range(x.ndim) for x in node.operands]


def broadcast_axes(node: Node) -> list[Labels]:
    return [node.attrs["broadcast_dimensions"]]


def transposed_axes(node: Node) -> list[Labels]:
    return [ops.inverse_permutation(node.attrs["permutation"])]


def intact_axes(node: Node) -> list[Labels]:
    """A reshape keeps an axis that has the same length, and as many elements before it."""

    def places(shape: Shape) -> list[tuple[int, int]]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]

    new = {place: axis for axis, place in enumerate(places(node.results[0].shape)) if place[1] > 1}
    return [[new.get(place, str(i)) for i, place in enumerate(places(node.operands[0].shape))]]


def kept_axes(node: Node) -> list[Labels]:
    ndim = node.operands[0].ndim
    kept = ops.other_axes(ndim, node.attrs["dimensions"])
    return [[kept.index(axis) if axis in kept else str(axis) for axis in range(ndim)]]


def paired_axes(node: Node) -> list[Labels]:
    (lhs, rhs, *masks), dims = node.operands, node.attrs["dot_dimension_numbers"]

    def side(x: Value, own: ops.DotDimensions, first_free: int) -> Labels:
        labels: dict[int, Hashable] = {axis: str(i) for i, axis in enumerate(own.lhs_contracting)}
        labels.update((axis, i) for i, axis in enumerate(own.lhs_batching))
        labels.update((axis, i) for i, axis in enumerate(own.lhs_free(x.ndim), first_free))
        return [labels[axis] for axis in range(x.ndim)]

    left = side(lhs, dims, len(dims.lhs_batching))
    right = side(rhs, dims.swapped(), lhs.ndim - len(dims.lhs_contracting))
    return [left, right, *(left for _ in masks)]


def point_axes(node: Node) -> list[Labels]:
    x, *indices = node.operands
    return [list(map(str, range(x.ndim))), *(range(index.ndim) for index in indices)]
