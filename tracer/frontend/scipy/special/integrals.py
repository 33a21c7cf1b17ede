"""Exponential, trigonometric and elliptic integrals, Lambert's W, and hypergeometric functions."""

from __future__ import annotations

import math
from typing import Any

from scipy import special

from tracer import ops
from tracer.frontend.kernels import Kernel
from tracer.frontend.registry import Function, Operand, Returns, implements
from tracer.frontend.scipy.special import tables
from tracer.frontend.scipy.special.tables import as_complex, as_float, as_integer, real_only
from tracer.ir import Op, Value
from tracer.ops import transcendental as host


def _with_one_dtype(op: Op) -> Kernel:
    return lambda *operands: op(*(ops.cast(x, operands[-1].dtype) for x in operands))


def _carlson(factor: float, *halves: int) -> Kernel:
    return lambda *shifts: factor * host.carlson(*shifts, halves=halves)


def _degenerate(x: Value, y: Value) -> Value:
    """For a negative `y` it is a principal value, which has a regular form."""
    is_principal = y < 0
    x, y, given = ops.select(is_principal, x - y, x), ops.absolute(y), x
    scale = ops.sqrt(ops.select(is_principal, given / x, 1))
    return 0.5 * scale * host.carlson(x, y, y, halves=(1, 1, 1))


def _symmetric_second_kind(*shifts: Value) -> Value:
    """It is homogeneous, so Euler's theorem gives it from its own slopes."""
    x, y, z = shifts
    weights = x * (y + z), y * (z + x), z * (x + y)
    integrals = (host.carlson(*shifts, halves=h) for h in ((3, 1, 1), (1, 3, 1), (1, 1, 3)))
    first, second, third = map(ops.strong_multiply, weights, integrals)
    return 0.25 * (first + second + third)


def _arithmetic_geometric_mean(a: Value, b: Value) -> Value:
    ratio = b / a
    integral = host.carlson(ops.zeros_like(a), ops.full_like(a, 1), ratio * ratio, halves=(1, 1, 1))
    return math.pi * a / integral


def _jacobi_elliptic(u: Value, m: Value) -> tuple[Value, ...]:
    amplitude = host.amplitude(u, m)
    sine, cosine = ops.sin(amplitude), ops.cos(amplitude)
    return sine, cosine, ops.sqrt(cosine * cosine + (1 - m) * sine * sine), amplitude


_SYMMETRIC: dict[str, Function] = {
    "elliprc": _degenerate,
    "elliprd": _carlson(1.5, 1, 1, 3),
    "elliprf": _carlson(0.5, 1, 1, 1),
    "elliprg": _symmetric_second_kind,
    "elliprj": _carlson(1.5, 1, 1, 1, 2),
}

tables.as_host_ops("exp1 expi expn spence wrightomega hyperu")
tables.as_host_ops("ellipk ellipkm1 ellipe ellipkinc ellipeinc")
tables.with_host_ops(
    {
        "sici": lambda z: (host.si(z), host.ci(z)),
        "shichi": lambda z: (host.shi(z), host.chi(z)),
        "fresnel": lambda z: (host.fresnel_s(z), host.fresnel_c(z)),
        "hyp0f1": _with_one_dtype(host.hyp0f1),
        "hyp1f1": _with_one_dtype(host.hyp1f1),
        "hyp2f1": _with_one_dtype(host.hyp2f1),
    }
)
tables.differentiated_as({name: real_only(name, formula) for name, formula in _SYMMETRIC.items()})
tables.differentiated_as({"agm": _arithmetic_geometric_mean, "ellipj": _jacobi_elliptic})


@implements(special.lambertw, returns=Returns.EXACT, on_host=True)
def lambertw(z: Operand, k: Operand = 0, tol: Operand = 1e-8) -> Any:
    def kernel(z: Value, k: Value, tol: Value) -> Value:
        return host.lambertw(as_complex(z), as_integer(k), as_float(tol))

    return tables.as_scipy_would(special.lambertw, kernel, z, k, tol)
