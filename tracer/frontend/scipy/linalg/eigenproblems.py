"""Eigenvalues and eigenvectors, also of pencils."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.numpy import linalg as la
from tracer.frontend.numpy.eigenproblems import Eigensystem
from tracer.frontend.registry import Array, Function, Raw, unsupported
from tracer.frontend.scipy.linalg.arguments import (
    common_dtype,
    implements_lapack,
    require_finite,
    require_square,
    stacks,
)
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _pencil(a: Array, b: Array, check_finite: bool) -> list[Value]:
    given = [a] if b is None else [a, b]
    if a.ndim < 2 or a.shape[-2:] != given[-1].shape[-2:]:
        raise ValueError("expected square matrices of one shape")
    require_finite(check_finite, *given)
    require_square(*(matrices := stacks(*given)))
    return matrices


def _values(system: Eigensystem, homogeneous: bool) -> Array:
    w = system.values
    return np.stack([w, np.ones_like(w)], -2) if homogeneous else w


@implements_lapack(scipy.linalg.eig, on_host=True)
def eig(
    a: Array,
    b: Array = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """A pencil's complex vectors have no set phase in LAPACK. Here it is as for one matrix."""
    if homogeneous_eigvals and b is not None:
        return NotImplemented  # nor have the pairs a set scale
    matrices = _pencil(a, b, check_finite)
    like: Function = scipy.linalg.eig if left or right else scipy.linalg.eigvals
    system = Eigensystem.of(*matrices, like=like)
    vectors = [side() for side, wanted in ((system.left, left), (system.right, right)) if wanted]
    if vectors and matrices[0].kind != "c" and system.is_known_to_be_real():
        vectors = [v.real for v in vectors]
    w = _values(system, homogeneous_eigvals)
    return (w, *vectors) if vectors else w


@implements_lapack(scipy.linalg.eigvals, on_host=True)
def eigvals(
    a: Array,
    b: Array = None,
    *,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    return eig(a, b, False, False, False, False, check_finite, homogeneous_eigvals)


def _chosen(w: Array, by_index: Any, by_value: Any) -> Any:
    """The key that selects among the sorted eigenvalues `w`."""
    if by_value is not None:
        if w.ndim > 1:
            raise unsupported("a selection by value from a batch", "Select by index.")
        low, high = map(as_array, by_value)
        raise_if(as_value(~(low < high)), ValueError, "the interval of eigenvalues is empty")
        return (low < w) & (w <= high)
    if by_index is None:
        return slice(None)
    first, last = map(int, by_index)
    if not 0 <= first <= last < w.shape[-1]:
        raise ValueError(f"the eigenvalues {first} to {last} are not among {w.shape[-1]}")
    return slice(first, last + 1)


def _over(factor: Value, x: Value, *, daggered: bool = False) -> Value:
    factor = ops.conjugate(factor) if daggered else factor
    return ops.triangular_solve(factor, x, lower=True, transposed=daggered, unit=False)


def _definite_pencil(a: Value, b: Value, lower: bool, type: int) -> tuple[Value, Value]:
    """By reduction to one matrix, with the Cholesky factor of `b`."""
    a = la.as_hermitian(fresh(a), lower=lower)
    factor = la.cholesky(fresh(b if lower else ops.dagger(b)))
    if type == 1:
        reduced = _over(factor, ops.dagger(_over(factor, a)))
    else:
        reduced = ops.matmul(ops.dagger(factor), a, factor)
    w, v = la.eigh(fresh(reduced), "L" if lower else "U")
    return w, ops.matmul(factor, v) if type == 3 else _over(factor, v, daggered=True)


@implements_lapack(scipy.linalg.eigh)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Raw = None,
    driver: str | None = None,
) -> Any:
    if subset_by_index is not None and subset_by_value is not None:
        raise ValueError("a subset is either by index or by value")
    if type not in (1, 2, 3):
        raise ValueError(f"type must be 1, 2 or 3, not {type!r}")
    if driver not in (None, *(("ev", "evd", "evr", "evx") if b is None else ("gv", "gvd", "gvx"))):
        raise ValueError(f"{driver!r} is not a LAPACK driver for this problem")
    first, *second = _pencil(a, b, check_finite)
    if second:
        w, v = map(fresh, _definite_pencil(first, second[0], lower, type))
    else:
        w, v = map(fresh, la.eigh(fresh(first), "L" if lower else "U"))
    key = _chosen(w, subset_by_index, subset_by_value)
    return w[..., key] if eigvals_only else (w[..., key], v[..., key])


@implements_lapack(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Raw = None,
    driver: str | None = None,
) -> Any:
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    return eigh(a, b, lower=lower, type=type, check_finite=check_finite, driver=driver, **subset)[0]


def _subset(select: str | int, select_range: Any) -> dict[str, Any]:
    kind = select.lower() if isinstance(select, str) else select
    if kind in ("a", "all", 0):
        return {}
    if kind not in ("v", "value", 1, "i", "index", 2):
        raise ValueError(f"select must be 'a', 'v' or 'i', not {select!r}")
    return {"subset_by_value" if kind in ("v", "value", 1) else "subset_by_index": select_range}


@implements_lapack(scipy.linalg.eig_banded)
def eig_banded(
    a_band: Array,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: str = "a",
    select_range: Raw = None,
    max_ev: int = 0,
    check_finite: bool = True,
) -> Any:
    width, n = a_band.shape[-2:]
    i, j = np.ogrid[:n, :n]
    rows = i - j + (0 if lower else width - 1)
    require_finite(check_finite, a_band)
    dense = np.where((rows >= 0) & (rows < width), a_band[..., rows % width, j], 0)
    options = _subset(select, select_range)
    return eigh(dense, lower=lower, eigvals_only=eigvals_only, check_finite=False, **options)


@implements_lapack(scipy.linalg.eigvals_banded)
def eigvals_banded(
    a_band: Array,
    lower: bool = False,
    overwrite_a_band: bool = False,
    select: str = "a",
    select_range: Raw = None,
    check_finite: bool = True,
) -> Any:
    return eig_banded(a_band, lower, True, False, select, select_range, 0, check_finite)


@implements_lapack(scipy.linalg.eigh_tridiagonal, on_host=True)
def eigh_tridiagonal(
    d: Array,
    e: Array,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Raw = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    dtype = common_dtype(d, e)
    if dtype.kind == "c":
        raise TypeError("a tridiagonal matrix must be real")
    if min(d.ndim, e.ndim) < 1 or d.shape[-1] != e.shape[-1] + 1:
        raise ValueError(f"`d` must be one longer than `e`, but they are {d.shape} and {e.shape}")
    require_finite(check_finite, d, e)
    rows = stacks(d[..., None, :], np.pad(e[..., None, :], [(0, 0)] * e.ndim + [(0, 1)]))
    band, subset = ops.concatenate(*rows, dimension=rows[0].ndim - 2), _subset(select, select_range)
    span = _chosen(d, subset.get("subset_by_index"), None).indices(d.shape[-1])[:2]
    w, v, _ = map(fresh, ops.tridiagonal_eigh.emit(band, span=span, driver=lapack_driver))
    key = _chosen(w, None, subset.get("subset_by_value"))
    return w[..., key] if eigvals_only else (w[..., key], v[..., key])


@implements_lapack(scipy.linalg.eigvalsh_tridiagonal, on_host=True)
def eigvalsh_tridiagonal(
    d: Array,
    e: Array,
    select: str = "a",
    select_range: Raw = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)
