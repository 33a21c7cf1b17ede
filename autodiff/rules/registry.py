"""The kinds of derivative rule. An op has one rule, or is marked inactive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from autodiff.adjoints import Adjoints
from tracer import ops
from tracer.errors import DifferentiationError
from tracer.ir import Node, Op, Value

Sweep = Callable[..., None]
S = TypeVar("S", bound=Sweep)


class Rule(Protocol):
    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        """Pass the adjoints of the node's results, `seeds`, on to its operands."""


RULES: dict[Op, Rule] = {}
INACTIVE: set[Op] = set()
"""Ops through which no derivative flows. Those with no inexact result need no mark."""


def rule_for(node: Node) -> Rule:
    if node.op not in RULES:
        raise DifferentiationError.at_line(
            f"`{node.op.name}` has no derivative rule.",
            "Wrap its argument in `ad.stop_gradient` if no derivative should flow through it.",
            node.source,
        )
    return RULES[node.op]


@dataclass(frozen=True)
class Differential:
    """An adjoint or a tangent. Its products and quotients have strong zeros."""

    value: Value

    def __mul__(self, factor: Value | float) -> Differential:
        return Differential(ops.strong_multiply(self.value, factor))

    def __truediv__(self, divisor: Value | float) -> Differential:
        return Differential(ops.strong_divide(self.value, divisor))

    def __neg__(self) -> Differential:
        return Differential(-self.value)

    def where(self, condition: Value) -> Differential:
        return Differential(ops.select(condition, self.value, 0))


Partial = Callable[..., Differential]


@dataclass(frozen=True)
class _Partials:
    partials: Sequence[Partial | None]

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        (d,) = seeds
        assert d is not None
        for x, partial in zip(node.operands, self.partials, strict=True):
            if partial and adjoints.wants(x):
                adjoints.add(x, partial(Differential(d), *node.results, *node.operands).value)


def partials(op: Op, *for_each_operand: Partial | None) -> None:
    """The rule of an elementwise op: `partial(d, y, *operands)` is `d` times a partial of `y`."""
    RULES[op] = _Partials(for_each_operand)


@dataclass(frozen=True)
class _Linear:
    transpose: Sweep

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        self.transpose(adjoints, *seeds, *node.operands, **node.attrs)


def linear(op: Op) -> Callable[[S], S]:
    """The rule of an op that is linear in its inexact operands: `f(adjoints, d, *operands)`."""

    def register(transpose: S) -> S:
        RULES[op] = _Linear(transpose)
        return transpose

    return register


def transposes_to(op: Op, transpose: Callable[..., Value]) -> None:
    """For a linear op of one operand, whose adjoint is `transpose(d, x)`."""
    linear(op)(lambda adjoints, d, x, **attrs: adjoints.add(x, transpose(d, x, **attrs)))


@dataclass(frozen=True)
class _General:
    sweep: Sweep

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        self.sweep(adjoints, *seeds, *node.results, *node.operands, **node.attrs)


def general(*targets: Op) -> Callable[[S], S]:
    """The rule of any other op: `f(adjoints, *seeds, *results, *operands)`."""

    def register(sweep: S) -> S:
        RULES.update(dict.fromkeys(targets, _General(sweep)))
        return sweep

    return register


def bilinear(op: Op) -> Callable[[S], S]:
    """The rule of an op that is linear in each of two operands: `f(adjoints, d, lhs, rhs)`."""
    return linear(op)
