"""Bessel functions, and those of Airy, Kelvin and Struve."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.frontend.kernels import Kernel
from tracer.frontend.registry import Array, Operand, Returns, implements, implements_exactly
from tracer.frontend.scipy.special import tables
from tracer.frontend.scipy.special.tables import as_complex, as_float, as_integer, as_scipy_would
from tracer.ir import Op, Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.bessel import spherical_slope
from tracer.ops.idioms.special import power_series


def _modified(order: int, scaled: Op) -> Kernel:
    """I0 or I1. Near 0, the slopes of the scaled function and of its scale would cancel."""
    coefficients = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(10)]

    def kernel(x: Value) -> Value:
        is_small = ops.absolute(x) < 1
        half = 0.5 * ops.select(is_small, x, 0)
        near = power_series(half * half, coefficients)
        far = ops.exp(ops.absolute(x)) * scaled(x)
        return ops.select(is_small, near * half if order else near, far)

    return kernel


def _scaled_by(op: Op, part: Kernel) -> Kernel:
    """`op`, whose scale is `exp(-abs(part(z)))`."""
    return lambda v, z: op(v, z, ops.cast(ops.absolute(part(z)), z.dtype))


def _imaginary_part(z: Value) -> Value:
    return ops.imag(z) if z.kind == "c" else ops.zeros_like(z)


def _kelvin(op: Op, angle: float, part: Op, *, is_slope: bool = False) -> Kernel:
    """A part of a Bessel function of order 0 along a ray. Its slope is minus that of order 1."""
    ray = cmath.exp(1j * angle)

    def formula(x: Value) -> Value:
        y = op(ops.full_like(x, is_slope), ray * as_complex(x))
        return part(-ray * y if is_slope else y)

    return formula


def _airy(z: Value) -> tuple[Value, ...]:
    return host.ai(z), host.aip(z), host.bi(z), host.bip(z)


def _scaled_airy(z: Value) -> tuple[Value, ...]:
    """Ai is scaled by `exp(zeta)` and Bi by `exp(-abs(zeta.real))`."""
    is_flat = ops.equal(z, 0) if z.kind == "c" else z <= 0
    zeta = ops.select(is_flat, 0, 2 / 3 * z * ops.sqrt(ops.select(is_flat, 1, z)))
    decay = ops.cast(ops.absolute(ops.real_part(zeta)), z.dtype)
    return host.aie(z, -zeta), host.aipe(z, -zeta), host.bie(z, decay), host.bipe(z, decay)


_I0 = _modified(0, ops.bessel_i0e)

tables.in_own_precision({"i0e": ops.bessel_i0e, "i1e": ops.bessel_i1e})
tables.in_plain_ops({"i0": _I0, "i1": _modified(1, ops.bessel_i1e)})
tables.as_host_ops("jv yv iv kv kve yn kn j0 j1 y0 y1 k0 k1 k0e k1e")
tables.as_host_ops("hankel1 hankel2 hankel1e hankel2e struve modstruve")
tables.with_host_ops(
    {
        "jve": _scaled_by(host.jve, _imaginary_part),
        "yve": _scaled_by(host.yve, _imaginary_part),
        "ive": _scaled_by(host.ive, ops.real_part),
        "airy": _airy,
        "airye": _scaled_airy,
    }
)
tables.differentiated_as(
    {
        name + ending + "p" * is_slope: _kelvin(op, angle, part, is_slope=is_slope)
        for name, op, angle in (("be", host.jv, 0.75 * math.pi), ("ke", host.kv, 0.25 * math.pi))
        for ending, part in (("r", ops.real), ("i", ops.imag))
        for is_slope in (False, True)
    }
)


@implements_exactly(np.i0)
def i0(x: Operand) -> Any:
    return as_scipy_would(np.i0, lambda x: _I0(as_float(x)), x)


@implements(np.kaiser)
def kaiser(M: int, beta: Array) -> Array:
    places = np.linspace(-1, 1, M) if M > 1 else np.zeros(max(M, 0))
    beta = beta.astype(float)
    return np.i0(beta * np.sqrt(1 - places * places)) / np.i0(beta)


def _implement_spherical(name: str) -> None:
    function, op = getattr(special, name), getattr(host, name)
    slope = tables.valued_by_scipy(name, lambda n, z: spherical_slope(op, n, z), derivative=True)

    @implements(function, returns=Returns.EXACT, on_host=True)
    def spherical(n: Operand, z: Operand, derivative: bool = False) -> Any:
        kernel = slope if derivative else op
        return as_scipy_would(function, lambda n, z: kernel(as_integer(n), as_float(z)), n, z)


for _kind in "jyik":
    _implement_spherical(f"spherical_{_kind}n")
