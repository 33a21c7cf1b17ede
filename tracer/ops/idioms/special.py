"""Special functions in ordinary ops, in forms whose derivatives are as accurate as their values.

A branch that is not chosen gets a harmless operand, so that its slope stays finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.ir import Value
from tracer.ops import pointwise as p
from tracer.ops.constants import full_like
from tracer.ops.idioms.common import equal, is_inf

ROOT_HALF, ROOT_PI, ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(math.pi), math.sqrt(2 * math.pi)

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156


def power_series(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def is_whole(x: Value) -> Value:
    return equal(p.floor(x), x)


def parity(n: Value) -> Value:
    """`(-1) ** n` for a whole float."""
    return 1 - 2 * p.absolute(p.remainder(p.floor(n), 2))


def sin_pi(x: Value) -> Value:
    whole = p.round_even(x)
    return parity(whole) * p.sin(math.pi * (x - whole))


def exprel(x: Value) -> Value:
    """`expm1(x) / x`."""
    is_small = p.absolute(x) < 0.25
    near = power_series(p.select(is_small, x, 0), [1 / math.factorial(k) for k in range(1, 15)])
    far = p.select(is_small, 1, x)
    return p.select(is_small, near, p.select(equal(x, math.inf), x, p.expm1(far) / far))


def log1p_ratio(x: Value) -> Value:
    """`log1p(x) / x`."""
    is_small = p.absolute(x) < 0.05
    near = power_series(p.select(is_small, -x, 0), [1 / k for k in range(1, 17)])
    far = p.select(is_small, 1, x)
    return p.select(is_small, near, p.log1p(far) / far)


def erfcx(x: Value) -> Value:
    """`exp(x * x) * erfc(x)`, by its asymptotic series far to the right."""
    is_far = x > 8
    near, inverse = p.select(is_far, 0, x), 1 / p.select(is_far, x, 8)
    coefficients = [float(math.prod(range(1, 2 * k, 2))) for k in range(19)]
    series = power_series(-0.5 * inverse * inverse, coefficients)
    return p.select(is_far, series * inverse / ROOT_PI, p.exp(near * near) * p.erfc(near))


def log_gamma_ratio(x: Value, step: Value, plainly: Value | None = None) -> Value:
    """`lgamma(x + step) - lgamma(x)`. That cancels for a large `x`, and Stirling's series does not.

    `plainly` is what to give for the others.
    """

    def remainder(x: Value) -> Value:
        return power_series(1 / x / x, _STIRLING) / x

    plainly = p.lgamma(x + step) - p.lgamma(x) if plainly is None else plainly
    is_large = (x > 10) & (x + step > 10) & (step > -0.5 * x)
    x, step = p.select(is_large, x, 10), p.select(is_large, step, 0)
    leading = (x - 0.5) * p.log1p(step / x) + step * (p.log(x + step) - 1)
    return p.select(is_large, leading + (remainder(x + step) - remainder(x)), plainly)


def log_beta(a: Value, b: Value) -> Value:
    small, large = p.select(a < b, a, b), p.select(a < b, b, a)
    return p.lgamma(small) - log_gamma_ratio(large, small)


def _power_parts(x: Value, exponent: Value, complement: Value | None = None) -> tuple[Value, Value]:
    """`x ** exponent` as a factor and a logarithm. The factor has the derivatives at 0."""
    at_zero = equal(x, 0)
    logarithm = p.log(p.select(at_zero, 1, x))
    if complement is not None:
        logarithm = p.select(x > 0.5, p.log1p(-p.select(x > 0.5, complement, 0)), logarithm)
    return p.select(at_zero, x, 1) ** exponent, exponent * logarithm


def gamma_density(a: Value, x: Value) -> Value:
    factor, logarithm = _power_parts(p.select(is_inf(x), 1, x), a - 1)
    return p.strong_multiply(factor, p.exp(logarithm - x - p.lgamma(a)))


def beta_density(a: Value, b: Value, x: Value, y: Value) -> Value:
    """`y` is `1 - x`, which the caller may know more precisely."""
    (left, log_left), (right, log_right) = _power_parts(x, a - 1, y), _power_parts(y, b - 1, x)
    return p.strong_multiply(left * right, p.exp(log_left + log_right - log_beta(a, b)))


def student_density(df: Value, t: Value) -> Value:
    df = p.minimum(df, 1e100)  # the normal limit
    scale = log_gamma_ratio(0.5 * df, full_like(df, 0.5)) - 0.5 * p.log(math.pi * df)
    return p.exp(scale - 0.5 * (df + 1) * p.log1p(t * t / df))
