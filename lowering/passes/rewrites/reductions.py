"""Work that a reduction lets us do on fewer elements."""

from __future__ import annotations

import functools

from lowering.passes.rewrites.registry import may_reassociate, rewrite
from tracer import ops
from tracer.ir import Axes, Node, Op, Trait, Value, current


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
