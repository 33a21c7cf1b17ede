"""The normal quantile, which `erf_inv` cannot give in the tails."""

from __future__ import annotations

import math

from lowering.writing.spelling.registry import spells
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value
from tracer.ops.idioms.special import ROOT_HALF, ROOT_TWO_PI, erfcx


def _depth(log_tail: Value) -> Value:
    """How far out a small tail starts: an asymptotic guess, and two steps of Halley's method."""
    crude = ops.sqrt(-log_tail) / ROOT_HALF
    x = ops.sqrt(-2 * (log_tail + ops.log(ROOT_TWO_PI * crude)))
    for _ in range(2):
        mills = 0.5 * ROOT_TWO_PI * erfcx(ROOT_HALF * x)
        excess = ops.log(mills / ROOT_TWO_PI) - 0.5 * x * x - log_tail
        x = x + excess * mills / (1 + 0.5 * excess * (1 - x * mills))
    return ops.select(log_tail < -1e18, crude, x)


def _quantile(centred: Value, log_tail: Value) -> Value:
    """From `2 p - 1`, and the logarithm of the smaller of `p` and `1 - p`."""
    far = ops.sign(centred) * _depth(log_tail)
    return ops.select(log_tail < -6, far, ops.erf_inv(centred) / ROOT_HALF)


@spells(ops.ndtri)
def ndtri(narrow: Value) -> Value:
    p = ops.cast(narrow, dtypes.float64)
    x = _quantile(2 * p - 1, ops.log(ops.minimum(p, 1 - p)))
    return ops.cast(ops.select(p < 0, math.nan, x), narrow.dtype)


@spells(ops.ndtri_exp)
def ndtri_exp(narrow: Value) -> Value:
    y = ops.cast(narrow, dtypes.float64)
    centred = ops.expm1(y + math.log(2))
    x = _quantile(centred, ops.select(centred < 0, y, ops.log(-ops.expm1(y))))
    return ops.cast(ops.select(y > 0, math.nan, x), narrow.dtype)
