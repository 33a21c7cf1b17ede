"""How each op computes a part of its result from parts of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from tracer import ops
from tracer.ir import Node, Op, Shape, Trait, Value
from tracer.ops import Labels, Term

Sizes = dict[Hashable, int]


class Rule(NamedTuple):
    labels: Callable[[Node], Sequence[Labels]]
    """For each axis of each operand: the axis of the result that it becomes, or else a string."""
    emit: Callable[[Node, Sequence[Term], Sizes], Value]
    """From the operands' parts, and the labels and sizes of the result's."""


def _same_axes(node: Node) -> list[Labels]:
    return [range(x.ndim) for x in node.operands]


def _same_op(node: Node, terms: Sequence[Term], _: Sizes) -> Value:
    return node.op(*(term.value for term in terms), **node.attrs)


def _broadcast_axes(node: Node) -> list[Labels]:
    return [node.attrs["broadcast_dimensions"]]


def _transposed_axes(node: Node) -> list[Labels]:
    return [ops.inverse_permutation(node.attrs["permutation"])]


def _spread(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    ((x, labels),) = terms
    axes = tuple(map(list(sizes).index, labels))
    return ops.broadcast_in_dim(x, shape=tuple(sizes.values()), broadcast_dimensions=axes)


def _intact_axes(node: Node) -> list[Labels]:
    """A reshape keeps an axis that has the same length, and as many elements before it."""

    def places(shape: Shape) -> list[tuple[int, int]]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]

    new = {place: axis for axis, place in enumerate(places(node.results[0].shape)) if place[1] > 1}
    return [[new.get(place, str(i)) for i, place in enumerate(places(node.operands[0].shape))]]


def _reshape(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    return ops.reshaped(terms[0].value, list(sizes.values()))


def _kept_axes(node: Node) -> list[Labels]:
    ndim = node.operands[0].ndim
    kept = ops.other_axes(ndim, node.attrs["dimensions"])
    return [[kept.index(axis) if axis in kept else str(axis) for axis in range(ndim)]]


def _reduce(node: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    (term,) = terms
    return node.op(term.value, dimensions=term.axes(term.without(sizes)))


def _paired_axes(node: Node) -> list[Labels]:
    (lhs, rhs, *masks), dims = node.operands, node.attrs["dot_dimension_numbers"]

    def side(x: Value, own: ops.DotDimensions, first_free: int) -> Labels:
        labels: dict[int, Hashable] = {axis: str(i) for i, axis in enumerate(own.lhs_contracting)}
        labels.update((axis, i) for i, axis in enumerate(own.lhs_batching))
        labels.update((axis, i) for i, axis in enumerate(own.lhs_free(x.ndim), first_free))
        return [labels[axis] for axis in range(x.ndim)]

    left = side(lhs, dims, len(dims.lhs_batching))
    right = side(rhs, dims.swapped(), lhs.ndim - len(dims.lhs_contracting))
    return [left, right, *(left for _ in masks)]


def _multiply(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    a, b, *masks = terms
    if masks:
        return ops.masked_product(a, b, masks[0].value, sizes).in_order(list(sizes))
    return ops.contracted(a, b, sizes).in_order(list(sizes))


def _point_axes(node: Node) -> list[Labels]:
    x, *indices = node.operands
    return [list(map(str, range(x.ndim))), *(range(index.ndim) for index in indices)]


_RULES: dict[Op | Trait, Rule] = {
    Trait.ELEMENTWISE: Rule(_same_axes, _same_op),
    Trait.REDUCTION: Rule(_kept_axes, _reduce),
    ops.broadcast_in_dim: Rule(_broadcast_axes, _spread),
    ops.transpose: Rule(_transposed_axes, _spread),
    ops.reshape: Rule(_intact_axes, _reshape),
    ops.gather: Rule(_point_axes, _same_op),
    ops.dot_general: Rule(_paired_axes, _multiply),
    ops.masked_dot: Rule(_paired_axes, _multiply),
}


def rule_for(node: Node) -> Rule | None:
    """None also where the options forbid it.

    A smaller product or sum may round otherwise. And what is left out has the adjoint zero, which
    only with strong zeros adds nothing to a gradient.
    """
    config = node.origin.settings.config
    if "algorithm" in node.attrs or config.debug_nans:
        return None
    rules = (_RULES[key] for key in (node.op, *node.op.traits) if key in _RULES)
    return next(rules, None) if config.reassociate and config.strong_zero else None
