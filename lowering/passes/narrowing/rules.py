"""How each op computes a part of its result from parts of its operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from lowering.passes import axes
from tracer import ops
from tracer.ir import Node, Op, Trait, Value
from tracer.ops import Labels, Term

Sizes = dict[Hashable, int]


class Rule(NamedTuple):
    labels: Callable[[Node], Sequence[Labels]]
    """For each axis of each operand: the axis of the result that it becomes, or else a string."""
    emit: Callable[[Node, Sequence[Term], Sizes], Value]
    """From the operands' parts, and the labels and sizes of the result's."""


def _same_op(node: Node, terms: Sequence[Term], _: Sizes) -> Value:
    return node.op(*(term.value for term in terms), **node.attrs)


def _spread(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    ((x, labels),) = terms
    places = tuple(map(list(sizes).index, labels))
    return ops.broadcast_in_dim(x, shape=tuple(sizes.values()), broadcast_dimensions=places)


def _reshape(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    return ops.reshaped(terms[0].value, list(sizes.values()))


def _reduce(node: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    (term,) = terms
    return node.op(term.value, dimensions=term.axes(term.without(sizes)))


def _multiply(_: Node, terms: Sequence[Term], sizes: Sizes) -> Value:
    a, b, *masks = terms
    if masks:
        return ops.masked_product(a, b, masks[0].value, sizes).in_order(list(sizes))
    return ops.contracted(a, b, sizes).in_order(list(sizes))


_RULES: dict[Op | Trait, Rule] = {
    Trait.ELEMENTWISE: Rule(axes.same_axes, _same_op),
    Trait.REDUCTION: Rule(axes.kept_axes, _reduce),
    ops.broadcast_in_dim: Rule(axes.broadcast_axes, _spread),
    ops.transpose: Rule(axes.transposed_axes, _spread),
    ops.reshape: Rule(axes.intact_axes, _reshape),
    ops.gather: Rule(axes.point_axes, _same_op),
    ops.dot_general: Rule(axes.paired_axes, _multiply),
    ops.masked_dot: Rule(axes.paired_axes, _multiply),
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
