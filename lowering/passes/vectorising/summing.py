"""Sum a value of a loop's body over the live lanes, as a matrix product where it is one."""

from __future__ import annotations

from lowering.passes.batching.transform import Batcher
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Value
from tracer.ops import Term

_LANE = "lane"


def sum_over_lanes(batcher: Batcher, term: Value) -> Value:
    if dtypes.is_inexact(term.dtype) and (found := _as_a_product(batcher, term)) is not None:
        return found
    terms = batcher.operand(term).stacked
    return ops.reduce_sum(ops.select(_live(batcher, terms), terms, 0), dimensions=(0,))


def _live(batcher: Batcher, like: Value) -> Value:
    if batcher.live is None:
        return ops.full(like.shape, True, dtypes.bool_)
    return ops.spread(batcher.live, like.shape, tuple(range(1, like.ndim)))


def _factor(batcher: Batcher, x: Value) -> Term:
    """`x` in every lane, without the axes along which it is broadcast."""
    source, axes = Term(x, range(x.ndim)).unbroadcast()
    return Term(batcher.operand(source).value, [_LANE, *axes])


def _as_a_product(batcher: Batcher, term: Value, depth: int = 6) -> Value | None:
    """The sum, if `term` is a product of two varying factors, or is linear in such products."""

    def varies(x: Value) -> bool:
        return batcher.operand(x).is_batched

    def total(x: Value) -> Value | None:
        return _as_a_product(batcher, x, depth - 1)

    match term.producer if depth and varies(term) else None:
        case Node(ops.multiply, [a, b]) if varies(a) and varies(b):
            factors = (_factor(batcher, x) for x in (a, b))
            small, large = sorted(factors, key=lambda factor: factor.value.size)
            axes = range(term.ndim)
            product = ops.masked_product(small, large, _live(batcher, small.value), axes)
            kept = tuple(axis for axis in axes if axis in product.labels)
            return ops.broadcast_in_dim(
                product.in_order(kept), shape=term.shape, broadcast_dimensions=kept
            )
        case Node(ops.reshape | ops.negate | ops.add as op, operands, attrs):
            totals = [y for y in map(total, operands) if y is not None]
            return op(*totals, **attrs) if len(totals) == len(operands) else None
        case Node(ops.select, [flags, x, zero]) if ops.uniform_element(zero) == 0:
            if not varies(flags) and (found := total(x)) is not None:
                return ops.select(batcher.operand(flags).value, found, batcher.operand(zero).value)
    return None
