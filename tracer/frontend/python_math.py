"""Traced versions of the functions of `math`."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array, as_value
from tracer.frontend.registry import (
    Array,
    Function,
    Raw,
    implements_exactly,
)
from tracer.recording.trace import raise_if


def _as_float(x: Any) -> Array:
    x = as_array(x)
    if x.dtype.kind == "c" or x.size != 1:
        raise TypeError(f"must be real number, not {x.type}")
    return x.reshape(()).astype(float)


def implement_math(function: Function, formula: Function, *, is_partial: bool = False) -> None:
    """`is_partial` marks a function that raises where NumPy's gives NaN or an infinity."""
    formula = inspect.unwrap(formula)  # SciPy may wrap its ufuncs

    @implements_exactly(function)
    def on_floats(*arguments: Raw) -> Array:
        floats = [_as_float(x) for x in arguments]
        result = formula(*floats)
        if is_partial:
            were_finite = functools.reduce(np.logical_and, map(np.isfinite, floats))
            failed = as_value(were_finite & ~np.isfinite(result))
            raise_if(failed, ValueError, "math domain error")
        return result.item()


def _log(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_SAME_AS_NUMPY = (
    "atan atan2 asinh cbrt copysign cos cosh degrees exp exp2 expm1 fabs isfinite isinf isnan "
    "radians sin sinh tan tanh"
)
_SAME_WHERE_DEFINED = "acos acosh asin atanh fmod log10 log1p log2 pow sqrt"

for _name in _SAME_AS_NUMPY.split():
    implement_math(getattr(math, _name), getattr(np, _name))
for _name in _SAME_WHERE_DEFINED.split():
    implement_math(getattr(math, _name), getattr(np, _name), is_partial=True)
implement_math(math.log, _log, is_partial=True)
implement_math(math.hypot, lambda *sides: functools.reduce(np.hypot, sides, 0.0))


@implements_exactly(math.fsum)
def fsum(terms: Array) -> Array:
    return np.sum(terms, dtype=float).item()


@implements_exactly(math.dist)
def dist(p: Array, q: Array) -> Array:
    if p.shape != q.shape:
        raise ValueError("both points must have the same number of dimensions")
    return np.hypot.reduce(np.subtract(p, q, dtype=float)).item()


@implements_exactly(math.isclose)
def isclose(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Array:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return ((a == b) | np.isfinite(a - b) & (abs(a - b) <= allowed)).item()
