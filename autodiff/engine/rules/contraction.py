"""The derivatives of the general matrix product, and of its masked and strong forms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import RULES, Rule, Tangents, bilinear
from tracer import ops
from tracer.ir import Axes, Node, Op, Value
from tracer.ops import DotDimensions

_Multiply = Callable[..., Value]


def _contract_with_the_other(
    op: Op,
    adjoints: Adjoints,
    d: Value,
    lhs: Value,
    rhs: Value,
    *,
    dot_dimension_numbers: DotDimensions,
    **numerics: Any,
) -> None:
    """The adjoint products inherit the origin of the primal one, and so its precision."""
    multiply = functools.partial(op, **numerics)
    if adjoints.wants(lhs):
        adjoints.add(lhs, _left_adjoint(multiply, d, lhs, rhs, dot_dimension_numbers))
    if adjoints.wants(rhs):
        adjoints.add(rhs, _right_adjoint(multiply, d, lhs, rhs, dot_dimension_numbers))


for _op in (ops.dot_general, ops.strong_dot):
    bilinear(_op)(functools.partial(_contract_with_the_other, _op))


def _masked_reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
    (lhs, rhs, mask), (d,), dims = node.operands, seeds, node.attrs["dot_dimension_numbers"]
    assert d is not None
    if adjoints.wants(lhs):
        adjoints.add(lhs, ops.select(mask, _left_adjoint(ops.strong_dot, d, lhs, rhs, dims), 0))
    if adjoints.wants(rhs):
        adjoints.add(rhs, _right_adjoint(ops.strong_dot, d, ops.select(mask, lhs, 0), rhs, dims))


def _masked_forward(node: Node, tangents: Tangents) -> Tangents:
    (lhs, rhs, mask), (left, right, _) = node.operands, tangents
    first, *others = (
        ops.strong_dot(ops.select(mask, a, 0), b, **node.attrs)
        for a, b in ((left, rhs), (lhs, right))
        if a is not None and b is not None
    )
    return [sum(others, first)]


RULES[ops.masked_dot] = Rule(_masked_reverse, _masked_forward)


def _left_adjoint(
    multiply: _Multiply, d: Value, lhs: Value, rhs: Value, dims: DotDimensions
) -> Value:
    from_right = range(lhs.ndim - len(dims.lhs_contracting), d.ndim)
    return _adjoint(multiply, d, tuple(from_right), lhs, rhs, dims)


def _right_adjoint(
    multiply: _Multiply, d: Value, lhs: Value, rhs: Value, dims: DotDimensions
) -> Value:
    from_left = range(len(dims.lhs_batching), lhs.ndim - len(dims.lhs_contracting))
    return _adjoint(multiply, d, tuple(from_left), rhs, lhs, dims.swapped())


def _adjoint(
    multiply: _Multiply, d: Value, from_other: Axes, x: Value, other: Value, dims: DotDimensions
) -> Value:
    """The adjoint of `x`, the left side of `dims`. `from_other` are `other`'s free axes in `d`."""
    batch = tuple(range(len(dims.lhs_batching)))
    pairing = DotDimensions(from_other, dims.rhs_free(other.ndim), batch, dims.rhs_batching)
    # The axes of `x` that are left over from `d`, and from `other` in its own order.
    free = dims.lhs_free(x.ndim)
    contracted = [
        axis for _, axis in sorted(zip(dims.rhs_contracting, dims.lhs_contracting, strict=True))
    ]
    # Put the operands in the order that needs no transposed copy, if either does.
    if free and contracted and contracted[0] < free[0]:
        product = multiply(other, d, dot_dimension_numbers=pairing.swapped())
        axes = (*dims.lhs_batching, *contracted, *free)
    else:
        product = multiply(d, other, dot_dimension_numbers=pairing)
        axes = (*dims.lhs_batching, *free, *contracted)
    return ops.transposed(product, ops.inverse_permutation(axes))
