"""`eigsh`, for simple eigenvalues. Their gradient is a product; that of a vector needs a solve."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.engine.reverse import with_gradients
from autodiff.solvers.functions import array_of
from autodiff.solvers.krylov import accurately
from autodiff.solvers.operators import (
    Operator,
    dtype_of,
    implements_solver,
    is_matrix,
    operator_for,
    with_operators,
)
from autodiff.solvers.refusals import refuse_to_trace
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import NDArray
from tracer.base.source import user_line
from tracer.frontend.registry import Array, Function, static, unsupported
from tracer.frontend.scipy.operands import held
from tracer.frontend.scipy.sparse.vectors import dense
from tracer.ir import Value, build_region, replay

_MATRICES = ("A", "M", "Minv", "OPinv")
_REPEATED = (
    "an eigenvalue that the result depends on is repeated, or cannot be told from its neighbour, "
    "so it has no derivative. Break the symmetry, or use `np.linalg.eigh` on the dense matrix."
)
_NO_ADJOINT = "the solve for an eigenvector's derivative has not converged. Pass a sparse matrix."


def _run(options: dict[str, Any], *given: Any, **changes: Any) -> Any:
    arguments = dict(zip((*_MATRICES, "v0", "sigma"), given, strict=True))
    return linalg.eigsh(**(options | arguments | changes))


def _vectors_for(options: dict[str, Any], *given: Any) -> list[NDArray]:
    """Without vectors, SciPy gives the values in another order."""
    *given, values = given  # type: ignore[assignment]
    own, vectors = _run(options, *given, return_eigenvectors=True)
    return [vectors[:, np.argsort(own)[np.argsort(np.argsort(values))]]]


def _which_repeat(options: dict[str, Any], *given: Any) -> list[NDArray]:
    """A twin may be missing from the result. But then another start gives another vector."""
    *given, values, vectors = given  # type: ignore[assignment]
    start = np.random.default_rng(0).normal(size=len(vectors)).astype(vectors.dtype)
    others = _run(options, *given, v0=start, return_eigenvectors=True)[1]
    a, b = (x / np.linalg.norm(x, axis=0) for x in (vectors, others))
    eps = np.finfo(values.dtype).eps
    differs = 1 - np.abs(a.conj().T @ b).max(axis=1) > max(np.sqrt(eps), options.get("tol", 0))
    gaps = np.abs(values[:, None] - values) + np.diag(np.full(values.size, np.inf))
    return [differs | (gaps.min(axis=1) <= 100 * eps * np.abs(values))]


def _bordered_solve(
    A: Any, M: Any, value: Any, vector: NDArray, b: NDArray, trans: str, failure: ops.Failure
) -> Any:
    """With the Jacobian of one pair's equations. The border is scaled to the matrix."""
    M = sparse.eye_array(len(vector), dtype=vector.dtype) if M is None else M
    border = M @ vector
    if is_matrix(A) and is_matrix(M):
        shifted = sparse.csc_array(A) - value * sparse.csc_array(M)
        scale = (abs(shifted).max() or 1) / np.abs(border).max() * 1e-3
        blocks = [[shifted, -scale * border[:, None]], [scale * border.conj()[None], None]]
        whole = sparse.block_array(blocks, format="csc", dtype=b.dtype)
        solve = functools.partial(linalg.splu(whole).solve, trans=trans)
    else:
        shifted = linalg.aslinearoperator(A) - value * linalg.aslinearoperator(M)
        probe = np.random.default_rng(0).normal(size=len(vector)).astype(b.dtype)
        scale = np.linalg.norm(shifted @ probe) / np.linalg.norm(probe) / np.linalg.norm(border)
        sign = 1 if trans == "N" else -1

        def product(z: NDArray) -> Any:
            top = shifted @ z[:-1] - sign * scale * z[-1] * border
            return np.append(top, sign * scale * np.vdot(border, z[:-1]))

        def solve(v: NDArray) -> Any:  # type: ignore[misc]
            operator = linalg.LinearOperator((len(v),) * 2, product, dtype=b.dtype)
            x = accurately(linalg.lgmres, operator, v if sign > 0 else v.conj(), 1e-10, failure)
            return x if sign > 0 else x.conj()

    weights = np.append(np.ones(len(vector)), scale).astype(b.dtype)
    return weights * solve(weights * b)


def _inner(x: Array, y: Array) -> Array:
    return np.sum(x.conj() * y, axis=0)


def _live_vectors(A: Operator, M: Operator, values: Array, vectors: Array, failed: Array) -> Array:
    """With their derivatives, but for their lengths."""
    border = held(M.times(vectors))
    lengths, failure = (
        _inner(border, vectors),
        ops.Failure(np.linalg.LinAlgError, _NO_ADJOINT, user_line()),
    )

    def residual(pairs: Value) -> Value:
        v, w = array_of(pairs)[:-1], array_of(pairs)[-1]
        rows = [A.times(v) - M.times(v) * w, (_inner(border, v) - lengths)[None]]
        return as_value(np.concatenate(rows), pairs.dtype)

    def on_host(trans: str, A: Any, M: Any, w: Any, v: Any, repeats: Any, b: Any) -> list[NDArray]:
        x = np.zeros_like(b)
        for j in np.flatnonzero(b.any(axis=0) & ~repeats):
            x[:, j] = _bordered_solve(A, M, w[j], v[:, j], b[:, j], trans, failure)
        return [x]

    def solve(b: Value, is_transposed: bool) -> Value:
        function = functools.partial(on_host, "T" if is_transposed else "N")
        arrays = [values, vectors, failed, array_of(b)]
        return as_value(with_operators(function, [A, M], arrays, [np.empty(*b.type)])[0])

    solution = as_value(np.concatenate([vectors, values[None]]))
    return array_of(ops.as_root(solution, residual, solve))[:-1]


def _live_values(A: Operator, M: Operator, values: Array, vectors: Array) -> Value:
    """The rule pulls back through the matrices alone. Only second order needs the vectors'."""

    def quotients(v: Value, w: Value) -> list[Value]:
        x = array_of(v)
        return [as_value(_inner(x, A.times(x) - M.times(x) * array_of(w)).real, w.dtype)]

    v, w = as_value(vectors), as_value(values)
    whole = build_region([v.type, w.type], quotients).only_for_results()
    sources, masses = ops.inexact_captures(whole), as_value(_inner(vectors, M.times(vectors)).real)

    def back(d: Value, w: Value) -> Sequence[Value]:
        def body(*own: Value) -> list[Value]:
            return replay(whole, [v, w], dict(zip(sources, own, strict=True)))

        region = build_region([x.type for x in sources], body)
        return with_gradients(region, sources, {0: d / ops.cast(masses, d.dtype)})[1]

    regions = (build_region([w.type] * 2, back),)
    return ops.custom_adjoint.emit(w, *sources, regions=regions, count=1)[0]


refuse_to_trace(linalg.lobpcg, "Use `eigsh`")


@implements_solver(linalg.eigsh)
def _eigsh(_: Function, **options: Any) -> Any:
    matrices = [options.pop(name, None) for name in _MATRICES]
    arrays = [
        None if (x := options.pop(name, None)) is None else dense(x) for name in ("v0", "sigma")
    ]
    options = {name: static(x, f"the argument `{name}`") for name, x in options.items()}
    size, count, dtype = matrices[0].shape[0], options.get("k", 6), dtype_of(*matrices[:2])
    if count <= 0 or matrices[0].shape != (size, size):
        raise ValueError("expected a square matrix, and k greater than 0")
    operators = [operator_for(x, dtype) for x in matrices]
    A, M = operators[:2]
    if not (A.product and M.product):
        raise unsupported("`eigsh` with a `matvec` that cannot be traced", "Pass a sparse matrix.")

    def host(function: Any, others: list[Array], like: list[Array]) -> list[Array]:
        return with_operators(
            functools.partial(function, options), operators, arrays + others, like
        )

    like = [
        np.empty(min(count, size), np.finfo(dtype).dtype),
        np.empty((size, min(count, size)), dtype),
    ]
    if wants_vectors := options.get("return_eigenvectors", True):
        values, vectors = host(_run, [], like)
    else:
        (values,) = host(lambda *given: [_run(*given)], [], like[:1])
        (vectors,) = host(_vectors_for, [values], like[1:])
    (failed,) = host(_which_repeat, [values, vectors], [np.empty(like[0].shape, bool)])
    failure = ops.Failure(np.linalg.LinAlgError, _REPEATED, user_line())
    live = _live_vectors(A, M, values, vectors, failed)
    results = [_live_values(A, M, values, live)]
    if wants_vectors:
        metric = A if options.get("mode") == "buckling" else M
        lengths = np.sqrt(_inner(live, metric.times(live)).real)
        results.append(as_value(live * (held(lengths) / lengths), dtype))
    found = tuple(array_of(ops.without_slopes_if(as_value(failed), x, failure)) for x in results)
    return found if wants_vectors else found[0]
