"""The kinds of derivative rule. An op has one rule, or is marked inactive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from autodiff.engine.adjoints import Adjoints
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import DifferentiationError
from tracer.base.source import Source
from tracer.ir import Node, Op, Value, current

Tangents = Sequence[Value | None]
F = TypeVar("F", bound=Callable[..., None])


class Rule(NamedTuple):
    reverse: Callable[[Adjoints, Node, Tangents], None]
    """Passes the adjoints of the node's results on to its operands. A None adjoint is zero."""
    forward: Callable[[Node, Tangents], Tangents] | None = None
    """The JVP, from operand tangents to result tangents. By default, `reverse` is transposed."""


RULES: dict[Op, Rule] = {}
INACTIVE: set[Op] = set()
"""Ops through which no derivative flows. Those with no inexact result need no mark."""


def missing_rule(what: str, source: Source) -> DifferentiationError:
    return DifferentiationError.at_line(
        f"{what} has no derivative rule.",
        "Give it one with `ad.custom_adjoint`, or wrap its argument in `ad.stop_gradient` if no "
        "derivative should flow through it.",
        source,
    )


def rule_for(node: Node) -> Rule:
    if node.op not in RULES:
        raise missing_rule(f"`{node.op.name}`", node.source)
    return RULES[node.op]


def _has_strong_zeros() -> bool:
    return current().origin.settings.config.strong_zero


def _total(terms: Sequence[Value]) -> Value | None:
    return sum(terms[1:], terms[0]) if terms else None


@dataclass(frozen=True)
class Differential:
    """An adjoint or a tangent. Its products and quotients have strong zeros."""

    value: Value

    def __mul__(self, factor: Value | float) -> Differential:
        multiply = ops.strong_multiply if _has_strong_zeros() else ops.multiply
        return Differential(multiply(self.value, factor))

    def __truediv__(self, divisor: Value | float) -> Differential:
        divide = ops.strong_divide if _has_strong_zeros() else ops.divide
        return Differential(divide(self.value, divisor))

    def __neg__(self) -> Differential:
        return Differential(-self.value)

    def where(self, condition: Value) -> Differential:
        return Differential(ops.select(condition, self.value, 0))


Partial = Callable[..., Differential]


def partials(op: Op, *for_each_operand: Partial | None) -> None:
    """The rule of an elementwise op: `partial(d, y, *operands)` is `d` times a partial of `y`."""

    def reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
        (d,) = seeds
        assert d is not None
        for x, partial in zip(node.operands, for_each_operand, strict=True):
            if partial and adjoints.wants(x):
                term = partial(Differential(d), *node.results, *node.operands, **node.attrs)
                adjoints.add(x, term.value)

    def forward(node: Node, tangents: Tangents) -> Tangents:
        terms = [
            partial(Differential(t), *node.results, *node.operands, **node.attrs).value
            for t, partial in zip(tangents, for_each_operand, strict=True)
            if partial and t is not None
        ]
        return [_total(terms)]

    RULES[op] = Rule(reverse, forward)


def _transposable(op: Op, forward: Callable[[Node, Tangents], Tangents]) -> Callable[[F], F]:
    def register(transpose: F) -> F:
        def reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
            transpose(adjoints, *seeds, *node.operands, **node.attrs)

        RULES[op] = Rule(reverse, forward)
        return transpose

    return register


def _applied_to_tangents(node: Node, tangents: Tangents) -> Tangents:
    operands = [
        t if t is not None else ops.zeros_like(x) if dtypes.is_inexact(x.dtype) else x
        for x, t in zip(node.operands, tangents, strict=True)
    ]
    return node.op.emit(*operands, **node.attrs)


def linear(op: Op) -> Callable[[F], F]:
    """The rule of an op that is linear in its inexact operands: `f(adjoints, d, *operands)`."""
    return _transposable(op, _applied_to_tangents)


def transposes_to(op: Op, transpose: Callable[..., Value]) -> None:
    """For a linear op of one operand, whose adjoint is `transpose(d, x)`."""
    linear(op)(lambda adjoints, d, x, **attrs: adjoints.add(x, transpose(d, x, **attrs)))


def _product_rule(node: Node, tangents: Tangents) -> Tangents:
    (lhs, rhs), (left, right) = node.operands, tangents
    pairs = [(a, b) for a, b in ((left, rhs), (lhs, right)) if a is not None and b is not None]
    return [_total([node.op(*pair, **node.attrs) for pair in pairs])]


def bilinear(op: Op) -> Callable[[F], F]:
    """The rule of an op that is linear in each of two operands: `f(adjoints, d, lhs, rhs)`."""
    return _transposable(op, _product_rule)


def general(*targets: Op) -> Callable[[F], F]:
    """The rule of any other op: `f(adjoints, *seeds, *results, *operands, *regions)`."""

    def register(rule: F) -> F:
        def reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
            rule(adjoints, *seeds, *node.results, *node.operands, *node.regions, **node.attrs)

        RULES.update(dict.fromkeys(targets, Rule(reverse)))
        return rule

    return register
