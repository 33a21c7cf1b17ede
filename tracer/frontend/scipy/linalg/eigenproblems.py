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
    matrix,
    require_square,
    signs_of,
    stacks,
)
from tracer.frontend.scipy.operands import require_finite
from tracer.ir import Value
from tracer.recording.trace import raise_if

_EVERYWHERE = -np.inf, np.inf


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


def _span(by_index: Any, count: int) -> tuple[int, int]:
    first, last = (0, count - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= first <= last < count:
        raise ValueError(f"the eigenvalues {first} to {last} are not among {count}")
    return first, last + 1


def _selected(w: Array, v: Array, signed: Function | None, by_index: Any, by_value: Any) -> Any:
    """A subset of the sorted values, and of the vectors if there is a way to get them `signed`."""
    key: Any = slice(*_span(by_index, w.shape[-1]))
    parts = [w[..., key], signed(v[..., key])] if signed else [w[..., key]]
    if by_value is not None:
        if w.ndim > 1:
            raise unsupported("a selection by value from a batch", "Select by index.")
        low, high = map(as_array, by_value)
        raise_if(as_value(~(low < high)), ValueError, "the interval of eigenvalues is empty")
        key = (low < w) & (w <= high)
        parts = [x[..., key] for x in parts]
    return tuple(parts) if signed else parts[0]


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


@implements_lapack(scipy.linalg.eigh, on_host=True)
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
    options: dict[str, Any] = {"lower": bool(lower), "type": type, "driver": driver}
    if subset_by_index is not None:
        options["subset_by_index"] = tuple(map(int, subset_by_index))
    if subset_by_value is not None:
        options["subset_by_value"] = _EVERYWHERE
    is_all = subset_by_index is None and subset_by_value is None
    # "evd" and "gvd" have XLA's signs. Those of the default, "evr", are only rounding noise.
    keeps_signs = is_all and driver in (None, "evr", "evd", "gvd")

    def signed(v: Array) -> Array:
        return (
            v if keeps_signs else v * signs_of(scipy.linalg.eigh, 1, v, first, *second, **options)
        )

    return _selected(w, v, None if eigvals_only else signed, subset_by_index, subset_by_value)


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
    options: Any = {"lower": lower, "type": type, "check_finite": check_finite, "driver": driver}
    return eigh(a, b, eigvals_only=True, **options, **subset)


def _subset(select: str | int, select_range: Any) -> tuple[Any, Any]:
    """The range by index and the range by value, or None."""
    kind = select.lower() if isinstance(select, str) else select
    if kind in ("a", "all", 0):
        return None, None
    if kind in ("v", "value", 1):
        return None, select_range
    if kind in ("i", "index", 2):
        return tuple(map(int, select_range)), None
    raise ValueError(f"select must be 'a', 'v' or 'i', not {select!r}")


@implements_lapack(scipy.linalg.eig_banded, on_host=True)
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
    band = matrix(a_band, check_finite)
    dense = np.where((rows >= 0) & (rows < width), fresh(band)[..., rows % width, j], 0)
    w, v = map(fresh, la.eigh(dense, "L" if lower else "U"))
    by_index, by_value = _subset(select, select_range)
    options = {"lower": bool(lower), "select": select, "select_range": by_index or _EVERYWHERE}

    def signed(v: Array) -> Array:
        return v * signs_of(scipy.linalg.eig_banded, 1, v, band, **options)

    return _selected(w, v, None if eigvals_only else signed, by_index, by_value)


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
    band = ops.concatenate(*rows, dimension=rows[0].ndim - 2)
    by_index, by_value = _subset(select, select_range)
    if lapack_driver == "auto" and (by_index or by_value is not None):
        lapack_driver = "stebz"
    span = _span(by_index, d.shape[-1])
    w, v, _ = map(fresh, ops.tridiagonal_eigh.emit(band, span=span, driver=lapack_driver))
    return _selected(w, v, None if eigvals_only else lambda v: v, None, by_value)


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
