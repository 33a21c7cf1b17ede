"""Which ops work on many short rows, each apart from the others.

The rows of an array lie along its longest axis, wherever that is, so `x, y, z = points.T` has them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.passes import axes
from lowering.platforms.native import compiler, effort, factorising
from tracer import ops
from tracer.ir import Node, Op, Trait, Value
from tracer.ops import Labels

FEWEST_ROWS = 2000
_LONGEST_ROW = 64

Split = tuple[bool, ...]
"""For each operand: whether the op takes it a row at a time, and not whole for each row."""


def rows_of(x: Value) -> int:
    return max(x.shape, default=0)


def row_axis(x: Value) -> int:
    return x.shape.index(rows_of(x))


def work_per_row(node: Node) -> int:
    return effort.elements_of(node) // rows_of(node.results[0])


def _all_but(node: Node, mixed: Sequence[int]) -> list[Labels]:
    return [[str(i) if i in mixed else i for i in range(x.ndim)] for x in node.operands]


def _of_stacks(node: Node) -> list[Labels]:
    ndim = node.operands[0].ndim
    return _all_but(node, (ndim - 2, ndim - 1))


def _of_argmax(node: Node) -> list[Labels]:
    axis = node.attrs["dimension"]
    return [[*range(axis), "", *range(axis, node.results[0].ndim)]]


def _of_gather(node: Node) -> list[Labels]:
    x, points = node.operands[0], node.operands[1].ndim
    rest = ops.other_axes(x.ndim, node.attrs["axes"])
    labels = [points + rest.index(i) if i in rest else "" for i in range(x.ndim)]
    return [labels, *axes.point_axes(node)[1:]]


_LABELS: dict[Op | Trait, Callable[[Node], Sequence[Labels]]] = {
    ops.broadcast_in_dim: axes.broadcast_axes,
    ops.transpose: axes.transposed_axes,
    ops.reshape: axes.intact_axes,
    ops.gather: _of_gather,
    ops.argmax: _of_argmax,
    ops.reverse: lambda node: _all_but(node, node.attrs["dimensions"]),
    ops.cumsum: lambda node: _all_but(node, [node.attrs["dimension"]]),
    Trait.REDUCTION: axes.kept_axes,
    **dict.fromkeys((ops.dot_general, ops.strong_dot, ops.masked_dot), axes.paired_axes),
    **dict.fromkeys((*factorising.OPS, ops.as_determinant, ops.as_log_determinant), _of_stacks),
    # These move nothing along an axis whose length they keep.
    **dict.fromkeys(
        (Trait.ELEMENTWISE, Trait.SHIFT, ops.dynamic_update_slice, ops.iota), axes.same_axes
    ),
}


def split_of(node: Node) -> Split | None:
    """None unless each row of the result comes from that row of the operands."""
    keys = [key for key in (node.op, *node.op.traits) if key in _LABELS]
    if not keys or rows_of(y := node.results[0]) < FEWEST_ROWS or not compiler.can_compile(node):
        return None
    axis, rows, split = row_axis(y), rows_of(y), []
    for x, labels in zip(node.operands, _LABELS[keys[0]](node), strict=True):
        own = labels.index(axis) if axis in labels else None
        is_spread = node.op is ops.broadcast_in_dim and own is not None and x.shape[own] == 1
        split.append(own is not None and not is_spread)
        if split[-1] and ((own, rows) != (row_axis(x), rows_of(x)) or x.size > rows * _LONGEST_ROW):
            return None
    is_filled = node.op is ops.broadcast_in_dim or node.attrs.get("iota_dimension", axis) != axis
    fits = all(row_axis(z) == axis and z.size <= rows * _LONGEST_ROW for z in node.results)
    is_light = work_per_row(node) <= 4 * _LONGEST_ROW and not effort.is_vectorised_only_in_xla(node)
    return tuple(split) if (any(split) or is_filled) and fits and is_light else None
