"""Bessel functions and their kin, by recurrences in the order, which do not divide by zero at 0."""

from __future__ import annotations

import functools

from autodiff.engine.rules.special.slopes import Slope, next_partial, refusal, slopes
from tracer import ops
from tracer.ir import Op, Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.bessel import spherical_slope
from tracer.ops.idioms.special import ROOT_PI, reciprocal_gamma, truncated
from tracer.ops.transcendental.quadrature import Orders

_ORDINARY, _GROWING, _DECAYING = (0.5, -0.5), (0.5, 0.5), (-0.5, -0.5)
"""The weights of the orders below and above."""


def _ladder(op: Op, weights: tuple[float, float], growth: complex = 0) -> Slope:
    """The slope of a Bessel function that is scaled by `exp(growth * z)`."""

    def slope(y: Value, v: Value, *others: Value, **attrs: Orders) -> Value:
        below, above = (op(v + step, *others, **attrs) for step in (-1, 1))
        total = weights[0] * below + weights[1] * above
        return total + growth * y if growth else total

    return slope


def _of_whole_order(slope: Slope) -> Slope:
    return lambda y, n, x: slope(y, truncated(n), x)


def _in_order(op: Op, partial: Op, log_scale: Slope | None = None) -> Slope:
    def slope(y: Value, v: Value, x: Value, *scale: Value) -> Value:
        if x.kind == "c":
            raise refusal("order, with a complex argument,", op)
        scaled = partial(v, x, orders=(1,))
        return ops.strong_multiply(scaled, ops.exp(log_scale(x, *scale))) if log_scale else scaled

    return slope


def _in_scale(y: Value, *operands: Value) -> Value:
    return -y


def _order_two(op: Op, x: Value) -> Value:
    return op(ops.full_like(x, 2), x)


def _struve_slope(op: Op, sign: int, y: Value, v: Value, x: Value) -> Value:
    source = (0.5 * x) ** v * reciprocal_gamma(v + 1.5) / ROOT_PI
    return 0.5 * (op(v - 1, x) + sign * op(v + 1, x) + source)


for _op in (host.jv, host.yv, host.hankel1, host.hankel2):
    slopes(_op, "order", _ladder(_op, _ORDINARY))
for _op in (host.jve, host.yve):
    slopes(_op, "order", _ladder(_op, _ORDINARY), _in_scale)
slopes(host.hankel1e, "order", _ladder(host.hankel1e, _ORDINARY, -1j))
slopes(host.hankel2e, "order", _ladder(host.hankel2e, _ORDINARY, 1j))

_I, _K = host.ive_partial, host.kve_partial
slopes(host.iv, _in_order(host.iv, _I, lambda x: x), _ladder(host.iv, _GROWING))
slopes(host.ive, _in_order(host.ive, _I, ops.subtract), _ladder(host.ive, _GROWING), _in_scale)
slopes(host.kv, _in_order(host.kv, _K, ops.negate), _ladder(host.kv, _DECAYING))
slopes(host.kve, _in_order(host.kve, _K), _ladder(host.kve, _DECAYING, 1))
slopes(_I, next_partial(_I, 0), _ladder(_I, _GROWING, -1))
slopes(_K, next_partial(_K, 0), _ladder(_K, _DECAYING, 1))

slopes(host.yn, None, _of_whole_order(_ladder(host.yv, _ORDINARY)))
slopes(host.kn, None, _of_whole_order(_ladder(host.kv, _DECAYING)))
slopes(host.j0, lambda y, x: -host.j1(x))
slopes(host.j1, lambda y, x: 0.5 * (host.j0(x) - _order_two(host.jv, x)))
slopes(host.y0, lambda y, x: -host.y1(x))
slopes(host.y1, lambda y, x: 0.5 * (host.y0(x) - _order_two(host.yv, x)))
slopes(host.k0, lambda y, x: -host.k1(x))
slopes(host.k1, lambda y, x: -host.k0(x) - y / x)
slopes(host.k0e, lambda y, x: y - host.k1e(x))
slopes(host.k1e, lambda y, x: y - host.k0e(x) - y / x)

for _op in (host.spherical_jn, host.spherical_yn, host.spherical_in, host.spherical_kn):
    slopes(_op, None, lambda y, n, z, op=_op: spherical_slope(op, n, z))

slopes(host.struve, "order", functools.partial(_struve_slope, host.struve, -1))
slopes(host.modstruve, "order", functools.partial(_struve_slope, host.modstruve, 1))

slopes(host.ai, lambda y, z: host.aip(z))
slopes(host.aip, lambda y, z: z * host.ai(z))
slopes(host.bi, lambda y, z: host.bip(z))
slopes(host.bip, lambda y, z: z * host.bi(z))
slopes(host.aie, lambda y, z, scale: host.aipe(z, scale), _in_scale)
slopes(host.aipe, lambda y, z, scale: z * host.aie(z, scale), _in_scale)
slopes(host.bie, lambda y, z, scale: host.bipe(z, scale), _in_scale)
slopes(host.bipe, lambda y, z, scale: z * host.bie(z, scale), _in_scale)
