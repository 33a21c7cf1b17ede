"""`lsqr` and `lsmr`. The value is SciPy's, and the normal equations give the derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.solvers.functions import array_of
from autodiff.solvers.krylov import NOT_CONVERGED, accurately, vector
from autodiff.solvers.operators import dtype_of, implements_solver, operator_for, with_operators
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import NDArray
from tracer.base.source import user_line
from tracer.frontend.registry import Array, Function, static, unsupported
from tracer.frontend.scipy.sparse.vectors import dense
from tracer.ir import Value

_RESULTS = {
    linalg.lsqr: ("residual", "damped", "estimate", "estimate", "estimate", "size", "variance"),
    linalg.lsmr: ("damped", "estimate", "estimate", "estimate", "size"),
}
"""What follows the solution, the reason for stopping and the count of iterations."""
_SHORT_OF_A_SOLUTION = (3, 6, 7)
_NO_ADJOINT = (
    "the solve for the derivative has not converged, as when the matrix lacks full column rank. "
    "Give it some `damp`."
)


@implements_solver(*_RESULTS)
def _solve(
    method: Function, A: Any, b: Any, damp: Any = 0.0, x0: Any = None, **options: Any
) -> Any:
    options = {name: static(x, f"the argument `{name}`") for name, x in options.items()}
    (height, width), name = A.shape, method.__name__
    b, damp = vector(b, height, "b"), dense(damp)
    x0 = None if x0 is None else vector(x0, width, "x0")
    dtype = np.result_type(dtype_of(A, b), float)
    if (operator := operator_for(A, dtype)).product is None:
        raise unsupported(f"`{name}` with a `matvec` that cannot be traced", "Pass a matrix.")
    failure = ops.Failure(np.linalg.LinAlgError, _NO_ADJOINT, user_line())

    def primal(A: Any, b: NDArray, damp: float, x0: Any) -> Any:
        return method(A, b, damp, x0=x0, **options)

    def derivative(A: Any, damp: float, v: NDArray) -> list[NDArray]:
        A = linalg.aslinearoperator(A)
        normal = linalg.LinearOperator(
            (width,) * 2, lambda x: A.rmatvec(A @ x) + damp**2 * x, dtype=dtype
        )
        if not damp and v.any():  # without full rank `v` may be in range, but not any vector
            probe = np.random.default_rng(0).normal(size=width).astype(dtype)
            accurately(linalg.cg, normal, probe, 1e-8, failure)
        return [accurately(linalg.cg, normal, v, 1e-12, failure)]

    def solve(v: Value, is_transposed: bool) -> Value:
        right = array_of(ops.conjugate(v) if is_transposed else v)
        x = as_value(with_operators(derivative, [operator], [damp, right], like[:1])[0])
        return ops.conjugate(x) if is_transposed else x

    def step(x: Array) -> Array:
        return x if x0 is None else x - x0

    def residual(solution: Value) -> Value:
        x = array_of(solution)
        return as_value(operator.adjoint(operator.times(x) - b) + damp**2 * step(x), dtype)

    extras = (np.empty(width if kind == "variance" else ()) for kind in _RESULTS[method])
    like = [np.empty(width, dtype), np.int64(0), np.int64(0), *extras]
    x, reason, count, *others = with_operators(primal, [operator], [b, damp, x0], like)
    failed = as_value(np.isin(reason, _SHORT_OF_A_SOLUTION))
    root = ops.as_root(as_value(x), residual, solve)
    x = array_of(ops.without_slopes_if(failed, root, failure._replace(cause=NOT_CONVERGED)))
    misfit = operator.times(x) - b
    vectors = {"residual": misfit, "damped": np.concatenate([misfit, damp * step(x)])}
    vectors["size"] = step(x) if method is linalg.lsqr else x

    def with_slopes(kind: str, y: Value) -> Value:
        if kind in vectors:
            return ops.with_slopes_of(as_value(np.linalg.norm(vectors[kind]), y.dtype), y)
        return ops.no_rule(y, as_value(x), what=f"an estimate of `{name}`")

    norms = map(array_of, map(with_slopes, _RESULTS[method], map(as_value, others)))
    return x, reason.item(), count.item(), *norms
