"""Traced versions of `math`, and of the built-ins that would compute or expose a stand-in."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.frontend.registry import (
    Array,
    Function,
    Raw,
    implements_exactly,
)
from tracer.recording.trace import active_scope, raise_if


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


def _is_real_scalar(x: Any) -> bool:
    if isinstance(x, ArrayLike):
        return x.python_kind is not PythonKind.ARRAY and x.type.kind != "c"
    return isinstance(x, (int, float, np.integer, np.floating))


def _is_traced_float(x: Any) -> bool:
    return isinstance(x, ArrayLike) and dtypes.is_inexact(x.dtype)


def _choice(builtin: Function, beats: Callable[[Any, Any], Any]) -> Function:
    def choose(best: Any, other: Any) -> Any:
        chosen = np.where(beats(other, best), other, best)[()]
        are_numbers = not any(isinstance(x, np.generic) for x in (best, other))
        return chosen.item() if are_numbers else chosen

    @functools.wraps(builtin)
    def without_branching(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args or active_scope() is None:
            return builtin(*args, **kwargs)
        items = list(args[0] if len(args) == 1 else args)
        if not (any(map(_is_traced_float, items)) and all(map(_is_real_scalar, items))):
            return builtin(items)
        # Python returns one of the items as it is, so the dtype must not depend on which.
        typed = {x.dtype for x in items if isinstance(x, np.generic) or _is_traced_float(x)}
        return functools.reduce(choose, items) if typed == {result_type(*items)} else builtin(items)

    return without_branching


class _TypeOfType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) == 1 and isinstance(args[0], Traced):
            return args[0].__class__
        return type(*args, **kwargs)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, type) if cls is _Type else super().__instancecheck__(x)


class _Type(type, metaclass=_TypeOfType):
    """`type`, except that `type(x) is np.ndarray` holds for a traced array."""


BUILTINS: dict[str, Function] = {
    "max": _choice(builtins.max, np.greater),
    "min": _choice(builtins.min, np.less),
    "type": _Type,
}
