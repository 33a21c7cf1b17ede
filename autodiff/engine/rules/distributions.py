"""Distribution functions and their inverses, in the argument and in each parameter."""

from __future__ import annotations

import functools
import math

from autodiff.engine.rules.registry import INACTIVE
from autodiff.engine.rules.slopes import Slope, next_partial, slopes
from tracer import ops
from tracer.ir import Op, Value
from tracer.ops import strong_divide, strong_multiply
from tracer.ops import transcendental as host
from tracer.ops.idioms import special
from tracer.ops.idioms.special import ROOT_HALF, ROOT_TWO_PI
from tracer.ops.transcendental.quadrature import Orders, over_exponential

INACTIVE.add(host.special_value)


def _distribution(cdf: Op, quantile: Op, *of_cdf: Slope, sign: int = 1) -> None:
    """`of_cdf` are `sign` times its slopes, and the implicit function theorem gives the inverse's."""
    density = of_cdf[-1]

    def forwards(slope: Slope, y: Value, *operands: Value) -> Value:
        return sign * slope(*operands)

    def in_parameter(slope: Slope, x: Value, *operands: Value) -> Value:
        return -strong_divide(slope(*operands[:-1], x), density(*operands[:-1], x))

    slopes(cdf, *(functools.partial(forwards, slope) for slope in of_cdf))
    slopes(
        quantile,
        *(functools.partial(in_parameter, slope) for slope in of_cdf[:-1]),
        lambda x, *operands: sign / density(*operands[:-1], x),
    )


def _polygamma(n: int, x: Value) -> Value:
    return ops.polygamma(n, x) if n else ops.digamma(x)


def _gamma_density_partial(y: Value, a: Value, x: Value, orders: Orders) -> Value:
    def of_exponent(orders: Orders) -> Value:
        return ops.log(x) - ops.digamma(a) if orders == (1,) else -_polygamma(orders[0] - 1, a)

    return strong_multiply(special.gamma_density(a, x), over_exponential(orders, of_exponent))


def _beta_density_partial(
    _: Value, a: Value, b: Value, x: Value, y: Value, orders: Orders
) -> Value:
    def of_exponent(orders: Orders) -> Value:
        n = sum(orders) - 1
        if all(orders):
            return _polygamma(n, a + b)
        own, distance = (a, x) if orders[0] else (b, y)
        step = _polygamma(n, a + b) - _polygamma(n, own)
        return step if n else step + ops.log(distance)

    return strong_multiply(special.beta_density(a, b, x, y), over_exponential(orders, of_exponent))


def _student_in_freedom(df: Value, t: Value) -> Value:
    """A tail is half of an incomplete beta function. That has a cusp at 0, where `t` is linear."""
    is_central, is_flat = ops.absolute(t) < 1e-8, ops.is_inf(t * t) | ops.is_inf(df)
    df, far = ops.select(is_flat, 1, df), ops.select(is_central | is_flat, 1, t)
    odds = far * far / df
    x, y = 1 / (1 + odds), odds / (1 + odds)
    in_a = host.betainc_partial(0.5 * df, ops.full_like(df, 0.5), x, y, orders=(1, 0))
    central = t * (ops.digamma(0.5 * df + 0.5) - ops.digamma(0.5 * df) - 1 / df)
    density = 0.5 * special.student_density(df, t)
    outer = -0.25 * ops.sign(t) * in_a - density * far / df
    return ops.select(is_flat, 0, ops.select(is_central, density * central, outer))


def _owens_t_in_h(y: Value, h: Value, a: Value) -> Value:
    return ops.exp(-0.5 * h * h) * ops.erf(strong_multiply(a, h) * ROOT_HALF) * (-0.5 / ROOT_TWO_PI)


def _owens_t_in_a(y: Value, h: Value, a: Value) -> Value:
    return ops.exp(-0.5 * strong_multiply(h * h, 1 + a * a)) / (2 * math.pi * (1 + a * a))


_OF_GAMMA = (lambda a, x: host.gammainc_partial(a, x, orders=(1,)), special.gamma_density)
_distribution(host.gammainc, host.gammaincinv, *_OF_GAMMA)
_distribution(host.gammaincc, host.gammainccinv, *_OF_GAMMA, sign=-1)
slopes(host.gammainc_partial, next_partial(host.gammainc_partial, 0), _gamma_density_partial)

_OF_BETA = (
    lambda a, b, x: host.betainc_partial(a, b, x, 1 - x, orders=(1, 0)),
    lambda a, b, x: host.betainc_partial(a, b, x, 1 - x, orders=(0, 1)),
    lambda a, b, x: special.beta_density(a, b, x, 1 - x),
)
_distribution(host.betainc, host.betaincinv, *_OF_BETA)
_distribution(host.betaincc, host.betainccinv, *_OF_BETA, sign=-1)
slopes(
    host.betainc_partial,
    *(next_partial(host.betainc_partial, place) for place in (0, 1)),
    _beta_density_partial,
    None,
)

_distribution(host.stdtr, host.stdtrit, _student_in_freedom, special.student_density)
slopes(host.owens_t, _owens_t_in_h, _owens_t_in_a)

slopes(ops.ndtri, lambda y, p: ROOT_TWO_PI * ops.exp(0.5 * y * y))
slopes(ops.ndtri_exp, lambda y, x: 0.5 * ROOT_TWO_PI * special.erfcx(-ROOT_HALF * y))
