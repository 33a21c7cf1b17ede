"""The gamma function, and its products and quotients."""

from __future__ import annotations

import math

from scipy import special

from tracer import ops
from tracer.frontend.python_math import implement_math
from tracer.frontend.scipy.special.tables import differentiated_as, in_own_precision, in_plain_ops
from tracer.ir import Value
from tracer.ops.idioms.special import is_whole, log_beta, log_gamma_ratio, parity, sin_pi


def _gamma_sign(x: Value) -> Value:
    is_odd = ops.not_equal(ops.remainder(ops.floor(x), 2), 0)
    sign = ops.select(
        (x <= 0) & (is_odd | ops.sign_bit(x) & ops.equal(x, 0)), -1, ops.full_like(x, 1)
    )
    return ops.select(ops.is_nan(x) | (x < 0) & ops.equal(ops.floor(x), x), math.nan, sign)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & is_whole(x)


def _reflected(x: Value) -> tuple[Value, Value]:
    """Gamma is `exp(logarithm) / divisor`. Both are smooth, and the divisor is 0 at the poles."""
    is_left = x < 0.5
    logarithm = ops.lgamma(ops.select(is_left, 1 - x, x))
    return ops.select(is_left, -logarithm, logarithm), ops.select(is_left, sin_pi(x) / math.pi, 1)


def _rising(x: Value, step: Value) -> tuple[Value, Value]:
    """`gamma(x + step) / gamma(x)` is `exp(logarithm) * factor`."""
    (top, top_divisor), (bottom, bottom_divisor) = _reflected(x + step), _reflected(x)
    # Two poles cancel, but only for this very step: the root has an infinite slope.
    cancel = _is_pole(x) & _is_pole(x + step)
    limit = parity(step) + ops.sqrt(ops.select(cancel, step - ops.floor(step), 1))
    factor = ops.select(cancel, limit, bottom_divisor / ops.select(cancel, 1, top_divisor))
    return log_gamma_ratio(x, step, top - bottom), factor


def _reciprocal_gamma(x: Value) -> Value:
    logarithm, divisor = _reflected(x)
    return divisor * ops.exp(-logarithm)


def _pochhammer(x: Value, step: Value) -> Value:
    logarithm, factor = _rising(x, step)
    return factor * ops.exp(logarithm)


def _binomial(n: Value, k: Value) -> Value:
    (rising, factor), (logarithm, divisor) = _rising(n - k + 1, k), _reflected(k + 1)
    return factor * divisor * ops.exp(rising - logarithm)


def _beta(a: Value, b: Value) -> Value:
    is_first = ops.absolute(a) < ops.absolute(b)
    small, large = ops.select(is_first, a, b), ops.select(is_first, b, a)
    (falling, factor), (logarithm, divisor) = _rising(large + small, -small), _reflected(small)
    return factor / divisor * ops.exp(falling + logarithm)


def _log_beta(a: Value, b: Value) -> Value:
    """At a pole of one operand, that of the sum may cancel it."""
    low, high = ops.select(a < b, a, b), ops.select(a < b, b, a)
    cancel = _is_pole(low) & _is_pole(a + b) & (high > 0)
    y = log_beta(ops.select(cancel, 1 - a - b, low), high)
    y = ops.select(ops.equal(high, math.inf) & ops.is_finite(low), -ops.sign(low) * math.inf, y)
    return ops.select(_is_pole(low) & ~cancel, math.inf, y)


in_own_precision(
    {
        "gamma": lambda x: _gamma_sign(x) * ops.exp(ops.lgamma(x)),
        "gammaln": lambda x: ops.select(ops.is_inf(x), x, ops.lgamma(x)),
        "gammasgn": _gamma_sign,
        "digamma": lambda x: ops.select(ops.equal(x, 0), -1 / x, ops.digamma(x)),
    }
)
in_plain_ops({"betaln": _log_beta})
differentiated_as({"beta": _beta, "poch": _pochhammer, "binom": _binomial})

implement_math(math.gamma, special.gamma, is_partial=True)
implement_math(math.lgamma, special.gammaln, is_partial=True)
