"""Iterative linear solvers. The value is SciPy's, and each derivative is one more solve."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.solvers.functions import array_of
from autodiff.solvers.operators import dtype_of, implements_solver, operator_for, with_operators
from autodiff.solvers.refusals import refuse_to_trace
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import NDArray
from tracer.base.source import user_line
from tracer.frontend.registry import Array, Function, unsupported
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown
from tracer.ir import Value

_HERMITIAN = (linalg.cg, linalg.minres)
_GENERAL = (
    *(linalg.bicg, linalg.bicgstab, linalg.cgs, linalg.gcrotmk),
    *(linalg.gmres, linalg.lgmres, linalg.tfqmr),
)
NOT_CONVERGED = (
    "this solve has not converged, so its result has no derivative. Raise `maxiter`, or give it "
    "a preconditioner."
)
_NO_ADJOINT = (
    "the solve for the derivative has not converged. Give it a preconditioner, or use `spsolve`."
)
_TIGHTEST, _LOOSEST = 1e-8, 1e-3
"""A derivative's residual aims at the first, if `rtol` is larger, and may never pass the second."""
_ROUNDS = 4


def accurately(
    method: Function, A: Any, b: NDArray, rtol: float, failure: ops.Failure, **options: Any
) -> Any:
    """A solution whose true residual is small beside `b`, however small that is."""
    x, eps, size = np.zeros_like(b), float(np.finfo(b.dtype).eps), np.abs(b).max(initial=0)
    if not size or not np.isfinite(size):
        return x * size
    A, b = linalg.aslinearoperator(A), b / size
    goal, residual = max(min(rtol, _TIGHTEST), 100 * eps) * np.linalg.norm(b), b
    error = best = np.linalg.norm(b)
    for _ in range(_ROUNDS):  # a method's own estimate of its residual may drift
        step = method(A, residual / error, rtol=goal / error, **options)[0] * error
        new = b - A @ (x + step)
        if (best := np.linalg.norm(new)) < error:
            x, residual = x + step, new
        if not best < error / 2:  # it has broken down, or rounding allows no better
            if method is linalg.lgmres or error <= np.sqrt(eps) * np.linalg.norm(b):
                break
            method, options = linalg.lgmres, {"M": options.get("M"), "maxiter": 100}
        if (error := np.linalg.norm(residual)) <= 2 * goal:
            break
    allowed = min(max(10 * rtol, np.sqrt(eps)), _LOOSEST)
    if not np.linalg.norm(residual) <= allowed * np.linalg.norm(b):
        raise failure.exception(0)
    return x * size


def _transposed(A: Any, is_hermitian: bool) -> Any:
    """None if it is not known."""
    if not hasattr(A, "matvec"):
        return None if A is None else A.T
    A = linalg.aslinearoperator(A)
    if is_hermitian:
        return linalg.LinearOperator(A.shape, lambda x: (A @ x.conj()).conj(), dtype=A.dtype)
    try:
        A.rmatvec(np.zeros(A.shape[0], A.dtype))
    except NotImplementedError:
        return None
    return A.T


def vector(x: Any, size: int, name: str) -> Array:
    if (x := dense(x)).shape not in ((size,), (size, 1)):
        raise ValueError(f"the shape {x.shape} of {name} is incompatible with A")
    return x.reshape(-1)


refuse_to_trace(linalg.qmr, "Use `bicgstab` or `gmres`")


@implements_solver(*_HERMITIAN, *_GENERAL)
def _solve(
    method: Function, A: Any, b: Any, x0: Any = None, M: Any = None, **options: Any
) -> tuple[Array, Any]:
    name, (size, width) = method.__name__, A.shape
    if options.pop("callback", None) is not None:
        raise unsupported(f"the `callback` of `{name}`", "Leave it out.")
    if options.get("shift"):
        raise unsupported("the `shift` of `minres`", "Subtract it from the matrix.")
    if size != width:
        raise ValueError(f"expected square matrix, but got shape={A.shape}")
    b = vector(b, size, "b")
    dtype = dtype_of(A, b)
    operators = [operator_for(x, dtype) for x in (A, M)]
    guess = {"x0": x0} if isinstance(x0, str) else {}
    varying = {"x0": None if x0 is None or guess else vector(x0, size, "x0")}
    varying |= {key: options.pop(key) for key in ("rtol", "atol") if is_unknown(options.get(key))}
    keys, failure = list(varying), ops.Failure(np.linalg.LinAlgError, _NO_ADJOINT, user_line())

    def primal(A: Any, M: Any, b: NDArray, *others: Any) -> Any:
        return method(A, b, M=M, **options, **(dict(zip(keys, others, strict=True)) | guess))

    def derivative(is_transposed: bool, A: Any, M: Any, v: NDArray) -> list[NDArray]:
        if is_transposed:
            A, M = (_transposed(x, method in _HERMITIAN) for x in (A, M))
        if A is None:
            raise NotImplementedError("`matvec` cannot be traced, so a gradient needs `rmatvec`")
        kept = {key: options[key] for key in options.keys() & {"restart", "inner_m", "m", "k"}}
        if options.get("maxiter"):  # which may count on a good guess
            kept["maxiter"] = 10 * options["maxiter"] + 100
        return [accurately(method, A, v, options.get("rtol", 1e-5), failure, M=M, **kept)]

    def solve(v: Value, is_transposed: bool) -> Value:
        function = functools.partial(derivative, is_transposed)
        return as_value(with_operators(function, operators, [array_of(v)], [like])[0])

    def residual(x: Value) -> Value:
        # If the matrix is constant, the rule needs only the solver and how `b` comes in.
        return (
            as_value(operators[0].times(array_of(x)), dtype) if operators[0].product else x
        ) - right

    like, right = np.empty(size, dtype), as_value(b, dtype)
    x, info = with_operators(primal, operators, [b, *varying.values()], [like, np.int64(0)])
    root = ops.as_root(as_value(x), residual, solve)
    unsolved = failure._replace(cause=NOT_CONVERGED)
    return array_of(ops.without_slopes_if(as_value(info != 0), root, unsolved)), info.item()
