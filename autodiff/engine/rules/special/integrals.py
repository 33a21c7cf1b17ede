"""Functions whose slope is elementary or of their own family: error, gamma, zeta and integrals."""

from __future__ import annotations

import math

from autodiff.engine.rules.special.slopes import next_partial, slopes
from tracer import ops
from tracer.base.dtypes import complex128, float64, int64
from tracer.ir import Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.special import ROOT_PI, log1p_ratio, sine_ratio, truncated
from tracer.ops.transcendental.quadrature import Orders


def _wofz_slope(z: Value) -> Value:
    return host.wofz_partial(z, orders=(1,))


def _dawson_slope(y: Value, x: Value) -> Value:
    if x.kind == "f":
        return 0.5 * ROOT_PI * ops.imag(_wofz_slope(ops.cast(x, complex128)))
    return -0.25j * ROOT_PI * (_wofz_slope(x) + _wofz_slope(-x))


def _digamma_slope(y: Value, z: Value) -> Value:
    return host.zeta(ops.full(z.shape, 2, float64), z)


def _zeta_partial_in_q(y: Value, s: Value, q: Value, orders: Orders) -> Value:
    (n,) = orders
    lower = host.zeta_partial(s + 1, q, orders=(n - 1,)) if n > 1 else host.zeta(s + 1, q)
    return -s * host.zeta_partial(s + 1, q, orders=orders) - n * lower


def _expn_slope(y: Value, n: Value, x: Value) -> Value:
    is_last = n < 1
    lower = host.expn(ops.cast(ops.maximum(truncated(n) - 1, 0), int64), x)
    return -ops.select(is_last, y * (1 + 1 / ops.select(is_last, x, 1)), lower)


def _spence_slope(y: Value, z: Value) -> Value:
    is_near = ops.magnitude(z - 1) < 0.5
    far = ops.select(is_near, 2, z)
    return -ops.select(
        is_near, log1p_ratio(ops.select(is_near, z - 1, 0)), ops.log(far) / (far - 1)
    )


slopes(host.erf, lambda y, z: 2 / ROOT_PI * ops.exp(-z * z))
slopes(host.erfc, lambda y, z: -2 / ROOT_PI * ops.exp(-z * z))
slopes(host.erfi, lambda y, z: 2 / ROOT_PI * ops.exp(z * z))
slopes(host.erfcx, lambda y, z: 1j * _wofz_slope(1j * z))
slopes(host.dawsn, _dawson_slope)
slopes(host.wofz, lambda y, z: _wofz_slope(z))
slopes(host.wofz_partial, next_partial(host.wofz_partial, 0))

slopes(host.gamma, lambda y, z: y * host.digamma(z))
slopes(host.loggamma, lambda y, z: host.digamma(z))
slopes(host.digamma, _digamma_slope)
slopes(
    host.zeta,
    lambda y, s, q: host.zeta_partial(s, q, orders=(1,)),
    lambda y, s, q: -ops.cast(s, q.dtype) * host.zeta(s + 1, q),
)
slopes(host.zeta_partial, next_partial(host.zeta_partial, 0), _zeta_partial_in_q)

slopes(host.exp1, lambda y, z: -ops.exp(-z) / z)
slopes(host.expi, lambda y, z: ops.exp(z) / z)
slopes(host.expn, None, _expn_slope)
slopes(host.si, lambda y, z: sine_ratio(z))
slopes(host.ci, lambda y, z: ops.cos(z) / z)
slopes(host.shi, lambda y, z: sine_ratio(z, is_hyperbolic=True))
slopes(host.chi, lambda y, z: ops.cosh(z) / z)
slopes(host.fresnel_s, lambda y, z: ops.sin(0.5 * math.pi * z * z))
slopes(host.fresnel_c, lambda y, z: ops.cos(0.5 * math.pi * z * z))
slopes(host.spence, _spence_slope)
slopes(host.lambertw, lambda y, z, branch, tolerance: ops.exp(-y) / (1 + y), None, None)
slopes(host.wrightomega, lambda y, z: y / (1 + y))
