"""Factorisations and solves, on stacks of matrices. One that fails gives NaN."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from tracer.base import dtypes
from tracer.base.dtypes import INEXACT, NDArray
from tracer.ir import Op, Shape, Tensor, Trait, op, require

TypeRule = Callable[..., Any]


def on_each_matrix(
    name: str, function: Callable[..., Any], *traits: Trait
) -> Callable[[TypeRule], Op]:
    def declare(type_rule: TypeRule) -> Op:
        def evaluate(*arrays: NDArray, **attrs: Any) -> Any:
            types = type_rule(*(Tensor(a.shape, a.dtype) for a in arrays), **attrs)
            types = [types] if isinstance(types, Tensor) else types
            results = [np.full(t.shape, np.nan if t.kind in INEXACT else 0, t.dtype) for t in types]
            for at in np.ndindex(arrays[0].shape[:-2]) if arrays[0].size else ():
                with contextlib.suppress(np.linalg.LinAlgError):
                    parts = function(*(a[at] for a in arrays), **attrs)
                    for result, part in zip(results, parts, strict=True):
                        result[at] = part
            return results[0] if len(results) == 1 else results

        return op(name, evaluate, Trait.COSTLY, *traits)(type_rule)

    return declare


def _matrices(a: Tensor, *, square: bool) -> tuple[Sequence[int], int, int]:
    require(a.ndim >= 2 and a.kind in INEXACT and a.dtype.itemsize >= 4, "float matrices")
    *batch, rows, columns = a.shape
    require(rows == columns or not square, "square matrices")
    return batch, rows, columns


@on_each_matrix("ad.cholesky", lambda a: [np.linalg.cholesky(a)])
def cholesky(a: Tensor) -> Tensor:
    """The lower factor of a Hermitian matrix."""
    _matrices(a, square=True)
    return a


def _solve_triangular(a: NDArray, b: NDArray, lower: bool, transposed: bool, unit: bool) -> Any:
    options = {"lower": lower, "unit_diagonal": unit, "check_finite": False}
    return [scipy.linalg.solve_triangular(a, b, int(transposed), **options)]


@on_each_matrix("ad.triangular_solve", _solve_triangular)
def triangular_solve(a: Tensor, b: Tensor, *, lower: bool, transposed: bool, unit: bool) -> Tensor:
    """Solve with one triangle of `a`, or with its transpose; `unit` takes its diagonal as ones."""
    _matrices(a, square=True)
    require((a.shape[:-1], a.dtype) == (b.shape[:-1], b.dtype), "the sides must match")
    return b


def _lu(a: NDArray) -> Any:
    (getrf,) = scipy.linalg.get_lapack_funcs(["getrf"], [a])
    factors, swaps, _ = getrf(a)
    rows = np.arange(len(a))
    for i, j in enumerate(swaps):
        rows[[i, j]] = rows[[j, i]]
    return factors, rows, swaps


@on_each_matrix("ad.lu", _lu)
def lu(a: Tensor) -> list[Tensor]:
    """Both factors in one matrix, the order of the rows, and the row that each step swapped in."""
    batch, rows, columns = _matrices(a, square=False)
    return [a, *(Tensor((*batch, n), dtypes.int64) for n in (rows, min(rows, columns)))]


@on_each_matrix("ad.eigh", lambda a, lower: np.linalg.eigh(a, "L" if lower else "U"))
def eigh(a: Tensor, *, lower: bool) -> list[Tensor]:
    """Values and vectors of a Hermitian matrix. `lower` affects only the vectors' signs."""
    _matrices(a, square=True)
    return [Tensor(a.shape[:-1], dtypes.real_part(a.dtype)), a]


def _svd(a: NDArray, full: bool) -> Any:
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError  # LAPACK may never return
    return np.linalg.svd(a, full)


@on_each_matrix("ad.svd", _svd)
def svd(a: Tensor, *, full: bool) -> list[Tensor]:
    batch, rows, columns = _matrices(a, square=False)
    rank = min(rows, columns)
    return [
        Tensor((*batch, rows, rows if full else rank), a.dtype),
        Tensor((*batch, rank), dtypes.real_part(a.dtype)),
        Tensor((*batch, columns if full else rank, columns), a.dtype),
    ]


@on_each_matrix("ad.qr", lambda a, full: np.linalg.qr(a, "complete" if full else "reduced"))
def qr(a: Tensor, *, full: bool) -> list[Tensor]:
    batch, rows, columns = _matrices(a, square=False)
    require(rows >= columns, "tall matrices")
    inner = rows if full else columns
    return [Tensor((*batch, rows, inner), a.dtype), Tensor((*batch, inner, columns), a.dtype)]


def _cofactors(a: NDArray) -> Any:
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    if (determinant := np.linalg.det(a)) != 0 and np.isfinite(determinant):
        return [determinant * np.linalg.inv(a).T]
    u, s, vh = np.linalg.svd(a)
    others = np.prod(np.where(np.eye(len(s), dtype=bool), 1, s), axis=1)
    return [np.linalg.det(u @ vh) * ((u * others) @ vh).conj()]


@on_each_matrix("ad.cofactors", _cofactors)
def cofactors(a: Tensor) -> Tensor:
    """The derivative of the determinant, also of a singular matrix."""
    _matrices(a, square=True)
    return a


def _solve(a: NDArray, b: NDArray, factors: NDArray, rows: NDArray, transposed: bool) -> Any:
    return [np.linalg.solve(a.T if transposed else a, b)]


@on_each_matrix("ad.solve", _solve)
def solve(a: Tensor, b: Tensor, factors: Tensor, rows: Tensor, *, transposed: bool) -> Tensor:
    """Solve with `a` or its transpose. It takes the factors from `lu(a)`, which the VJP reuses."""
    require(factors == a and rows.shape == a.shape[:-1], "the factors of the matrix")
    return triangular_solve.type_rule(a, b, lower=True, transposed=transposed, unit=False)  # type: ignore[return-value]


def _function_of_matrix(name: str, shape_of: Callable[[Shape], Shape], *, square: bool) -> Op:
    """Declare an op that returns `value`, but is differentiated as a function of the matrix `a`.

    `value` comes from a factorisation, whose own derivative has poles that the function lacks.
    """

    def type_rule(a: Tensor, value: Tensor) -> Tensor:
        _matrices(a, square=square)
        require(value == Tensor(shape_of(a.shape), a.dtype), "the value of the function")
        return value

    return op(name, lambda a, value: value)(type_rule)


as_determinant = _function_of_matrix("ad.as_determinant", lambda s: s[:-2], square=True)
as_log_determinant = _function_of_matrix("ad.as_log_determinant", lambda s: s[:-2], square=True)
as_pseudoinverse = _function_of_matrix(
    "ad.as_pseudoinverse", lambda s: (*s[:-2], s[-1], s[-2]), square=False
)
