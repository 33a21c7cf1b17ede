"""The solvers of `scipy.linalg`. `overwrite_*` only permits a write, so it is ignored."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.frontend.numpy.linalg import cholesky, inv, like_right_side, linear_system, solve
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _require_finite(check_finite: bool, *arrays: Operand) -> None:
    for a in arrays if check_finite else ():
        raise_if(as_value(~np.isfinite(a)), ValueError, "array must not contain infs or NaNs")


@implements(scipy.linalg.solve_triangular, returns=Returns.NEW_ANY_ORDER)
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
    _require_finite(check_finite, a, b)
    left, right = linear_system(a.conj() if trans in (2, "C") else a, b)
    if not unit_diagonal:
        raise_if(ops.equal(ops.diagonal_of(left), 0), LinAlgError, "singular matrix")
    form = {"lower": bool(lower), "transposed": trans not in (0, "N"), "unit": bool(unit_diagonal)}
    return like_right_side(ops.triangular_solve(left, right, **form), b)


@implements(scipy.linalg.cho_solve, returns=Returns.NEW_ANY_ORDER)
def cho_solve(
    c_and_lower: Raw, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    factor, lower = as_array(c_and_lower[0]), bool(c_and_lower[1])
    _require_finite(check_finite, factor, b)
    triangle, solution = linear_system(factor, b)
    for is_first in (True, False):
        is_daggered = is_first != lower
        solution = ops.triangular_solve(
            ops.conjugate(triangle) if is_daggered else triangle,
            solution,
            lower=lower,
            transposed=is_daggered,
            unit=False,
        )
    return like_right_side(solution, b)


@implements(scipy.linalg.cholesky, returns=Returns.NEW_ANY_ORDER)
def scipy_cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    _require_finite(check_finite, a)
    return cholesky(a, upper=not lower)


@implements(scipy.linalg.cho_factor, returns=Returns.NEW_ANY_ORDER)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, bool]:
    """SciPy leaves the other triangle unspecified; here it is zero."""
    return scipy_cholesky(a, lower, overwrite_a, check_finite), lower


@implements(scipy.linalg.solve, returns=Returns.NEW_ANY_ORDER)
def scipy_solve(a: Array, b: Array, *, check_finite: bool = True) -> Value:
    _require_finite(check_finite, a, b)
    return solve(a, b)


@implements(scipy.linalg.inv, returns=Returns.NEW_ANY_ORDER)
def scipy_inv(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    _require_finite(check_finite, a)
    return inv(a)
