"""Normalise a softmax after a product with it, as in attention, where the result is smaller."""

from __future__ import annotations

import itertools
import math

from lowering.passes.rewrites.products import Product, rewrites_products
from lowering.passes.rewrites.registry import may_reassociate
from tracer import ops
from tracer.ir import Axes, Node, Op, Value
from tracer.ops import Term

_FEWEST_ELEMENTS = 2**12


def _reduced_axes(spread: Value, reduction: Op, x: Value) -> Axes | None:
    """The axes, if `spread` is `reduction(x, axes, keepdims=True)` broadcast back over `x`."""
    source, kept = Term(spread, range(spread.ndim)).unbroadcast()
    if source.producer and source.producer.op is ops.reshape:
        (source,) = source.producer.operands
    match source.producer:
        case Node(op, [same], {"dimensions": axes}) if op is reduction and same is x:
            others = [axis for axis in ops.long_axes(x.shape) if axis not in axes]
            return tuple(axes) if others == list(kept) else None
    return None


def _softmax_axes(weights: Value) -> Axes | None:
    """Only if the largest term is 1, so that the product cannot overflow without the divisor."""
    match weights.producer:
        case Node(ops.divide, [Value(producer=Node(ops.exp, [shifted])) as odds, total]):
            match shifted.producer:
                case Node(ops.subtract, [scores, peak]):
                    axes = _reduced_axes(total, ops.reduce_sum, odds)
                    return axes if axes == _reduced_axes(peak, ops.reduce_max, scores) else None
    return None


@rewrites_products
def normalise_after_multiplying(product: Product) -> Value | None:
    shape = tuple(product.sizes[label] for label in product.labels)
    for weights, other in itertools.permutations((product.left, product.right)):
        x = weights.value
        if x.size < max(2 * math.prod(shape), _FEWEST_ELEMENTS) or x.dtype.itemsize < 4:
            continue
        if x.producer and _softmax_axes(x) and may_reassociate():
            odds, total = (Term(operand, weights.labels) for operand in x.producer.operands)
            divisor = total.unbroadcast()
            if not divisor.without(product.labels):
                sides = (odds, other) if weights is product.left else (other, odds)
                found = Term(Product(*sides, product.labels).emit(), product.labels)
                return found.value / divisor.spread_like(found)
    return None
