"""Orthogonal polynomials, associated Legendre functions and spherical harmonics."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.frontend.kernels import Kernel
from tracer.frontend.registry import Array, Operand, Returns, implements
from tracer.frontend.scipy.special import tables
from tracer.frontend.scipy.special.tables import (
    as_complex,
    as_float,
    as_scipy_would,
    real_only,
    valued_by_scipy,
)
from tracer.ir import Op, Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.special import is_whole, parity, truncated


def _shifted(op: Op) -> Kernel:
    return lambda n, x: op(n, 2 * x - 1)


def _shifted_jacobi(n: Value, p: Value, q: Value, x: Value) -> Value:
    degree, call = as_float(n), host.Call("binom")
    scale = host.value(2 * degree + p - 1, degree, call=call, dtype=p.dtype)
    return host.eval_jacobi(n, p - q, q - 1, 2 * x - 1) / ops.cast(scale, x.dtype)


def _ferrers(m: Value, v: Value, x: Value, *, is_normalised: bool = False) -> Value:
    """The associated Legendre function, as a power of the sine times a Gegenbauer function."""
    m, v = truncated(m), ops.maximum(as_float(v), -1 - as_float(v))
    order = ops.absolute(m)
    vanishes = is_whole(v) & (order > v)
    degree = ops.select(vanishes, 0, v - order)
    log_ratio = ops.lgamma(degree + 1) - ops.lgamma(degree + 2 * order + 1)
    log_scale = ops.lgamma(2 * order + 1) - ops.lgamma(order + 1) - order * np.log(2)
    if is_normalised:
        log_scale += 0.5 * (log_ratio + ops.log(v + 0.5))
    else:
        log_scale += ops.select(m < 0, log_ratio, 0)
    is_turned = (m < 0) & (degree < -1) & (parity(ops.floor(degree)) > 0)  # gamma's own sign
    scale = ops.select(m < 0, 1, parity(order)) * ops.exp(log_scale)
    scale = ops.select(vanishes, 0, ops.select(is_turned, -scale, scale))
    return (
        scale * ((1 - x) * (1 + x)) ** (0.5 * order) * host.eval_gegenbauer(degree, order + 0.5, x)
    )


tables.as_host_ops("eval_legendre eval_chebyt eval_chebyu eval_gegenbauer eval_jacobi")
tables.as_host_ops("eval_laguerre eval_genlaguerre eval_hermite eval_hermitenorm")
tables.with_host_ops(
    {
        "eval_chebyc": lambda n, x: 2 * host.eval_chebyt(n, 0.5 * x),
        "eval_chebys": lambda n, x: host.eval_chebyu(n, 0.5 * x),
        "eval_sh_chebyt": _shifted(host.eval_chebyt),
        "eval_sh_chebyu": _shifted(host.eval_chebyu),
        "eval_sh_legendre": _shifted(host.eval_legendre),
        "eval_sh_jacobi": _shifted_jacobi,
    }
)
tables.differentiated_as({"lpmv": _ferrers})


def _harmonic(n: Value, m: Value, theta: Value, phi: Value) -> Value:
    phase = ops.exp(1j * as_complex(as_float(m) * as_float(phi)))
    return as_complex(host.sph_legendre_p(n, m, as_float(theta))) * phase


def _orders(largest: int, ndim: int) -> Any:
    """As SciPy lays them out, so that a negative one indexes from the end."""
    return np.r_[: largest + 1, -largest:0].reshape(-1, *(1,) * ndim)


def _degrees(largest: int, ndim: int) -> Any:
    return np.arange(largest + 1).reshape(-1, *(1,) * ndim)


@implements(special.sph_harm_y, returns=Returns.EXACT, on_host=True)
def sph_harm_y(n: Operand, m: Operand, theta: Operand, phi: Operand) -> Any:
    return as_scipy_would(special.sph_harm_y, _harmonic, n, m, theta, phi)


@implements(special.sph_harm_y_all, on_host=True)
def sph_harm_y_all(n: int, m: int, theta: Array, phi: Array) -> Any:
    ndim = max(theta.ndim, phi.ndim)
    like = special.sph_harm_y_all(n, m, np.ones(1, theta.dtype), np.ones(1, phi.dtype))
    return sph_harm_y(_degrees(n, ndim + 1), _orders(m, ndim), theta, phi).astype(like.dtype)


@implements(special.sph_legendre_p, returns=Returns.EXACT, on_host=True)
def sph_legendre_p(n: Operand, m: Operand, theta: Operand) -> Any:
    def kernel(n: Value, m: Value, theta: Value) -> Value:
        return host.sph_legendre_p(n, m, as_float(theta))

    return as_scipy_would(special.sph_legendre_p, kernel, n, m, theta)


@implements(special.assoc_legendre_p, returns=Returns.EXACT, on_host=True)
def assoc_legendre_p(n: Operand, m: Operand, z: Operand, *, norm: bool = False) -> Any:
    def formula(n: Value, m: Value, z: Value) -> Value:
        return _ferrers(m, n, as_float(z), is_normalised=norm)

    kernel = real_only("assoc_legendre_p", valued_by_scipy("assoc_legendre_p", formula, norm=norm))
    return as_scipy_would(special.assoc_legendre_p, kernel, n, m, z)


@implements(special.legendre_p, on_host=True)
def legendre_p(n: Operand, z: Operand, *, diff_n: int = 0) -> Any:
    def derivative(k: int) -> Kernel:
        def kernel(n: Value, z: Value) -> Value:
            n, z = ops.maximum(n, -1 - n), as_float(z)
            if not k:
                return host.eval_legendre(n, z)
            return (2 * k - 1) * host.eval_gegenbauer(n - k, ops.full_like(as_float(n), k + 0.5), z)

        return real_only("legendre_p", kernel)

    special.legendre_p(0, 0.0, diff_n=diff_n)  # which refuses more than 2
    kernels = map(derivative, range(diff_n + 1))
    return np.concatenate([as_scipy_would(special.legendre_p, kernel, n, z) for kernel in kernels])


@implements(special.legendre_p_all, on_host=True)
def legendre_p_all(n: int, z: Array, *, diff_n: int = 0) -> Any:
    like = special.legendre_p_all(n, np.ones(1, z.dtype))
    return legendre_p(_degrees(n, z.ndim), z, diff_n=diff_n).astype(like.dtype)
