"""Logarithms, powers and losses: what needs only elementary functions, with care at the edges."""

from __future__ import annotations

import math

from tracer import ops
from tracer.frontend.scipy.special.tables import in_own_precision, in_plain_ops
from tracer.ir import Value
from tracer.ops.idioms.special import exprel, log1p_ratio


def _times_log(x: Value, y: Value, logarithm: Value) -> Value:
    """`x * logarithm`, which is 0 at x = 0 even for an infinite logarithm, but keeps its slope."""
    at_zero = ops.equal(x, 0) & ~ops.is_nan(y)
    return ops.select(at_zero, ops.strong_multiply(x, logarithm), x * logarithm)


def _xlogy(x: Value, y: Value) -> Value:
    return _times_log(x, y, ops.log(y))


def _logit(p: Value) -> Value:
    centred = 2 * p - 1
    return ops.select(ops.absolute(centred) < 0.4, 2 * ops.atanh(centred), ops.log(p / (1 - p)))


def _relative_entropy(x: Value, y: Value) -> Value:
    apart = _xlogy(x, x) - _xlogy(x, y)
    is_outside = ((x < 0) | (y < 0) | (x > 0) & ops.equal(y, 0)) & ~(ops.is_nan(x) | ops.is_nan(y))
    ratio = x / y
    is_plain = ops.is_inf(x) | ops.is_finite(ratio) & (ratio > 0)
    return ops.select(is_outside, math.inf, ops.select(is_plain, x * ops.log(ratio), apart))


def _scaled(x: Value, power: Value) -> Value:
    return ops.select(ops.equal(power, 0) & ops.is_inf(x), 0, x) * power


def _box_cox(logarithm: Value, power: Value) -> Value:
    """Smooth across a power of 0."""
    product = _scaled(logarithm, power)
    is_small = ops.absolute(product) < 1
    near = logarithm * exprel(ops.select(is_small, product, 0))
    power = ops.select(is_small, 1, power)
    huge = ops.sign(power) * ops.exp(product - ops.log(ops.absolute(power))) - 1 / power
    return ops.select(is_small, near, ops.select(product < 700, ops.expm1(product) / power, huge))


def _log_of_inverse_box_cox(y: Value, power: Value) -> Value:
    product = _scaled(y, power)
    is_small = ops.absolute(product) < 0.5
    near = y * log1p_ratio(ops.select(is_small, product, 0))
    overflows = ops.equal(product, math.inf)
    huge = sum(ops.log(ops.absolute(ops.select(overflows, x, 1))) for x in (y, power))
    far = ops.select(overflows, huge, ops.log1p(product)) / ops.select(is_small, 1, power)
    return ops.select(is_small, near, far)


in_own_precision(
    {
        "expit": ops.logistic,
        "log_expit": lambda x: -ops.logaddexp(-x, 0),
        "logit": _logit,
        "expm1": ops.expm1,
        "log1p": ops.log1p,
        "xlogy": _xlogy,
        "xlog1py": lambda x, y: _times_log(x, y, ops.log1p(y)),
        "entr": lambda x: ops.select(x < 0, -math.inf, -_xlogy(x, x)),
        "rel_entr": _relative_entropy,
    }
)
in_plain_ops(
    {
        "exprel": exprel,
        "boxcox": lambda x, power: _box_cox(ops.log(x), power),
        "boxcox1p": lambda x, power: _box_cox(ops.log1p(x), power),
        "inv_boxcox": lambda y, power: ops.exp(_log_of_inverse_box_cox(y, power)),
        "inv_boxcox1p": lambda y, power: ops.expm1(_log_of_inverse_box_cox(y, power)),
    }
)
