"""Hypergeometric functions. A slope in a parameter is a series, which may be out of reach."""

from __future__ import annotations

import functools

from autodiff.engine.rules.registry import Differential, Partial, partials
from autodiff.engine.rules.special.slopes import Slope, next_partial, raised, slopes
from tracer import ops
from tracer.base.errors import DifferentiationError
from tracer.ir import Op, Value, current
from tracer.ops import transcendental as host


def _series(place: int, *operands: Value) -> Value:
    return host.hypergeometric_partial(*operands, orders=raised((0,) * len(operands), place))


def _of_confluent(place: int, y: Value, a: Value, b: Value, z: Value) -> Value:
    """On the left the series alternates, and Kummer's transformation turns that over."""
    is_left = ops.real_part(z) < 0
    moved = ops.select(is_left, b - a, a), b, ops.select(is_left, -z, z)
    in_a = _series(0, *moved)
    direct, mirrored = (in_a, -in_a) if place == 0 else (in_b := _series(1, *moved), in_a + in_b)
    return ops.select(is_left, ops.exp(ops.select(is_left, z, 0)) * mirrored, direct)


def _of_gauss(place: int, y: Value, a: Value, b: Value, c: Value, z: Value) -> Value:
    """Pfaff's transformation brings the left half plane into the unit disc."""
    is_left = ops.real_part(z) < 0
    left = ops.select(is_left, z, 0)
    moved = a, ops.select(is_left, c - b, b), c, ops.select(is_left, left / (left - 1), z)
    logarithm, direct = ops.log1p(-left), _series(place, *moved)
    if place == 0:
        return ops.exp(-a * logarithm) * direct - logarithm * y
    mirrored = -direct if place == 1 else direct + _series(1, *moved)
    return ops.select(is_left, ops.exp(-a * logarithm) * mirrored, direct)


def _in_argument(op: Op) -> Partial:
    def partial(d: Differential, y: Value, *operands: Value) -> Differential:
        *parameters, z = operands
        factor = functools.reduce(ops.multiply, parameters[:-1], 1 / parameters[-1])
        return d * ops.strong_multiply(factor, op(*(p + 1 for p in parameters), z))

    return partial


def _checked(slope: Slope) -> Partial:
    def partial(d: Differential, y: Value, *operands: Value, **attrs: object) -> Differential:
        found = slope(y, *operands, **attrs)
        failed = ops.is_nan(found) & ops.is_finite(ops.magnitude(y)) & ops.not_equal(d.value, 0)
        cause = "the series for this derivative of a hypergeometric function fails at this point."
        failure = ops.Failure(DifferentiationError, cause, current().origin.source)
        ops.check.emit(ops.any_true(failed), ops.integer(0), failure=failure)
        return d * found

    return partial


partials(host.hyp0f1, _checked(lambda y, b, z: _series(0, b, z)), _in_argument(host.hyp0f1))
for _op, _slope, _count in ((host.hyp1f1, _of_confluent, 2), (host.hyp2f1, _of_gauss, 3)):
    _in_parameters = (_checked(functools.partial(_slope, place)) for place in range(_count))
    partials(_op, *_in_parameters, _in_argument(_op))
partials(
    host.hypergeometric_partial,
    *(_checked(next_partial(host.hypergeometric_partial, place)) for place in range(4)),
)
slopes(
    host.hyperu,
    "first parameter",
    "second parameter",
    lambda y, a, b, x: -ops.strong_multiply(a, host.hyperu(a + 1, b + 1, x)),
)
