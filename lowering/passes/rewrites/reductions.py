"""Work that a reduction lets us do on fewer elements."""

from __future__ import annotations

import functools
import itertools
import math

from lowering.passes.rewrites.registry import is_all, may_mask_products, may_reassociate, rewrite
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Node, Op, Trait, Value, current
from tracer.ops import Term

_SHORTEST_SIDE = 16
"""Of a product for which a matrix kernel beats a fused multiplication and sum."""


@rewrite(Trait.REDUCTION)
def reduce_unit_axes(_: Op, x: Value, *, dimensions: Axes) -> Value | None:
    if any(x.shape[axis] != 1 for axis in dimensions):
        return None
    return ops.reshaped(x, [x.shape[axis] for axis in ops.other_axes(x.ndim, dimensions)])


@rewrite(ops.reduce_sum)
def negate_the_sum(x: Value, *, dimensions: Axes) -> Value | None:
    match x.producer:
        case Node(ops.negate, [terms]):
            return 0 - ops.reduce_sum(terms, dimensions=dimensions)  # a sum is never -0
    return None


@rewrite(ops.reduce_sum)
def sum_as_a_matrix_product(x: Value, *, dimensions: Axes) -> Value | None:
    """`sum(a[:, :, None] * b[None], axis=1)`, as batching makes of two loops over `sum(u * v)`."""
    terms, flags = x, None
    match x.producer:
        case Node(ops.select, [condition, chosen, zero]) if is_all(zero, 0):
            terms, flags = chosen, condition
    node, axes = terms.producer, range(x.ndim)
    if not (node and node.op is ops.multiply and may_reassociate() and may_mask_products(x)):
        return None
    mask = None if flags is None else Term(flags, axes).unbroadcast()
    sizes = Term(x, axes).sizes
    for a, b in itertools.permutations(Term(y, axes).unbroadcast() for y in node.operands):
        left, right, summed = {*a.labels}, {*b.labels}, {*dimensions}
        is_product = left | right == {*axes} and summed <= left & right
        sides = (math.prod(map(sizes.__getitem__, s)) for s in (left - right, right - left, summed))
        if is_product and min(sides) >= _SHORTEST_SIDE and not (mask and mask.without(a.labels)):
            present = mask.spread_like(a) if mask else ops.full(a.value.shape, True, dtypes.bool_)
            kept = ops.other_axes(x.ndim, dimensions)
            return ops.masked_product(a, b, present, kept).in_order(kept)
    return None


def _reduce_before_activation(extremum: Op, x: Value, *, dimensions: Axes) -> Value | None:
    """Take the max or min before `tanh` or `logistic`, rather than after.

    Both increase strictly, so the same elements win, except in ties that only rounding made.
    """
    inner = x.producer.operands[0] if x.producer and x.producer.op is ops.reshape else x
    match inner.producer:
        case Node(ops.tanh | ops.logistic as squash, [source]) as node if x.kind == "f" and x.size:
            if may_reassociate() and node.origin.settings == current().origin.settings:
                return squash(extremum(ops.reshaped(source, x.shape), dimensions=dimensions))
    return None


for _op in (ops.reduce_max, ops.reduce_min):
    rewrite(_op)(functools.partial(_reduce_before_activation, _op))
