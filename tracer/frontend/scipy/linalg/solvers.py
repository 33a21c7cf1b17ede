"""Dense systems, inverses and least squares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.frontend.numpy import linalg as la
from tracer.frontend.registry import Array, Raw, implements, implements_exactly, static
from tracer.frontend.scipy.linalg.arguments import (
    columns,
    implements_lapack,
    like_columns,
    matrix,
    one_flag,
    require_square,
    square,
    stacks,
    system,
)
from tracer.frontend.scipy.operands import held, require_finite
from tracer.ir import Node, Value
from tracer.recording.trace import raise_if


def _square_system(a: Array, b: Array, check_finite: bool) -> tuple[Value, Value]:
    left, right = system(a, b, check_finite)
    require_square(left)
    return left, right


def _by_triangle(a: Value, b: Value, *, lower: bool, transposed: bool = False) -> Value:
    raise_if(ops.equal(ops.diagonal_of(a), 0), LinAlgError, "singular matrix")
    return ops.triangular_solve(a, b, lower=lower, transposed=transposed, unit=False)


def _by_cholesky(factor: Value, b: Value) -> Value:
    b = ops.triangular_solve(factor, b, lower=True, transposed=False, unit=False)
    return ops.triangular_solve(ops.conjugate(factor), b, lower=True, transposed=True, unit=False)


def _by_diagonal(a: Value, b: Value) -> Value:
    raise_if(ops.equal(diagonal := ops.diagonal_of(a), 0), LinAlgError, "singular matrix")
    return b / ops.spread(diagonal, b.shape, (b.ndim - 1,))


def _symmetric(a: Value, lower: bool) -> Value:
    is_read = ops.offsets(a.shape) <= 0 if lower else ops.offsets(a.shape) >= 0
    return ops.select(is_read, a, ops.flipped(a))


_SOLVERS: dict[tuple[str | None, ...], Callable[[Value, Value, bool], Value]] = {
    # A structure that SciPy only detects does not limit what it reads, nor so the derivative.
    (None, "gen", "general", "banded"): lambda a, b, _: la.solved(a, b),
    ("diagonal",): lambda a, b, _: _by_diagonal(a, b),
    ("tridiagonal",): lambda a, b, _: la.solved(
        ops.lower_triangle(ops.upper_triangle(a, -1), 1), b
    ),
    ("lower triangular",): lambda a, b, _: _by_triangle(a, b, lower=True),
    ("upper triangular",): lambda a, b, _: _by_triangle(a, b, lower=False),
    ("sym", "symmetric"): lambda a, b, lower: la.solved(_symmetric(a, lower), b),
    ("her", "hermitian"): lambda a, b, lower: la.solved(la.as_hermitian(fresh(a), lower=lower), b),
    ("pos", "positive definite"): lambda a, b, lower: _by_cholesky(
        la.cholesky(fresh(a if lower else ops.dagger(a))), b
    ),
}
_TRANSPOSES = {"lower triangular": "upper triangular", "upper triangular": "lower triangular"}


def _solved(a: Value, b: Value, assume_a: str | None, lower: bool) -> Value:
    for names, solver in _SOLVERS.items():
        if assume_a in names:
            return solver(a, b, bool(lower))
    raise ValueError(f"{assume_a!r} is not a structure that `assume_a` can name")


@implements_lapack(scipy.linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Value:
    is_row = a.size == 1 and b.ndim == 1  # one equation takes a vector as many right-hand sides
    left, right = _square_system(a, b[None] if is_row else b, check_finite)
    if transposed:
        if left.kind == "c":
            raise NotImplementedError("`transposed` is only for real systems")
        left, lower, assume_a = ops.flipped(left), not lower, _TRANSPOSES.get(assume_a, assume_a)
    x = _solved(left, right, assume_a, lower)
    return ops.reshaped(x, x.shape[:-2] + b.shape) if is_row else like_columns(x, b)


@implements_lapack(scipy.linalg.inv)
def inv(
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Value:
    require_square(matrices := matrix(a, check_finite))
    return _solved(matrices, ops.identity_like(matrices), assume_a, lower)


@implements_lapack(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    left, right = _square_system(a.conj() if trans in (2, "C") else a, b, check_finite)
    form = {"lower": bool(lower), "transposed": trans not in (0, "N")}
    if unit_diagonal:
        return like_columns(ops.triangular_solve(left, right, unit=True, **form), b)
    return like_columns(_by_triangle(left, right, **form), b)


@implements_lapack(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Raw, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    factor, right = _square_system(as_array(c_and_lower[0]), b, check_finite)
    lower = one_flag(static(c_and_lower[1], "`lower`"))
    return like_columns(_by_cholesky(factor if lower else ops.dagger(factor), right), b)


def _rows_after(swaps: Value) -> Value:
    """The order of the rows once each in turn has been swapped with row `swaps[i]`."""
    match swaps.producer:
        case Node(ops.convert, [Value(producer=Node(ops.lu) as factorisation)]):
            return factorisation.results[1]
    swaps, last = ops.cast(swaps, dtypes.int64), swaps.ndim - 1
    places, n = ops.positions(swaps.shape, last), swaps.shape[last]

    def step(i: Value, rows: Value) -> list[Value]:
        own = ops.broadcast_to(i, swaps.shape)
        other = ops.take_along(swaps, own, last)
        source = ops.select(ops.equal(places, other), own, places)
        return [ops.take_along(rows, ops.select(ops.equal(places, own), other, source), last)]

    return ops.repeat(ops.integer(n), [places], step, n)[0] if n else places


def _known_rows_after(swaps: Array) -> Array:
    rows = np.indices(swaps.shape)[-1]
    for *at, i in np.ndindex(swaps.shape):
        own, j = rows[tuple(at)], swaps[(*at, i)]
        own[i], own[j] = own[j], own[i]
    return rows


@implements_lapack(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Raw, b: Array, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    if trans not in (0, 1, 2):
        raise ValueError(f"trans must be 0, 1 or 2, not {trans!r}")
    lu, swaps = map(as_array, lu_and_piv)
    require_finite(check_finite, b)
    factors, x = _square_system(lu.conj() if trans == 2 else lu, b, False)
    rows = (
        as_value(_known_rows_after(swaps.known())) if swaps.is_known else _rows_after(swaps.read())
    )
    rows = ops.broadcast_to(rows, x.shape[:-1])
    x = x if trans else ops.with_rows(x, rows)
    for lower in (not trans, bool(trans)):
        x = ops.triangular_solve(factors, x, lower=lower, transposed=bool(trans), unit=lower)
    x = ops.with_rows(x, ops.argsort(rows, dimension=rows.ndim - 1)) if trans else x
    return like_columns(x, b)


@implements(scipy.linalg.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    matrices = square(a, check_finite)
    return ops.determinant(ops.cast(matrices, np.promote_types(matrices.dtype, float)))


@implements_exactly(scipy.linalg.norm)
def norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    require_finite(check_finite, a)
    is_from_blas = a.ndim == 1 and ord in (None, 2) and axis is None and not keepdims
    if not (is_from_blas and dtypes.is_inexact(a.dtype)):
        return dispatch.call(np.linalg.norm, (a, ord, axis, keepdims), {})
    # BLAS scales, so that the squares neither overflow nor vanish.
    largest: Array = held(np.max(abs(a), initial=0))
    scale = np.where((largest > 0) & np.isfinite(largest), largest, 1)
    return (la.norm(a / scale) * scale).item()


def _pseudoinverse(a: Value, atol: Array, rtol: Array, return_rank: bool) -> Any:
    for tolerance in (x for x in (atol, rtol) if x is not None):
        raise_if(as_value(tolerance < 0), ValueError, "atol and rtol must not be negative")
    cutoff = la.default_cutoff(a) if rtol is None else rtol
    if atol is None and not return_rank:
        return la.pseudoinverse(a, cutoff)
    s = la.svdvals(held(fresh(a)))
    if atol is not None:
        cutoff = cutoff + atol / np.maximum(np.max(s, -1, initial=0), np.finfo(s.dtype).tiny)
    inverse = la.pseudoinverse(a, cutoff)
    return (inverse, np.sum(la.significant(s, cutoff), -1)) if return_rank else inverse


@implements_lapack(scipy.linalg.pinv)
def pinv(
    a: Array,
    *,
    atol: Array = None,
    rtol: Array = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudoinverse(matrix(a, check_finite), atol, rtol, return_rank)


@implements_lapack(scipy.linalg.pinvh)
def pinvh(
    a: Array,
    atol: Array = None,
    rtol: Array = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    hermitian = la.as_hermitian(fresh(square(a, check_finite)), lower=lower)
    return _pseudoinverse(hermitian, atol, rtol, return_rank)


@implements_lapack(scipy.linalg.lstsq)
def lstsq(
    a: Array,
    b: Array,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    """For a tall matrix that lacks full rank, the residues are NaN, as from SciPy 1.18 on."""
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f"there is no LAPACK driver {lapack_driver!r}")
    if lapack_driver == "gelsy" and cond is not None:
        return NotImplemented  # it truncates a pivoted QR, which gives another solution
    require_finite(check_finite, b)
    left, right = stacks(fresh(matrix(a, check_finite)), columns(b))
    if left.shape[-2] != right.shape[-2]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not match")
    cutoff = float(np.finfo(left.dtype).eps) if cond is None else cond
    x, residues, rank, s = la.least_squares(left, right, cutoff)
    x, rank = x[..., 0] if b.ndim == 1 else x, rank.astype(int)
    if lapack_driver == "gelsy":
        return x, residues[..., :0], rank, None
    return x, residues[..., 0] if b.ndim == 1 and residues.size else residues, rank, s
