"""IR versions of built-ins such as `int` and `any`, for when a traced value cannot be computed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.bounded import filled, is_bounded
from tracer.arrays.conversion import as_value
from tracer.arrays.labels import unlabelled
from tracer.arrays.traced import Traced, scalar
from tracer.base import dtypes
from tracer.base.bytecode import traced_frames
from tracer.base.source import calling_frame, is_installed, package_of, treatment_of
from tracer.frontend.libraries import must_stay_traced
from tracer.frontend.wrappers import is_intercepted
from tracer.ir import Op, Value
from tracer.recording.trace import lacks_values, raise_if

Function = Callable[..., Any]
Staging = Callable[..., Value | None]
"""Takes the arguments of a call and emits its IR, or returns None to leave it to Python."""


def _is_traced(x: Any) -> bool:
    return isinstance(x, Traced) and not x.is_known


def _of_one_real_number(convert: Callable[[Value], Value]) -> Staging:
    def staging(x: Any, *others: Any) -> Value | None:
        x = unlabelled(x)
        is_number = _is_traced(x) and not x.ndim and x.type.kind != "c"
        return convert(x.read()) if is_number and not others else None

    return staging


def _to_integer(rounding: Callable[[Value], Value]) -> Staging:
    @_of_one_real_number
    def convert(x: Value) -> Value:
        if x.kind == "f":
            x = rounding(ops.cast(x, dtypes.float64))
            raise_if(ops.is_nan(x), ValueError, "cannot convert float NaN to integer")
        if x.kind == "f" or x.dtype == np.uint64:
            is_huge = ops.absolute(ops.cast(x, dtypes.float64)) >= 2.0**63
            raise_if(is_huge, OverflowError, "a Python integer outgrows 64 bits in compiled code")
        return ops.cast(x, dtypes.int64)

    return convert


def _over_items(reduction: Op) -> Staging:
    """Stage `any` or `all`. Generators are left to Python, which stops at the deciding item."""

    def staging(items: Any) -> Value | None:
        if type(items) in (list, tuple):
            are_scalars = all(isinstance(x, (int, float, np.generic)) for x in items)
            if not (are_scalars and any(map(_is_traced, items))):
                return None
        elif not (_is_traced(items) and items.ndim == 1):
            return None
        elif is_bounded(items):
            return reduction(filled(items != 0, reduction is ops.reduce_min), dimensions=(0,))
        return reduction(as_value(items, dtypes.bool_), dimensions=(0,))

    return staging


def _of_integers(op: Op) -> Staging:
    def staging(*items: Any) -> Value | None:
        are_integers = all(x.__class__ is int for x in items)
        if not (len(items) > 1 and are_integers and any(map(_is_traced, items))):
            return None
        return functools.reduce(op, [as_value(x, dtypes.int64) for x in items])

    return staging


_STAGINGS: list[tuple[Function, Staging]] = [
    (bool, _of_one_real_number(lambda x: ops.cast(x, dtypes.bool_))),
    (float, _of_one_real_number(lambda x: ops.cast(x, dtypes.float64))),
    (int, _to_integer(lambda x: x)),
    (round, _to_integer(ops.round_even)),
    (math.floor, _to_integer(ops.floor)),
    (math.ceil, _to_integer(ops.ceil)),
    (any, _over_items(ops.reduce_max)),
    (all, _over_items(ops.reduce_min)),
    (max, _of_integers(ops.maximum)),
    (min, _of_integers(ops.minimum)),
]
_BY_IDENTITY = {id(function): staging for function, staging in _STAGINGS}


def _is_in_a_dependency() -> bool:
    """A package's `float(x)` only checks an argument. The user's own tends to go into a log."""
    names = calling_frame().f_globals
    if treatment_of(names).is_entered_on_demand:
        return True
    is_package = is_installed(names) or names.get("__package__")
    frames = [x for x in traced_frames(outermost=True) if treatment_of(x.f_globals).is_blamed]
    is_users = bool(frames) and package_of(frames[-1].f_globals) == package_of(names)
    return bool(is_package) and not is_users and _is_numerical(names)


def _is_numerical(names: dict[str, Any]) -> bool:
    modules = (x.__name__ if isinstance(x, ModuleType) else None for x in names.values())
    has_functions = any(is_intercepted(x) or type(x) is np.ufunc for x in names.values())
    return has_functions or not {"math", "numpy"}.isdisjoint(modules)


def staged(function: Function, otherwise: Function) -> Function:
    """The IR version of `function`, or `otherwise` if there is none or values can be computed."""
    staging = _BY_IDENTITY.get(id(function))
    if staging is None or not (lacks_values() or (function is float and _is_in_a_dependency())):
        return otherwise

    def call(*args: Any, **kwargs: Any) -> Any:
        is_staged = args and not kwargs and (lacks_values() or must_stay_traced(args[0]))
        value = staging(*args) if is_staged else None
        return otherwise(*args, **kwargs) if value is None else scalar(value, PythonKind.NUMBER)

    return call
