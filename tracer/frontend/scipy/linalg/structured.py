"""Matrices that a few vectors define, and systems with them."""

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
from tracer.frontend.numpy import linalg as la
from tracer.frontend.numpy.ufuncs import broadcast_shape
from tracer.frontend.registry import Array, Function, Raw, implements
from tracer.frontend.scipy.linalg.arguments import (
    columns,
    common_dtype,
    implements_lapack,
    like_columns,
    matrix,
    require_square,
    system,
)
from tracer.frontend.scipy.operands import VERSION, require_finite
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _laid_out(values: Array, shape: tuple[int, int], place: Callable[..., Value]) -> Array:
    """The matrices with `values[..., place(i, j)]` in row `i` and column `j`."""
    index, last = place(ops.positions(shape, 0), ops.positions(shape, 1)), values.ndim - 1
    elements = ops.gather(as_value(values), index, axes=(last,))
    return fresh(ops.transposed(elements, (*range(2, last + 2), 0, 1)))


def _joined(*vectors: Array) -> Array:
    batch, dtype = broadcast_shape([x.shape[:-1] for x in vectors]), np.result_type(*vectors)
    parts = [ops.broadcast_to(as_value(x, dtype), (*batch, x.shape[-1])) for x in vectors]
    return fresh(ops.concatenate(*parts, dimension=len(batch)))


def _padded(x: Array, before: int, after: int) -> Array:
    return fresh(ops.pad_axis(as_value(x), x.ndim - 1, before, after))


def _column_and_row(c: Array, r: Array) -> tuple[Array, Array]:
    c = np.atleast_1d(c)
    return c, c.conj() if r is None else np.atleast_1d(r)


def _toeplitz(c: Array, r: Array) -> Array:
    shape = c.shape[-1], r.shape[-1]
    return _laid_out(_joined(r[..., :0:-1], c), shape, lambda i, j: i - j + (shape[1] - 1))


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Array, r: Array = None) -> Array:
    return _toeplitz(*(x.ravel() if VERSION < (1, 17) else x for x in _column_and_row(c, r)))


@implements(scipy.linalg.circulant)
def circulant(c: Array) -> Array:
    c = np.atleast_1d(c)
    return _toeplitz(c, np.roll(c[..., ::-1], 1, -1))


@implements(scipy.linalg.hankel)
def hankel(c: Array, r: Array = None) -> Array:
    if VERSION > (1, 18) and (c.ndim > 1 or np.ndim(r) > 1):
        return NotImplemented  # SciPy has announced that it will stop flattening these
    c, r = c.ravel(), np.zeros_like(c).ravel() if r is None else r.ravel()
    return _laid_out(_joined(c, r[1:]), (len(c), len(r)), lambda i, j: i + j)


@implements(scipy.linalg.convolution_matrix)
def convolution_matrix(a: Array, n: int, mode: str = "full") -> Array:
    if n <= 0 or not a.ndim or not a.shape[-1] or mode not in ("full", "same", "valid"):
        raise ValueError(
            "expected a vector, a positive `n`, and the mode 'full', 'same' or 'valid'"
        )
    short, long = sorted((n, a.shape[-1]))
    rows = {"full": long + short - 1, "same": long, "valid": long - short + 1}[mode]
    first = n - 1 + (long + short - 1 - rows) // 2
    return _laid_out(_padded(a, n - 1, n - 1), (rows, n), lambda i, j: i - j + first)


def _with_first_row(row: Array, below: Array) -> Array:
    """The matrices that have only these in their first row and just below the diagonal."""
    n = row.shape[-1]

    def place(i: Value, j: Value) -> Value:
        return ops.select(ops.equal(i, 0), j, ops.select(ops.equal(i, j + 1), j + n, 2 * n - 1))

    return _laid_out(_padded(_joined(row, below), 0, 1), (n, n), place)


def _monic(a: Array) -> Array:
    raise_if(as_value(a[..., 0] == 0), ValueError, "the leading coefficient must not be zero")
    return -a[..., 1:] / a[..., :1]


@implements(scipy.linalg.companion)
def companion(a: Array) -> Array:
    if not a.ndim or a.shape[-1] < 2:
        raise ValueError("a companion matrix needs at least two coefficients")
    return _with_first_row(row := _monic(a), np.ones_like(row[..., 1:]))


@implements(scipy.linalg.leslie)
def leslie(f: Array, s: Array) -> Array:
    f, s = np.atleast_1d(f), np.atleast_1d(s)
    if f.shape[-1] != s.shape[-1] + 1 or not s.shape[-1]:
        raise ValueError("`f` must be one longer than `s`, which must not be empty")
    return _with_first_row(f, s)


@implements(scipy.linalg.fiedler)
def fiedler(a: Array) -> Array:
    if not (a.ndim and a.size):
        return NotImplemented
    return abs(a[..., :, None] - a[..., None, :])


@implements(scipy.linalg.fiedler_companion)
def fiedler_companion(a: Array) -> Array:
    if not a.ndim or a.shape[-1] < 3:
        return NotImplemented
    # It is linear in the coefficients, so SciPy can tell where each goes.
    n, row = a.shape[-1], _monic(a)
    places = scipy.linalg.fiedler_companion(np.r_[1, -np.arange(2, n + 1)]).astype(int)
    return _joined(as_array(np.array([0, 1], row.dtype)), row)[..., places]


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Array) -> Array:
    blocks = [np.atleast_2d(x) for x in arrs]
    batch, dtype = broadcast_shape([x.shape[:-2] for x in blocks]), np.result_type(*blocks)
    rows, before, width = [], 0, sum(x.shape[-1] for x in blocks)
    for x in blocks:
        block = ops.broadcast_to(as_value(x, dtype), (*batch, *x.shape[-2:]))
        rows.append(ops.pad_axis(block, len(batch) + 1, before, width - before - x.shape[-1]))
        before += x.shape[-1]
    return ops.concatenate(*rows, dimension=len(batch))


@implements_lapack(scipy.linalg.khatri_rao)
def khatri_rao(a: Array, b: Array) -> Array:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"expected matrices with as many columns, not {a.shape} and {b.shape}")
    products = a[..., :, None, :] * b[..., None, :, :]
    return products.reshape(*products.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])


@implements(scipy.linalg.diagsvd)
def diagsvd(s: Array, M: int, N: int) -> Array:
    if not s.ndim or s.shape[-1] != min(M, N):
        raise ValueError("there must be as many values as the shorter side is long")
    return _laid_out(_padded(s, 1, 0), (M, N), lambda i, j: ops.select(ops.equal(i, j), i + 1, 0))


def _toeplitz_arguments(c_or_cr: Any, x: Array, check_finite: bool) -> list[Array]:
    given = map(as_array, c_or_cr) if isinstance(c_or_cr, tuple) else (as_array(c_or_cr), None)
    require_finite(check_finite, *(arrays := (*_column_and_row(*given), x)))
    return [a.astype(common_dtype(*arrays, least=dtypes.float64)) for a in arrays]


@implements_lapack(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Raw, b: Array, check_finite: bool = True) -> Value:
    c, r, b = _toeplitz_arguments(c_or_cr, b, check_finite)
    if c.shape[-1] != r.shape[-1]:
        raise ValueError("the first column and the first row must be equally long")
    return like_columns(la.solved(*system(_toeplitz(c, r), b, False)), b)


@implements_lapack(scipy.linalg.matmul_toeplitz)
def matmul_toeplitz(
    c_or_cr: Raw, x: Array, check_finite: bool = False, workers: int | None = None
) -> Value:
    c, r, x = _toeplitz_arguments(c_or_cr, x, check_finite)
    if r.shape[-1] != columns(x).shape[-2]:
        raise ValueError(f"the matrix has {r.shape[-1]} columns, but `x` is {x.shape}")
    cycle = _joined(c, r[..., :0:-1])[..., None]
    spectrum = np.fft.fft(cycle, axis=-2) * np.fft.fft(columns(x), cycle.shape[-2], -2)
    product = np.fft.ifft(spectrum, axis=-2)[..., : c.shape[-1], :]
    return like_columns(ops.cast(as_value(product), x.dtype), x)


@implements_lapack(scipy.linalg.solve_circulant)
def solve_circulant(
    c: Array,
    b: Array,
    singular: str = "raise",
    tol: Array = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Array:
    c, b = np.moveaxis(np.atleast_1d(c), caxis, -1), np.moveaxis(np.atleast_1d(b), baxis, -1)
    if c.shape[-1] != b.shape[-1]:
        raise ValueError(f"the lengths {c.shape[-1]} and {b.shape[-1]} do not match")
    spectrum = np.fft.fft(c)
    if tol is None:
        tol = np.max(abs(spectrum), -1) * c.shape[-1] * np.finfo(float).eps
    is_null = abs(spectrum) <= tol[..., None]
    if singular == "raise":
        raise_if(as_value(is_null), LinAlgError, "the circulant matrix is nearly singular")
    x = np.fft.ifft(np.where(is_null, 0, np.fft.fft(b) / np.where(is_null, 1, spectrum)))
    return np.moveaxis(x if "c" in (c.dtype.kind, b.dtype.kind) else x.real, -1, outaxis)


def _register_symmetry(function: Function, mirrored: Callable[[Array], Array]) -> None:
    @implements(function)
    def has_symmetry(a: Array, atol: Array = None, rtol: Array = None) -> Array:
        require_square(matrix(a, check_finite=False))
        atol, rtol = (0 if x is None else x for x in (atol, rtol))
        return np.all(np.isclose(a, mirrored(a), rtol, atol), (-2, -1))


_register_symmetry(scipy.linalg.issymmetric, lambda a: a.mT)
_register_symmetry(scipy.linalg.ishermitian, lambda a: a.mT.conj())
