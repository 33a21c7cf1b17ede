"""`numpy.linalg`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import fresh, fresh_in_order
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend.numpy.reductions import squared_magnitude
from tracer.frontend.numpy.ufuncs import broadcast_shape
from tracer.frontend.registry import (
    Array,
    implements,
    implements_exactly,
    implements_view,
    unsupported,
)
from tracer.ir import Value
from tracer.recording.trace import raise_if

# NumPy's named tuples, which it does not export.
_EighResult: Any = type(np.linalg.eigh(np.eye(1)))
_QRResult: Any = type(np.linalg.qr(np.eye(1)))
_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))
_SVDResult: Any = type(np.linalg.svd(np.eye(1)))


def _lapack_dtype(*arrays: Array) -> DType:
    for a in arrays:
        if dtypes.at_least_single(a.dtype) != a.dtype:
            raise TypeError(f"array type {a.dtype} is unsupported in linalg")
    return np.result_type(*(a.dtype if dtypes.is_inexact(a.dtype) else float for a in arrays))


def as_matrices(a: Array, *, square: bool = True, dtype: DType | None = None) -> Value:
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return as_value(a, dtype or _lapack_dtype(a))


def fails_if_nan(result: Value, a: Value, cause: str) -> None:
    """Raise if `result` has a NaN that `a` lacks, which means that the factorisation failed."""
    raise_if(ops.any_true(ops.is_nan(result)) & ~ops.any_true(ops.is_nan(a)), LinAlgError, cause)


def _linear_system(a: Array, b: Array) -> tuple[Value, Value]:
    """Both sides of `a @ x = b` as stacks of matrices, with one batch shape and dtype."""
    dtype = _lapack_dtype(a, b)
    left, right = as_matrices(a, dtype=dtype), as_value(b[:, None] if b.ndim == 1 else b, dtype)
    if right.ndim < 2 or right.shape[-2] != left.shape[-1]:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not match")
    batch = broadcast_shape([left.shape[:-2], right.shape[:-2]])
    return ops.broadcast_to(left, batch + left.shape[-2:]), ops.broadcast_to(
        right, batch + right.shape[-2:]
    )


def _like_right_side(solution: Value, b: Array) -> Value:
    return ops.reshaped(solution, solution.shape[:-1]) if b.ndim == 1 else solution


def solved(a: Value, b: Value) -> Value:
    factors, rows, _ = ops.factored(a)
    raise_if(ops.equal(ops.diagonal_of(factors), 0), LinAlgError, "Singular matrix")
    return ops.solve(a, b, factors, rows, transposed=False)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Value:
    return _like_right_side(solved(*_linear_system(a, b)), b)


@implements(np.linalg.inv)
def inv(a: Array) -> Value:
    matrices = as_matrices(a)
    return solved(matrices, ops.identity_like(matrices))


@implements(np.linalg.det)
def det(a: Array) -> Value:
    return ops.determinant(as_matrices(a))


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    matrices = as_matrices(a)
    sign, magnitude = ops.sign_and_log_determinant(matrices)
    logarithm = ops.as_log_determinant(matrices, ops.cast(magnitude, matrices.dtype))
    if matrices.kind == "c":  # the imaginary part is zero, but has the derivative of the phase
        sign *= ops.exp(ops.make_complex(0, ops.imag(logarithm)))
    return _SlogdetResult(sign, ops.real_part(logarithm))


def as_hermitian(a: Array, *, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `a` defines."""
    matrices = as_matrices(a)
    return ops.hermitian_from_lower(matrices if lower else ops.dagger(matrices))


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Value:
    matrices = as_hermitian(a, lower=not upper)
    factor = ops.cholesky(matrices)
    fails_if_nan(factor, matrices, "Matrix is not positive definite")
    return ops.dagger(factor) if upper else factor


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower = UPLO.upper() == "L"
    matrices = as_hermitian(a, lower=lower)
    values, vectors = ops.eigh.emit(matrices, lower=lower)
    fails_if_nan(values, matrices, "Eigenvalues did not converge")
    return _EighResult(values, vectors)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


def _svd(a: Value, *, full: bool = False) -> tuple[Value, ...]:
    if not a.size and full:
        raise unsupported("the full SVD of an empty matrix", "Pass `full_matrices=False`.")
    u, s, vh = ops.svd.emit(a, full=full and a.shape[-1] != a.shape[-2])
    raise_if(ops.is_nan(s), LinAlgError, "SVD did not converge")
    return u, s, vh


def _hermitian_svd(a: Array) -> tuple[Value, ...]:
    w, u = map(fresh, eigh(a))
    order = np.argsort(abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
    vh = np.where(np.signbit(w)[..., None], -u.mT, u.mT).conj()
    return tuple(map(as_value, (u, abs(w), vh)))


@implements_exactly(np.linalg.svd)
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    full = bool(full_matrices and compute_uv)
    parts: Any = _hermitian_svd(a) if hermitian else _svd(as_matrices(a, square=False), full=full)
    in_c_order = not hermitian and a.order == C_ORDER[a.ndim]
    parts = tuple(fresh_in_order(x, C_ORDER[x.ndim] if in_c_order else None) for x in parts)
    return _SVDResult(*parts) if compute_uv else parts[1]


@implements(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    return svd(x, compute_uv=False)


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"`qr` with mode {mode!r}", "Use 'reduced', 'complete' or 'r'.")
    q, r = ops.qr_of_any(as_matrices(a, square=False), full=mode == "complete")
    return r if mode == "r" else _QRResult(q, r)


def significant(s: Array, cutoff: Array) -> Array:
    return s > np.expand_dims(cutoff, -1) * np.max(s, -1, keepdims=True, initial=0)


def _inverted(s: Value, cutoff: Array) -> Value:
    values: Array = fresh(s)
    return as_value(np.where(significant(values, cutoff), 1 / values, 0), s.dtype)


def pseudoinverse(a: Value, cutoff: Array) -> Value:
    """The pseudoinverse. AD goes through the SVD only if `cutoff` drops more than round-off."""
    u, s, vh = _svd(a)
    v, values = ops.dagger(vh), fresh(s)
    product = ops.matmul(v * ops.for_each_column(_inverted(s, cutoff), v), ops.dagger(u))
    is_dropped = significant(values, 4 * default_cutoff(a)) & ~significant(values, cutoff)
    truncates = ops.for_each_matrix(as_value(np.any(is_dropped, -1)), product)
    return ops.select(truncates, product, ops.as_pseudoinverse(a, ops.stop_gradient(product)))


def default_cutoff(a: Array | Value) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Array = None, hermitian: bool = False, *, rtol: Array = 1e-15) -> Value:
    matrices = as_hermitian(a, lower=True) if hermitian else as_matrices(a, square=False)
    cutoff = rtol if rcond is None else rcond
    return pseudoinverse(matrices, default_cutoff(matrices) if cutoff is None else cutoff)


def least_squares(a: Value, b: Value, cutoff: float) -> tuple[Array, ...]:
    """For a tall matrix that lacks full rank, the residuals are NaN where NumPy's are empty."""
    cutoff = cutoff if cutoff >= 0 else float(np.finfo(a.dtype).eps) / 2
    u, values, vh = _svd(a)
    s, v, right = fresh(values), ops.dagger(vh), fresh(b)
    # Applying one factor at a time is more accurate. The pseudoinverse gives only the derivative.
    scaled = fresh(v * ops.for_each_column(_inverted(values, cutoff), v))
    accurate = scaled @ (fresh(ops.dagger(u)) @ right)
    rough = fresh(pseudoinverse(a, cutoff)) @ right
    solution = rough + fresh(ops.stop_gradient(as_value(accurate - rough)))
    rank = np.sum(significant(s, cutoff), -1, dtype=np.int32)
    squares = squared_magnitude(right - fresh(a) @ solution).sum(-2)
    rows, columns = a.shape[-2:]
    residuals = np.where(rank[..., None] == columns, squares, np.nan)
    return solution, residuals if rows > columns else residuals[..., :0], rank, s


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    matrix = as_matrices(a, square=False, dtype=_lapack_dtype(a, b))
    right = as_value(b[:, None] if b.ndim == 1 else b, matrix.dtype)
    x, *rest = least_squares(matrix, right, default_cutoff(matrix) if rcond is None else rcond)
    return x[:, 0] if b.ndim == 1 else x, *rest


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: Array, tol: Array = None, hermitian: bool = False, *, rtol: Array = None
) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("only one of `tol` and `rtol` can be given")
    if A.ndim < 2:
        return np.any(A != 0).astype(int)
    s = abs(fresh(eigvalsh(A))) if hermitian else svdvals(A)
    if tol is not None:
        return np.sum(s > np.expand_dims(tol, -1), -1)
    return np.sum(
        significant(s, default_cutoff(as_matrices(A, square=False)) if rtol is None else rtol), -1
    )


@implements_view(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    matrices, n = as_matrices(a, dtype=a.dtype), operator.index(n)
    if n == 0:
        return fresh(ops.identity_like(matrices))
    result, square, n = None, fresh(inv(a)) if n < 0 else a, abs(n)
    while n:
        n, is_odd = divmod(n, 2)
        if is_odd:
            result = square if result is None else result @ square
        square = square @ square if n else square
    return result


def _vector_norm(x: Array, ord: Any, axis: Any) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord is None or ord == 2:
        return np.sqrt(np.sum(squared_magnitude(x), axis))
    if ord in (math.inf, -math.inf):
        return np.max(abs(x), axis, initial=0) if ord > 0 else np.min(abs(x), axis)
    if ord == 0:
        return np.sum(x != 0, axis).astype(x.real.dtype)
    return np.sum(abs(x) ** float(ord), axis) ** (1 / float(ord))


def _matrix_norm(x: Array, ord: Any) -> Array:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, 2, (-2, -1))
    if ord == "nuc":
        return svdvals(x).sum(-1)
    if ord not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError("Invalid norm order for matrices.")
    sizes = svdvals(x) if abs(ord) == 2 else np.sum(abs(x), -2 if abs(ord) == 1 else -1)
    return _vector_norm(sizes, math.copysign(math.inf, ord), -1)


def _inexact(x: Array) -> Array:
    return x if dtypes.is_inexact(x.dtype) else x.astype(float)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    result = _vector_norm(_inexact(x), ord, axes)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(np.moveaxis(_inexact(x), axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Array:
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(fresh(ops.inverse(as_matrices(x))), ord=p)
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)


@implements(np.linalg.tensorsolve, keeps_0d=True)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Value:
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return ops.reshaped(solve(a.reshape(b.size, -1), b.reshape(-1)), a.shape[b.ndim :])


@implements(np.linalg.tensorinv)
def tensorinv(a: Array, ind: int = 2) -> Value:
    return ops.reshaped(inv(a.reshape(math.prod(a.shape[ind:]), -1)), a.shape[ind:] + a.shape[:ind])
