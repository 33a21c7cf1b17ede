"""The eigenproblems that the host solves: of a general matrix or pencil, and a tridiagonal one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Tensor, Trait, require
from tracer.ops.factorising import on_each_matrix

DEFECTIVE = -1
"""The cluster of an eigenvalue that lacks a full set of vectors, or is infinite."""

_ALWAYS_IN_ONE_ORDER = 75
"""Above this size, rounding decides in which order LAPACK finds the eigenvalues."""


def _matching(found: NDArray, wanted: NDArray) -> NDArray:
    """The permutation that takes `found` to about `wanted`."""
    distances = np.nan_to_num(abs(wanted[:, None] - found), nan=0, posinf=np.finfo("f").max)
    order = np.empty(len(found), int)
    for i, row in enumerate(distances):
        order[i] = row.argmin()
        distances[:, order[i]] = np.inf
    return order


def _clusters(w: NDArray, errors: NDArray) -> NDArray:
    """For each eigenvalue, the first of those that rounding does not tell from it."""
    # The smaller error counts, since that of a defective one is vastly overestimated.
    alike = abs(w[:, None] - w) <= np.fmin(errors[:, None], errors)
    alike |= np.eye(len(w), dtype=bool)
    labels = np.arange(len(w))
    while ((lowest := np.where(alike, labels, len(w)).min(1)) != labels).any():
        labels = lowest
    return labels


def _duals(a: NDArray, w: NDArray, left: NDArray, right: NDArray, images: NDArray) -> Any:
    """The rows of the inverse of `images`. Each is accurate even if others do not exist."""
    eps, rows = float(np.finfo(a.dtype).eps), left.conj().T
    duals = rows / np.sum(rows * images.T, 1, keepdims=True)
    sensitivity = np.sum((abs(duals) @ abs(a)) * abs(right).T, 1)
    largest = abs(w).max(where=np.isfinite(w), initial=0)
    errors = 8 * math.sqrt(len(w)) * eps * np.fmax(sensitivity, largest)
    labels = _clusters(w, errors)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        own = labels == label
        overlaps = rows[own] @ images[:, own]
        if np.linalg.svdvals(overlaps)[-1] > eps**0.25 * abs(images[:, own]).max():
            duals[own] = np.linalg.solve(overlaps, rows[own])
        else:
            labels[own] = DEFECTIVE
    labels[~(np.isfinite(w) & np.isfinite(duals).all(1))] = DEFECTIVE
    return np.where(labels[:, None] == DEFECTIVE, rows, duals), labels


def _eig(a: NDArray, *b: NDArray, like: Callable[..., Any]) -> Any:
    if not all(np.isfinite(x).all() for x in (a, *b)):
        raise np.linalg.LinAlgError
    is_numpys = like in (np.linalg.eig, np.linalg.eigvals)  # which work in double precision
    wide = a.astype(np.promote_types(a.dtype, float)) if is_numpys else a
    w, left, right = scipy.linalg.eig(wide, *b, left=True, check_finite=False)
    if len(a) > _ALWAYS_IN_ONE_ORDER and like is not scipy.linalg.eig:
        theirs = like(a, *b)
        order = _matching(w, theirs[0] if like is np.linalg.eig else theirs)
        w, left, right = w[order], left[:, order], right[:, order]
        if like is np.linalg.eig:
            right = right * np.where(np.vecdot(right, theirs[1], axis=0).real < 0, -1, 1)
    duals, clusters = _duals(a, w, left, right, b[0] @ right if b else right)
    return w, right, duals, left, clusters


@on_each_matrix("ad.eig", _eig, Trait.HOST)
def eig(a: Tensor, *b: Tensor, like: Callable[..., Any]) -> list[Tensor]:
    """Solve `a v = w v` or `a v = w b v`, in the order of the library's function `like`.

    The results are the values, the right vectors `V`, the inverse of `b V`, LAPACK's left vectors,
    and each value's cluster. The last two have no derivative. That of `V` holds up to a factor
    for each column, so its user must normalise it.
    """
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2] and b in ((), (a,)), "square matrices")
    matrix = Tensor(a.shape, np.promote_types(a.dtype, dtypes.complex64))
    values = Tensor(a.shape[:-1], matrix.dtype)
    return [values, matrix, matrix, matrix, Tensor(values.shape, dtypes.int64)]


def _tridiagonal_eigh(band: NDArray, span: tuple[int, int], driver: str) -> Any:
    if not np.isfinite(band).all():
        raise np.linalg.LinAlgError
    (start, stop), d, e = span, band[0], band[1, :-1]
    if span == (0, len(d)):
        w, v = scipy.linalg.eigh_tridiagonal(d, e, lapack_driver=driver)
        around = np.r_[-np.inf, w, np.inf]
    else:
        w, v = scipy.linalg.eigh_tridiagonal(d, e, False, "i", (start, stop - 1), True, 0, driver)
        before, after = (
            scipy.linalg.eigvalsh_tridiagonal(d, e, "i", (i, i)) if 0 <= i < len(d) else end
            for i, end in ((start - 1, -np.inf), (stop, np.inf))
        )
        around = np.r_[before, w, after]
    is_close = np.diff(around) <= 32 * np.finfo(band.dtype).eps * abs(band).max()
    return w, v, is_close[:-1] | is_close[1:]


@on_each_matrix("ad.tridiagonal_eigh", _tridiagonal_eigh, Trait.HOST)
def tridiagonal_eigh(band: Tensor, *, span: tuple[int, int], driver: str) -> list[Tensor]:
    """A `span` of the values of a symmetric matrix, their vectors, and which are repeated."""
    *batch, rows, n = band.shape
    require(rows == 2 and band.kind == "f", "the diagonal, and the one below it")
    values = Tensor((*batch, span[1] - span[0]), band.dtype)
    vectors = Tensor((*batch, n, values.shape[-1]), band.dtype)
    return [values, vectors, Tensor(values.shape, dtypes.bool_)]
