"""Partial derivatives of the elementwise ops. `d` is the differential and `y` the result.

Where the textbook form cancels or overflows, the form here does not.
"""

from __future__ import annotations

import math

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import (
    INACTIVE,
    Differential,
    linear,
    missing_rule,
    partials,
    transposes_to,
)
from tracer import ops
from tracer.ir import Value, current
from tracer.ops import strong_divide, strong_multiply

INACTIVE.update({ops.floor, ops.ceil, ops.round_even, ops.round_away, ops.sign})
INACTIVE.update({ops.bitcast, ops.stop_gradient})

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _share(d: Differential, winner: Value, loser: Value) -> Differential:
    """All of `d` where `winner` is the larger, and half of it at a tie."""
    at_a_tie = (d * 0.5).where(ops.equal(winner, loser))
    return Differential(ops.select(winner > loser, d.value, at_a_tie.value))


def _weight(a: Value, b: Value) -> Value:
    """exp(a) / (exp(a) + exp(b)), also where both are the same infinity."""
    return ops.logistic(ops.select(ops.is_inf(a) & ops.equal(a, b), 0, a - b))


def _root_of_one_plus_square(x: Value) -> Value:
    return ops.hypot(1, x) if x.kind == "f" else ops.sqrt(1 + x * x)


def _over_one_plus_square(d: Differential, x: Value) -> Differential:
    return d / ops.hypot(1, x) / ops.hypot(1, x) if x.kind == "f" else d / (1 + x * x)


def _over_squared_radius(d: Differential, side: Value, a: Value, b: Value) -> Differential:
    return d * strong_divide(side, ops.hypot(a, b)) / ops.hypot(a, b)


def _trigamma(x: Value) -> Value:
    """The trigamma function, by the reflection formula below zero, where XLA's series fails."""
    right = ops.polygamma(1, ops.select(x < 0, 1 - x, x))
    sine = ops.sin(math.pi * (x - ops.round_even(x)))
    return ops.select(x < 0, math.pi**2 / (sine * sine) - right, right)


def _slope_of_i1e(y: Value, x: Value) -> Value:
    over_x = ops.select(ops.equal(x, 0), 0.5, strong_divide(y, x))
    return ops.bessel_i0e(x) - ops.sign(x) * y - over_x


def _unknown_for_the_exponent(*_: object) -> Differential:
    raise missing_rule("the first operand of `chlo.zeta`", current().origin.source)


partials(ops.add, lambda d, y, a, b: d, lambda d, y, a, b: d)
partials(ops.subtract, lambda d, y, a, b: d, lambda d, y, a, b: -d)
partials(ops.negate, lambda d, y, x: -d)
for _product in (ops.multiply, ops.strong_multiply):
    partials(_product, lambda d, y, a, b: d * b, lambda d, y, a, b: d * a)
for _quotient in (ops.divide, ops.strong_divide):
    partials(_quotient, lambda d, y, a, b: d / b, lambda d, y, a, b: -(d / b) * y)
partials(ops.remainder, lambda d, y, a, b: d, lambda d, y, a, b: -d * ops.round_even((a - y) / b))
partials(
    ops.power,
    lambda d, y, a, b: d * strong_multiply(b, a ** (b - 1)),
    lambda d, y, a, b: d * strong_multiply(y, ops.log(a)),
)
partials(ops.maximum, lambda d, y, a, b: _share(d, a, b), lambda d, y, a, b: _share(d, b, a))
partials(ops.minimum, lambda d, y, a, b: _share(d, b, a), lambda d, y, a, b: _share(d, a, b))
partials(ops.absolute, lambda d, y, x: d * ops.sign(x))
partials(ops.next_after, lambda d, y, x, towards: d, None)
partials(ops.reduce_precision, lambda d, y, x, **bits: d)
partials(ops.select, None, lambda d, y, c, a, b: d.where(c), lambda d, y, c, a, b: d.where(~c))

partials(ops.sqrt, lambda d, y, x: d / (2 * y))
partials(ops.rsqrt, lambda d, y, x: d * (y / x) * -0.5)
partials(ops.cbrt, lambda d, y, x: d / (3 * y * y))
partials(
    ops.hypot,
    lambda d, y, a, b: d * strong_divide(a, y),
    lambda d, y, a, b: d * strong_divide(b, y),
)
partials(ops.exp, lambda d, y, x: d * y)
partials(ops.exp2, lambda d, y, x: d * y * math.log(2))
partials(ops.expm1, lambda d, y, x: d * ops.exp(x))
partials(ops.log, lambda d, y, x: d / x)
partials(ops.log2, lambda d, y, x: d / x / math.log(2))
partials(ops.log10, lambda d, y, x: d / x / math.log(10))
partials(ops.log1p, lambda d, y, x: d / (1 + x))
partials(ops.logaddexp, lambda d, y, a, b: d * _weight(a, b), lambda d, y, a, b: d * _weight(b, a))
partials(ops.logistic, lambda d, y, x: d * (y * ops.logistic(-x)))

partials(ops.sin, lambda d, y, x: d * ops.cos(x))
partials(ops.cos, lambda d, y, x: -d * ops.sin(x))
partials(ops.tan, lambda d, y, x: d * (1 + y * y))
partials(ops.asin, lambda d, y, x: d / (ops.sqrt(1 - x) * ops.sqrt(1 + x)))
partials(ops.acos, lambda d, y, x: -d / (ops.sqrt(1 - x) * ops.sqrt(1 + x)))
partials(ops.atan, lambda d, y, x: _over_one_plus_square(d, x))
partials(
    ops.atan2,
    lambda d, y, a, b: _over_squared_radius(d, b, a, b),
    lambda d, y, a, b: _over_squared_radius(-d, a, a, b),
)
partials(ops.sinh, lambda d, y, x: d * ops.cosh(x))
partials(ops.cosh, lambda d, y, x: d * ops.sinh(x))
partials(ops.tanh, lambda d, y, x: d * ops.sech_squared(x))
partials(ops.sech_squared, lambda d, y, x: d * (-2 * y * ops.tanh(x)))
partials(ops.asinh, lambda d, y, x: d / _root_of_one_plus_square(x))
partials(ops.acosh, lambda d, y, x: d / (ops.sqrt(x - 1) * ops.sqrt(x + 1)))
partials(ops.atanh, lambda d, y, x: d / ((1 - x) * (1 + x)))

partials(ops.erf, lambda d, y, x: d * ops.exp(-x * x) * _ERF_SLOPE)
partials(ops.erfc, lambda d, y, x: -d * ops.exp(-x * x) * _ERF_SLOPE)
partials(ops.erf_inv, lambda d, y, x: d * ops.exp(y * y) / _ERF_SLOPE)
partials(ops.lgamma, lambda d, y, x: d * ops.digamma(x))
partials(ops.digamma, lambda d, y, x: d * _trigamma(x))
partials(ops.polygamma, None, lambda d, y, n, x: d * ops.polygamma(n + 1, x))
partials(ops.zeta, _unknown_for_the_exponent, lambda d, y, x, q: -d * x * ops.zeta(x + 1, q))
partials(ops.bessel_i0e, lambda d, y, x: d * (ops.bessel_i1e(x) - ops.sign(x) * y))
partials(ops.bessel_i1e, lambda d, y, x: d * _slope_of_i1e(y, x))

transposes_to(ops.convert, lambda d, x, dtype: ops.convert(d, dtype=x.dtype))
transposes_to(ops.real, lambda d, z: ops.make_complex(d, 0))
transposes_to(ops.imag, lambda d, z: ops.make_complex(0, -d))


@linear(ops.make_complex)
def split_parts(adjoints: Adjoints, d: Value, real: Value, imaginary: Value) -> None:
    adjoints.add(real, ops.real(d))
    adjoints.add(imaginary, -ops.imag(d))
