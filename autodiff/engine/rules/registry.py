"""The kinds of derivative rule. An op has one rule, or is marked inactive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from autodiff.engine.adjoints import Adjoints
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import DifferentiationError
from tracer.base.source import Source
from tracer.ir import Node, Op, Value, build_region, current

Tangents = Sequence[Value | None]
Sweep = Callable[..., None]
S = TypeVar("S", bound=Sweep)


class Rule(Protocol):
    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        """Pass the adjoints of the node's results, `seeds`, on to its operands."""

    def forward(self, node: Node, tangents: Tangents, wanted: Sequence[bool]) -> Tangents:
        """The tangents of the `wanted` results, from those of `node.inputs`. None is zero."""


RULES: dict[Op, Rule] = {}
INACTIVE: set[Op] = set()
"""Ops through which no derivative flows. Those with no inexact result need no mark."""


def _registering(kind: Callable[[Sweep], Rule], *targets: Op) -> Callable[[S], S]:
    def register(sweep: S) -> S:
        RULES.update(dict.fromkeys(targets, kind(sweep)))
        return sweep

    return register


def missing_rule(what: str, source: Source) -> DifferentiationError:
    return DifferentiationError.at_line(
        f"{what} has no derivative rule.",
        "Wrap its argument in `ad.stop_gradient` if no derivative should flow through it.",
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


@dataclass(frozen=True)
class _Partials:
    partials: Sequence[Partial | None]

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        (d,) = seeds
        assert d is not None
        for x, partial in zip(node.operands, self.partials, strict=True):
            if partial and adjoints.wants(x):
                adjoints.add(x, partial(Differential(d), *node.results, *node.operands).value)

    def forward(self, node: Node, tangents: Tangents, wanted: Sequence[bool]) -> Tangents:
        terms = [
            partial(Differential(t), *node.results, *node.operands).value
            for t, partial in zip(tangents, self.partials, strict=True)
            if partial and t is not None
        ]
        return [_total(terms)]


def partials(op: Op, *for_each_operand: Partial | None) -> None:
    """The rule of an elementwise op: `partial(d, y, *operands)` is `d` times a partial of `y`."""
    RULES[op] = _Partials(for_each_operand)


@dataclass(frozen=True)
class _Linear:
    transpose: Sweep

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        self.transpose(adjoints, *seeds, *node.operands, **node.attrs)

    def forward(self, node: Node, tangents: Tangents, wanted: Sequence[bool]) -> Tangents:
        operands = [
            t if t is not None else ops.zeros_like(x) if dtypes.is_inexact(x.dtype) else x
            for x, t in zip(node.operands, tangents, strict=True)
        ]
        return node.op.emit(*operands, **node.attrs)


def linear(op: Op) -> Callable[[S], S]:
    """The rule of an op that is linear in its inexact operands: `f(adjoints, d, *operands)`."""

    return _registering(_Linear, op)


def transposes_to(op: Op, transpose: Callable[..., Value]) -> None:
    """For a linear op of one operand, whose adjoint is `transpose(d, x)`."""
    linear(op)(lambda adjoints, d, x, **attrs: adjoints.add(x, transpose(d, x, **attrs)))


@dataclass(frozen=True)
class _General:
    sweep: Sweep

    def reverse(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        self.sweep(adjoints, *seeds, *node.results, *node.operands, *node.regions, **node.attrs)

    def forward(self, node: Node, tangents: Tangents, wanted: Sequence[bool]) -> Tangents:
        """The reverse rule is linear in its seeds, and the forward rule is its transpose."""
        from autodiff.engine.reverse import transposed  # which looks up rules here

        given = {x: t for x, t in zip(node.operands, tangents, strict=False) if t is not None}

        def spread(found: Sequence[Value]) -> Tangents:
            remaining = iter(found)
            return [next(remaining) if is_wanted else None for is_wanted in wanted]

        def backwards(*seeds: Value) -> list[Value]:
            adjoints = Adjoints(set(given))
            self.reverse(adjoints, node, spread(seeds))
            return [adjoints.total(x) for x in given]

        types = [y.type for y, is_wanted in zip(node.results, wanted, strict=True) if is_wanted]
        return spread(transposed(build_region(types, backwards), list(given.values())))


def general(*targets: Op) -> Callable[[S], S]:
    """The rule of any other op: `f(adjoints, *seeds, *results, *operands, *regions)`."""

    return _registering(_General, *targets)


class _Bilinear(_Linear):
    def forward(self, node: Node, tangents: Tangents, wanted: Sequence[bool]) -> Tangents:
        (lhs, rhs), (left, right) = node.operands, tangents
        pairs = [(a, b) for a, b in ((left, rhs), (lhs, right)) if a is not None and b is not None]
        return [_total([node.op(*pair, **node.attrs) for pair in pairs])]


def bilinear(op: Op) -> Callable[[S], S]:
    """The rule of an op that is linear in each of two operands: `f(adjoints, d, lhs, rhs)`."""
    return _registering(_Bilinear, op)
