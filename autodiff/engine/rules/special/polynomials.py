"""Orthogonal polynomials. The slope of each is another, of one degree less."""

from __future__ import annotations

from autodiff.engine.rules.special.slopes import slopes
from tracer import ops
from tracer.base.dtypes import float64
from tracer.ir import Op, Value
from tracer.ops import transcendental as host


def _lowered(factor: Value | float, op: Op, n: Value, *others: Value | float) -> Value:
    """`factor * op(n - 1, *others)`, and 0 for a constant."""
    *parameters, x = others
    assert isinstance(x, Value)
    shaped = (p if isinstance(p, Value) else ops.full(x.shape, p, float64) for p in parameters)
    is_constant = ops.equal(n, 0)
    lower = op(ops.select(is_constant, n, n - 1), *shaped, x)
    scale = ops.cast(factor, x.dtype) if isinstance(factor, Value) else factor
    return ops.select(is_constant, 0, scale * lower)


def _legendre(y: Value, n: Value, x: Value) -> Value:
    return _lowered(1, host.eval_gegenbauer, ops.maximum(n, -1 - n), 1.5, x)


def _first_chebyshev(y: Value, n: Value, x: Value) -> Value:
    return _lowered(ops.absolute(n), host.eval_chebyu, ops.absolute(n), x)


def _second_chebyshev(y: Value, n: Value, x: Value) -> Value:
    sign = ops.sign(ops.cast(n + 1, float64))
    return _lowered(2 * sign, host.eval_gegenbauer, ops.maximum(n, -2 - n), 2, x)


def _gegenbauer(y: Value, n: Value, a: Value, x: Value) -> Value:
    return _lowered(2 * a, host.eval_gegenbauer, n, a + 1, x)


def _jacobi(y: Value, n: Value, a: Value, b: Value, x: Value) -> Value:
    return _lowered(0.5 * (ops.cast(n, float64) + a + b + 1), host.eval_jacobi, n, a + 1, b + 1, x)


def _spherical_legendre(y: Value, n: Value, m: Value, theta: Value) -> Value:
    """By the ladder operators, which hold at the poles too. SciPy takes the sine as positive."""

    def neighbour(step: int) -> Value:
        weight = ops.cast(ops.maximum((n - step * m) * (n + step * m + 1), 0), float64)
        return ops.sqrt(weight) * host.sph_legendre_p(n, m + step, theta)

    return ops.select(ops.sin(theta) < 0, -0.5, ops.full_like(y, 0.5)) * (
        neighbour(1) - neighbour(-1)
    )


_LAGUERRE, _HE = host.eval_genlaguerre, host.eval_hermitenorm
slopes(host.eval_legendre, "degree", _legendre)
slopes(host.eval_chebyt, "degree", _first_chebyshev)
slopes(host.eval_chebyu, "degree", _second_chebyshev)
slopes(host.eval_gegenbauer, "degree", "parameter", _gegenbauer)
slopes(host.eval_jacobi, "degree", "first parameter", "second parameter", _jacobi)
slopes(host.eval_laguerre, "degree", lambda y, n, x: _lowered(-1, _LAGUERRE, n, 1, x))
slopes(_LAGUERRE, "degree", "parameter", lambda y, n, a, x: _lowered(-1, _LAGUERRE, n, a + 1, x))
slopes(host.eval_hermite, None, lambda y, n, x: _lowered(2 * n, host.eval_hermite, n, x))
slopes(_HE, None, lambda y, n, x: _lowered(n, _HE, n, x))
slopes(host.sph_legendre_p, None, None, _spherical_legendre)
