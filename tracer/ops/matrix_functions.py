"""Functions of matrices and matrix equations, which the host evaluates by way of Schur forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Op, Tensor, Trait, require
from tracer.ops.factorising import TypeRule, on_each_matrix


def _on_the_host(name: str, function: Callable[..., Any]) -> Callable[[TypeRule], Op]:
    """Declare an op that gives NaN for input that SciPy rejects, as a discarded branch may hold."""

    def checked(*arrays: NDArray, **attrs: Any) -> Any:
        try:
            return function(*map(np.asarray_chkfinite, arrays), **attrs)
        except ValueError as error:
            raise np.linalg.LinAlgError from error

    return on_each_matrix(name, checked, Trait.HOST)


def _power_times_logarithms(a: NDArray, exponent: float, logarithms: int) -> Any:
    if exponent == 0.5:
        result = scipy.linalg.sqrtm(a)
    else:
        result = scipy.linalg.fractional_matrix_power(a, exponent)
    if not logarithms:
        return result
    return result @ np.linalg.matrix_power(scipy.linalg.logm(a), logarithms)


def _matrix_power(a: NDArray, exponent: NDArray, *directions: NDArray, logarithms: int) -> Any:
    if not directions:
        result = _power_times_logarithms(a, float(exponent), logarithms)
        return result, np.iscomplexobj(result)
    if not all(e.any() for e in directions):
        return 0, True
    # A function of [[T, E], [0, T]] has the Fréchet derivative along E in its corner.
    block, basis = scipy.linalg.schur(a.astype(np.promote_types(a.dtype, float)))
    if block.dtype.kind != "c":  # this leaves real eigenvalues real, so on their side of the cut
        block, basis = scipy.linalg.rsf2csf(block, basis)
    n, size, scale = len(a), abs(block).max() or 1.0, 1.0
    for e in directions:
        scale *= (ratio := abs(e).max() / size)
        corner = np.kron(np.eye(len(block) // n), basis.conj().T @ e @ basis / ratio)
        block = np.block([[block, corner], [np.zeros_like(block), block]])
    corner = _power_times_logarithms(block, float(exponent), logarithms)[:n, -n:]
    return basis @ corner @ basis.conj().T * scale, True


@_on_the_host("ad.matrix_power", _matrix_power)
def matrix_power(a: Tensor, exponent: Tensor, *directions: Tensor, logarithms: int) -> list[Tensor]:
    """The Fréchet derivative of `a ** exponent * log(a) ** logarithms` along all `directions`.

    The result is complex. The second one tells whether SciPy's is.
    """
    result = Tensor(a.shape, np.promote_types(a.dtype, dtypes.complex64))
    require(exponent == Tensor(a.shape[:-2], dtypes.float64), "an exponent for each matrix")
    require(all(e == result for e in directions), "complex directions")
    return [result, Tensor(a.shape[:-2], dtypes.bool_)]


@_on_the_host("ad.polar_factor", lambda a: scipy.linalg.polar(a)[:1])
def polar_factor(a: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns."""
    require(a.shape[-2] >= a.shape[-1], "tall matrices")
    return a


@_on_the_host("ad.sylvester", lambda a, b, c: [scipy.linalg.solve_sylvester(a, b, c)])
def sylvester(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Solve `a x + x b = c`."""
    require(c.shape == (*a.shape[:-1], b.shape[-1]) and a.dtype == b.dtype == c.dtype, "like sides")
    return c


def _riccati(a: NDArray, b: NDArray, q: NDArray, r: NDArray, s: NDArray, **form: bool) -> Any:
    solve = (
        scipy.linalg.solve_discrete_are if form["discrete"] else scipy.linalg.solve_continuous_are
    )
    return [solve(a, b, q, r, None, s if s.any() else None, form["balanced"])]


@_on_the_host("ad.riccati", _riccati)
def riccati(a: Tensor, b: Tensor, q: Tensor, r: Tensor, s: Tensor, **form: bool) -> Tensor:
    """The stabilising solution of an algebraic Riccati equation, `discrete` or not."""
    require(a == q and b == s and r.shape[-2:] == b.shape[-1:] * 2, "like sides")
    return a


# Rounding decides the order and the signs in the following forms, so they have no derivative.


def _schur(a: NDArray, sort: str | None) -> Any:
    return (*scipy.linalg.schur(a, sort=sort), 0)[:3]


@_on_the_host("ad.schur", _schur)
def schur(a: Tensor, *, sort: str | None) -> list[Tensor]:
    """The form, the basis, and how many eigenvalues `sort` has moved to the front."""
    return [a, a, Tensor(a.shape[:-2], dtypes.int64)]


@_on_the_host("ad.rsf2csf", scipy.linalg.rsf2csf)
def complex_schur(form: Tensor, basis: Tensor) -> list[Tensor]:
    return [Tensor(form.shape, np.promote_types(form.dtype, dtypes.complex64))] * 2


@_on_the_host("ad.hessenberg", lambda a: scipy.linalg.hessenberg(a, calc_q=True))
def hessenberg(a: Tensor) -> list[Tensor]:
    return [a, a]


def _qr_pivots(a: NDArray) -> Any:
    return scipy.linalg.qr(a, mode="r", pivoting=True, check_finite=False)[1:]


@on_each_matrix("ad.qr_pivots", _qr_pivots, Trait.HOST)
def qr_pivots(a: Tensor) -> Tensor:
    """The order in which a rank-revealing QR takes the columns."""
    return Tensor((*a.shape[:-2], a.shape[-1]), dtypes.int64)
