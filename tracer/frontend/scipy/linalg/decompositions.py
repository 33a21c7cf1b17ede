"""Factorisations, and the subspaces that they give."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from tracer import ops
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy import linalg as la
from tracer.frontend.registry import Array
from tracer.frontend.scipy.linalg.arguments import (
    implements_lapack,
    matrix,
    require_square,
    signs_of,
    square,
    stacks,
)
from tracer.frontend.scipy.operands import require_finite
from tracer.ir import Op, Value


@implements_lapack(scipy.linalg.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    return la.cholesky(fresh(square(a, check_finite)), upper=not lower)


@implements_lapack(scipy.linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, bool]:
    """SciPy promises nothing about the other triangle, but some versions leave `a` in it."""
    factor = cholesky(a, lower, overwrite_a, check_finite)
    if scipy.linalg.cho_factor(np.eye(2) + 1)[0].all():
        is_other = ops.offsets(factor.shape) > 0 if lower else ops.offsets(factor.shape) < 0
        factor = ops.select(is_other, square(a, False), factor)
    return factor, lower


@implements_lapack(scipy.linalg.lu_factor)
def lu_factor(
    a: Array, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, Value]:
    factors, _, swaps = ops.lu.emit(matrix(a, check_finite))
    return factors, ops.cast(swaps, dtypes.int32)


@implements_lapack(scipy.linalg.lu)
def lu(
    a: Array,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Any, ...]:
    factors, rows, _ = ops.lu.emit(matrix(a, check_finite))
    rank, order = min(a.shape[-2:]), ops.argsort(rows, dimension=rows.ndim - 1)
    tall, wide = (ops.slice_axis(factors, a.ndim - i, 0, rank) for i in (1, 2))
    lower, upper = ops.lower_triangle(tall, -1) + ops.identity_like(tall), ops.upper_triangle(wide)
    if permute_l:
        return ops.with_rows(lower, order), upper
    if p_indices:
        return ops.cast(order, dtypes.int32), lower, upper
    is_one: Array = fresh(order)[..., None] == np.arange(a.shape[-2])
    return is_one.astype(dtypes.real_part(factors.dtype)), lower, upper


def _is_full(mode: str) -> bool:
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError(f"mode must be 'full', 'r' or 'economic', not {mode!r}")
    return mode != "economic"


@implements_lapack(scipy.linalg.qr, on_host=True)
def qr(
    a: Array,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode == "raw":
        return NotImplemented
    matrices, pivots = matrix(a, check_finite), []
    if pivoting:
        order = ops.qr_pivots(ops.stop_gradient(matrices))
        matrices = ops.flipped(ops.with_rows(ops.flipped(matrices), order))
        pivots = [ops.cast(order, dtypes.int32)]
    q, r = ops.qr_of_any(matrices, full=_is_full(mode))
    return (r, *pivots) if mode == "r" else (q, r, *pivots)


@implements_lapack(scipy.linalg.qr_multiply, on_host=True)
def qr_multiply(
    a: Array,
    c: Array,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> Any:
    if mode not in ("left", "right"):
        raise ValueError(f"mode must be 'left' or 'right', not {mode!r}")
    if overwrite_c and mode == "left":
        return NotImplemented  # `c` then has another shape
    q, *rest = map(fresh, qr(a, mode="economic", pivoting=pivoting))
    q, c = q.conj() if conjugate else q, c.astype(q.dtype)
    return q @ c if mode == "left" else c @ q, *rest


@implements_lapack(scipy.linalg.rq)
def rq(
    a: Array,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    check_finite: bool = True,
) -> Any:
    def turned(x: Value) -> Value:
        return ops.reverse(ops.dagger(x), dimensions=(x.ndim - 2, x.ndim - 1))

    q, r = map(turned, ops.qr_of_any(turned(matrix(a, check_finite)), full=_is_full(mode)))
    return r if mode == "r" else (r, q)


@implements_lapack(scipy.linalg.svd, on_host=True)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"there is no LAPACK driver {lapack_driver!r}")
    parts = la.svd(fresh(matrices := matrix(a, check_finite)), full_matrices, compute_uv)
    if compute_uv and lapack_driver == "gesvd":
        (u, _, vh), rank = parts, min(a.shape[-2:])
        options = {"full_matrices": False, "lapack_driver": lapack_driver}
        signs = signs_of(scipy.linalg.svd, 0, u[..., :rank], matrices, **options)
        u[..., :rank] *= signs
        vh[..., :rank, :] *= signs.mT
    return tuple(parts) if compute_uv else parts


@implements_lapack(scipy.linalg.svdvals)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _is_in_range(a: Array, s: Array, rcond: Array, length: int) -> Array:
    """For each of `length` singular vectors. How many are is known only at run time."""
    is_kept = la.significant(s, max(a.shape) * np.finfo(s.dtype).eps if rcond is None else rcond)
    return np.pad(is_kept, (0, length - len(s)))


@implements_lapack(scipy.linalg.orth)
def orth(A: Array, rcond: Array = None) -> Any:
    if A.ndim != 2:
        return NotImplemented
    u, s, _ = svd(A, full_matrices=False)
    return u[:, _is_in_range(A, s, rcond, len(s))]


@implements_lapack(scipy.linalg.null_space, on_host=True)
def null_space(
    A: Array,
    rcond: Array = None,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if A.ndim != 2:
        return NotImplemented
    is_wide = A.shape[0] < A.shape[1]
    _, s, vh = svd(A, is_wide, check_finite=check_finite, lapack_driver=lapack_driver)
    return vh.T.conj()[:, ~_is_in_range(A, s, rcond, len(vh))]


def _polar_factor(a: Value) -> Value:
    is_wide = a.shape[-2] < a.shape[-1]
    return ops.dagger(ops.polar_factor(ops.dagger(a))) if is_wide else ops.polar_factor(a)


@implements_lapack(scipy.linalg.polar, on_host=True)
def polar(a: Array, side: str = "right") -> tuple[Value, Value]:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    u = _polar_factor(matrices := matrix(a))
    factors = (ops.dagger(u), matrices) if side == "right" else (matrices, ops.dagger(u))
    return u, ops.hermitian_part(ops.matmul(*factors))


@implements_lapack(scipy.linalg.orthogonal_procrustes, on_host=True)
def orthogonal_procrustes(A: Array, B: Array, check_finite: bool = True) -> tuple[Value, Array]:
    if A.ndim < 2 or A.shape[-2:] != B.shape[-2:]:
        raise ValueError(f"expected matrices of one shape, not {A.shape} and {B.shape}")
    require_finite(check_finite, A, B)
    a, b = stacks(A, B)
    rotation = _polar_factor(overlaps := ops.matmul(ops.dagger(a), b))
    return rotation, np.sum(np.real(fresh(ops.conjugate(rotation) * overlaps)), (-2, -1))


def _without_derivative(name: str, op: Op, *matrices: Value, **attrs: Any) -> tuple[Value, ...]:
    require_square(*matrices)
    results = op.emit(*map(ops.stop_gradient, matrices), **attrs)
    la.fails_if_nan(results[0], matrices[0], f"`{name}` did not converge")
    what = f"`scipy.linalg.{name}`"
    return tuple([y if y.kind == "i" else ops.no_rule(y, *matrices, what=what) for y in results])


@implements_lapack(scipy.linalg.schur, on_host=True)
def schur(
    a: Array,
    output: str = "real",
    lwork: Any = None,
    overwrite_a: bool = False,
    sort: Any = None,
    check_finite: bool = True,
) -> Any:
    if callable(sort):
        return NotImplemented
    if output not in ("real", "r", "complex", "c") or sort not in (
        None,
        "lhp",
        "rhp",
        "iuc",
        "ouc",
    ):
        raise ValueError(f"there is no Schur form with output={output!r} and sort={sort!r}")
    matrices = matrix(a, check_finite)
    if output[0] == "c":
        matrices = ops.cast(matrices, np.promote_types(matrices.dtype, dtypes.complex64))
    return _without_derivative("schur", ops.schur, matrices, sort=sort)[: 3 if sort else 2]


@implements_lapack(scipy.linalg.rsf2csf, on_host=True)
def rsf2csf(T: Array, Z: Array, check_finite: bool = True) -> tuple[Value, ...]:
    if T.shape[-2:] != Z.shape[-2:]:
        raise ValueError(f"expected matrices of one shape, not {T.shape} and {Z.shape}")
    require_finite(check_finite, T, Z)
    return _without_derivative("rsf2csf", ops.complex_schur, *stacks(T, Z))


@implements_lapack(scipy.linalg.hessenberg, on_host=True)
def hessenberg(
    a: Array, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    form, basis = _without_derivative("hessenberg", ops.hessenberg, matrix(a, check_finite))
    return (form, basis) if calc_q else form
