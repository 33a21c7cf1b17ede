"""Roots, logarithms and other functions that may be complex at a real matrix.

Where values are not known, such a result is taken to be real, and the program checks that it is.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy import linalg as la
from tracer.frontend.numpy.eigenproblems import Eigensystem, decided_now
from tracer.frontend.registry import Array, Operand, Raw
from tracer.frontend.scipy.linalg.arguments import implements_lapack, square
from tracer.frontend.scipy.linalg.exponential import expm
from tracer.frontend.scipy.operands import VERSION
from tracer.ir import Value
from tracer.recording.trace import lacks_values, prepared, raise_if


def _has_imaginary_part(x: Array, tolerance: float) -> Array:
    largest = np.max(abs(x), (-2, -1), keepdims=True, initial=0)
    return abs(x.imag) > tolerance * largest


def _narrowed(x: Array, is_complex: Array, a: Value, name: str) -> Array:
    """The complex `x = f(a)`, as a real array if `a` is one and SciPy's result would be."""
    if a.kind == "c":
        return x
    if not lacks_values():
        return x if decided_now(np.any(is_complex), f"the dtype of `{name}`") else x.real
    # The root of an eigenvalue that rounding has made negative is about this large.
    is_lost = _has_imaginary_part(x, 8 * float(np.finfo(a.dtype).eps) ** 0.5)
    cause = f"`{name}` of this real matrix is complex. In compiled code, give it a complex matrix."
    raise_if(as_value(is_lost), ValueError, cause)
    return x.real


def _power(a: Value, exponent: Operand, name: str, *, logarithms: int = 0) -> Array:
    exponents = ops.broadcast_to(as_value(exponent, dtypes.float64), a.shape[:-2])
    x, is_complex = map(fresh, ops.matrix_power.emit(a, exponents, logarithms=logarithms))
    return _narrowed(x, is_complex, a, name)


def _in_double(a: Value) -> Value:
    return ops.cast(a, np.promote_types(a.dtype, float))


@implements_lapack(scipy.linalg.sqrtm, on_host=True)
def sqrtm(A: Array, disp: bool = True, blocksize: Any = None) -> Any:
    root = _power(a := square(A, check_finite=VERSION < (1, 16)), 0.5, "sqrtm")
    if disp:
        return root
    return root, la.norm(root @ root - fresh(a), axis=(-2, -1)) ** 2 / la.norm(A, axis=(-2, -1))


@implements_lapack(scipy.linalg.logm, on_host=True)
def logm(A: Array, disp: bool = True) -> Any:
    logarithm = _power(a := _in_double(square(A)), 0.0, "logm", logarithms=1)
    if disp:
        return logarithm
    residual = fresh(expm(logarithm)) - fresh(a)
    return logarithm, la.matrix_norm(residual, ord=1) / la.matrix_norm(A, ord=1)


@implements_lapack(scipy.linalg.fractional_matrix_power, on_host=True)
def fractional_matrix_power(A: Array, t: Operand) -> Array:
    a, exponent = square(A), as_array(t)
    if exponent.ndim or exponent.dtype.kind == "c":
        return NotImplemented
    if exponent.is_known and (number := exponent.known().item()) == int(number):
        return np.copy(la.matrix_power(A, int(number)))
    return _power(_in_double(a), t, "fractional_matrix_power")


@implements_lapack(scipy.linalg.funm, on_host=True)
def funm(A: Array, func: Raw, disp: bool = True) -> Any:
    """By diagonalising. At a repeated eigenvalue, as in SciPy, that is of little use."""
    if not disp or A.ndim != 2:
        return NotImplemented
    system = Eigensystem.of(a := square(A), like=scipy.linalg.eig)
    is_defective = system.clusters == ops.DEFECTIVE
    raise_if(as_value(is_defective), LinAlgError, "`funm` needs a diagonalisable matrix")
    x = (system.vectors * prepared(func)(system.values)) @ system.duals
    is_complex = _has_imaginary_part(x, 1e3 * float(np.finfo(a.dtype).eps))
    return _narrowed(x.astype(system.values.dtype), is_complex, a, "funm")
