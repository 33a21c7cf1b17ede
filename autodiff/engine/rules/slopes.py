"""A shorter way to write `partials`, for the tables of special functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.engine.rules.registry import Differential, Partial, missing_rule, partials
from tracer.ir import Op, Value, current
from tracer.ops.transcendental.quadrature import Orders

Slope = Callable[..., Value]


def refusal(what: str) -> Exception:
    return missing_rule(what, current().origin.source)


def slopes(op: Op, *for_each_operand: Slope | str | None) -> None:
    """`slope(y, *operands)` is a partial derivative. A string names an operand that has none."""

    def as_partial(slope: Slope | str) -> Partial:
        def partial(d: Differential, *values: Value, **attrs: Any) -> Differential:
            if isinstance(slope, str):
                raise refusal(f"the {slope} of `scipy.special.{op.name.removeprefix('ad.')}`")
            return d * slope(*values, **attrs)

        return partial

    partials(op, *(None if slope is None else as_partial(slope) for slope in for_each_operand))


def raised(orders: Orders, place: int) -> Orders:
    return tuple(count + (i == place) for i, count in enumerate(orders))


def next_partial(op: Op, place: int) -> Slope:
    """The slope of a `..._partial` op in one of its parameters."""
    return lambda y, *operands, orders: op(*operands, orders=raised(orders, place))
