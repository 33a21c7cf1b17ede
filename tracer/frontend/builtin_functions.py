"""Traced versions of the built-ins that would compute a value, or expose a stand-in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_value, result_type
from tracer.arrays.merged import MergedScalar, either, is_merged
from tracer.arrays.subclasses import Subclassed
from tracer.arrays.traced import Traced, scalar
from tracer.base import dtypes
from tracer.base.source import calling_frame
from tracer.frontend.registry import Function
from tracer.ir import Value
from tracer.recording.trace import active_scope, active_trial, current_scope, lacks_values


def _is_real_scalar(x: Any) -> bool:
    if isinstance(x, ArrayLike):
        return x.python_kind is not PythonKind.ARRAY and x.type.kind != "c"
    return isinstance(x, (int, float, np.integer, np.floating))


def _is_traced_float(x: Any) -> bool:
    return isinstance(x, ArrayLike) and dtypes.is_inexact(x.dtype)


def _are_open_integers(items: list[Any]) -> bool:
    """Whether they cannot be computed, and one integer type holds them all."""
    is_traced = any(isinstance(x, Traced) and not x.is_known for x in items)
    if not (is_traced and lacks_values()) or (dtype := result_type(*items)).kind != "i":
        return False
    limits, ranges = np.iinfo(dtype), current_scope().trace.ranges
    spans = ((x, x) if type(x) is int else ranges.of(as_value(x)) for x in items)
    return all(limits.min <= low and high <= limits.max for low, high in spans)


def _choice(builtin: Function, beats: Callable[[Any, Any], Any], pick: np.ufunc) -> Function:
    def choose(best: Any, other: Any) -> Any:
        wins = beats(other, best)
        is_integer = result_type(best, other).kind == "i"  # whose range `pick` shows
        chosen = pick(other, best) if is_integer else np.where(wins, other, best)[()]
        are_numbers = not any(isinstance(x, np.generic) for x in (best, other))
        if not isinstance(chosen, Traced):
            return other if wins else best
        return either(chosen.item() if are_numbers else chosen, as_value(wins), other, best)

    @functools.wraps(builtin)
    def without_branching(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args or active_scope() is None:
            return builtin(*args, **kwargs)
        items = list(args[0] if len(args) == 1 else args)
        if not all(map(_is_real_scalar, items)):
            return builtin(items)
        if not (any(map(_is_traced_float, items)) or _are_open_integers(items)):
            return builtin(items)
        # Python returns one of the items as it is, so the dtype must not depend on which.
        typed = {x.dtype for x in items if isinstance(x, np.generic) or _is_traced_float(x)}
        return functools.reduce(choose, items) if typed == {result_type(*items)} else builtin(items)

    return without_branching


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(x := args[0], (Traced, Subclassed)):
        return x.exact_class() if isinstance(x, MergedScalar) else x.__class__
    if len(args) == 3 and type(args[2]) is dict:  # a new class belongs to its caller's module
        args = (*args[:2], {"__module__": calling_frame().f_globals.get("__name__"), **args[2]})
    return type(*args, **kwargs)


def _isinstance(x: Any, classes: Any, /) -> Any:
    if not is_merged(x):
        return isinstance(x, classes)
    if not active_trial():
        return x.decided(lambda variant: issubclass(variant.cls, classes))
    found = x.is_one_that(lambda variant: issubclass(variant.cls, classes))
    return scalar(found, PythonKind.NUMBER) if isinstance(found, Value) else found


BUILTINS: dict[Function, Function] = {
    max: _choice(max, np.greater, np.maximum),
    min: _choice(min, np.less, np.minimum),
    type: _type,
    isinstance: _isinstance,
}
_BY_IDENTITY = {id(builtin): traced for builtin, traced in BUILTINS.items()}


def traced_form(function: Function) -> Function:
    return _BY_IDENTITY.get(id(function), function)
