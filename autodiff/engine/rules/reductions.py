"""Adjoints of the reductions."""

from __future__ import annotations

import math

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import general, transposes_to
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Value

transposes_to(ops.reduce_sum, lambda d, x, dimensions: ops.spread(d, x.shape, dimensions))
transposes_to(
    ops.cumsum,
    lambda d, x, dimension, reverse: ops.cumsum(d, dimension=dimension, reverse=not reverse),
)


def shared_among_ties(d: Value, y: Value, x: Value, dimensions: Axes) -> Value:
    """The adjoint of `x`, of which `y` is the maximum or the minimum."""
    wins = ops.equal(x, ops.spread(y, x.shape, dimensions))
    wide = dtypes.at_least_single(x.dtype)
    ties = ops.reduce_sum(ops.cast(wins, wide), dimensions=dimensions)
    share = ops.cast(ops.strong_divide(ops.cast(d, wide), ties), x.dtype)
    # With no winner the result is NaN, and so is its gradient unless the adjoint is zero.
    rest = ops.select(ops.equal(ties, 0), ops.strong_multiply(d, math.nan), 0)
    return ops.select(wins, *(ops.spread(v, x.shape, dimensions) for v in (share, rest)))


@general(ops.reduce_max, ops.reduce_min)
def to_the_winners(adjoints: Adjoints, d: Value, y: Value, x: Value, *, dimensions: Axes) -> None:
    adjoints.add(x, shared_among_ties(d, y, x, dimensions))


@general(ops.reduce_prod)
def product_of_the_others(
    adjoints: Adjoints, d: Value, y: Value, x: Value, *, dimensions: Axes
) -> None:
    if not x.size:
        return
    others = ops.unmerge_axes(
        ops.product_of_others(ops.merge_axes(x, dimensions), 0), x.shape, dimensions
    )
    adjoints.add(x, ops.strong_multiply(ops.spread(d, x.shape, dimensions), others))
