"""The matrix equations of control theory."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy import linalg as la
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.linalg.arguments import implements_lapack, require_square, stacks
from tracer.frontend.scipy.operands import require_finite
from tracer.ir import Value
from tracer.recording.trace import raise_if

_SHORTEST_BILINEAR = 10


def _require_sides(x: Value, rows: Value, columns: Value) -> None:
    """`x` has as many rows and columns as these matrices have columns."""
    if x.shape[-2:] != (sides := (rows.shape[-1], columns.shape[-1])):
        raise ValueError(f"expected a matrix of the shape {sides}, not {x.shape[-2:]}")


@implements_lapack(scipy.linalg.solve_sylvester, on_host=True)
def solve_sylvester(a: Array, b: Array, q: Array) -> Value:
    require_finite(True, a, b)
    left, right, constant = stacks(a, b, q)
    require_square(left, right)
    _require_sides(constant, left, right)
    return ops.sylvester(left, right, constant)


@implements_lapack(scipy.linalg.solve_continuous_lyapunov, on_host=True)
def solve_continuous_lyapunov(a: Array, q: Array) -> Value:
    require_finite(True, a, q)
    left, constant = stacks(a, q)
    require_square(left)
    _require_sides(constant, left, left)
    return ops.lyapunov(left, constant)


@implements_lapack(scipy.linalg.solve_discrete_lyapunov, on_host=True)
def solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Value:
    require_finite(True, a, q)
    left, constant = stacks(a, q, least=dtypes.float64)
    require_square(left)
    _require_sides(constant, left, left)
    *batch, n, _ = left.shape
    method = ("direct" if n < _SHORTEST_BILINEAR else "bilinear") if method is None else method
    if method.lower() == "bilinear":
        la.fails_if_nan(x := ops.stein(left, constant), left, "Singular matrix")
        return x
    if method.lower() != "direct":
        raise ValueError(f"there is no method {method!r}")
    step: Array = fresh(left)
    pairs = step[..., :, None, :, None] * step.conj()[..., None, :, None, :]
    operator = ops.reshaped(as_value(pairs), (*batch, n * n, n * n))
    x = la.solved(
        ops.identity_like(operator) - operator, ops.reshaped(constant, (*batch, n * n, 1))
    )
    return ops.reshaped(x, left.shape)


def _hermitian(x: Value, name: str) -> Value:
    size, skew = (la.matrix_norm(fresh(y), ord=1) for y in (x, x - ops.dagger(x)))
    is_skew = skew > 100 * np.finfo(x.dtype).eps * size
    raise_if(as_value(is_skew), ValueError, f"the matrix `{name}` must be Hermitian")
    return ops.hermitian_part(x)


def _register_riccati(function: Function, *, discrete: bool) -> None:
    @implements_lapack(function, on_host=True)
    def solve(
        a: Array,
        b: Array,
        q: Array,
        r: Array,
        e: Array = None,
        s: Array = None,
        balanced: bool = True,
    ) -> Value:
        require_finite(True, a, b, q, r, e, s)
        s = as_array(np.zeros(b.shape[-2:])) if s is None else s
        a, b, q, r, s, *masses = stacks(a, b, q, r, s, *[e] * (e is not None), least=dtypes.float64)
        for x, rows, columns in [
            (b, a, b),
            (r, b, b),
            (s, a, b),
            *((x, a, a) for x in (a, q, *masses)),
        ]:
            _require_sides(x, rows, columns)
        for mass in masses:  # the equation is the usual one for `e^H x e`
            a, b = la.solved(mass, a), la.solved(mass, b)
        form = {"discrete": discrete, "balanced": bool(balanced)}
        x = ops.riccati(a, b, _hermitian(q, "q"), _hermitian(r, "r"), s, **form)
        raise_if(ops.is_nan(x), LinAlgError, "the Riccati equation has no stabilising solution")
        for inverse in map(ops.inverse, masses):
            x = ops.hermitian_part(ops.matmul(ops.dagger(inverse), x, inverse))
        return x


_register_riccati(scipy.linalg.solve_continuous_are, discrete=False)
_register_riccati(scipy.linalg.solve_discrete_are, discrete=True)
