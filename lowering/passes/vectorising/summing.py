"""The sums in a vectorised body, over lanes or within one, as products where they are such."""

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
    return ops.reduce_sum(in_live_lanes(batcher, batcher.operand(term).stacked), dimensions=(0,))


def in_live_lanes(batcher: Batcher, x: Value) -> Value:
    return ops.select(_live(batcher, x), x, 0)


def inner_products(batcher: Batcher, terms: Value) -> Value | None:
    """The sum of `terms` in each lane, if they are the products with a vector that all share."""
    flags = None
    match terms.producer:
        case Node(ops.select, [condition, x, zero]) if ops.uniform_element(zero) == 0:
            flags, terms = batcher.operand(condition), x
    node, axes = terms.producer, range(terms.ndim)
    if not (node and node.op is ops.multiply and dtypes.is_inexact(terms.dtype)):
        return None
    shared, own = sorted(map(batcher.operand, node.operands), key=lambda x: x.is_batched)
    if shared.is_batched or not own.is_batched or (flags and flags.is_batched):
        return None
    mask = flags.value if flags else ops.full(terms.shape, True, dtypes.bool_)
    factors = Term(shared.value, axes), Term(own.value, [_LANE, *axes])
    return ops.masked_product(*factors, mask, [_LANE]).value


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
