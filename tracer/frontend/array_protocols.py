"""What NumPy does with its arguments before a function sees them: `__array__`, `like`, `device`."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

import numpy as np

from tracer.arrays.base import offers_array
from tracer.arrays.conversion import offered_array
from tracer.frontend.foreign_arrays import has_own_semantics
from tracer.frontend.registry import Function

_CONVERSIONS = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray}
_METHODS = {np.amax: "max", np.amin: "min", np.around: "round"}
_ASK_FOR_NO_METHOD = {np.copy, np.dot, np.conjugate}


def _is_numpys(function: Function) -> bool:
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    return is_ufunc or str(getattr(function, "__module__", "")).startswith(("numpy", "_operator"))


def _is_asked_itself(function: Function, x: Any) -> bool:
    """As `np.sum(x)` asks `x.sum`."""
    name = _METHODS.get(function, function.__name__)
    return function not in _ASK_FOR_NO_METHOD and hasattr(np.ndarray, name) and hasattr(x, name)


def _has_an_offer(x: Any) -> bool:
    if type(x) not in (list, tuple):
        return offers_array(type(x)) and type(x) is not np.poly1d
    classes = set(map(type, x))
    return any(c in (list, tuple) or offers_array(c) for c in classes) and any(
        map(_has_an_offer, x)
    )


def _converted(function: Function, x: Any) -> Any:
    if not _has_an_offer(x):
        return x
    if type(x) in (list, tuple):
        return type(x)(_converted(function, item) for item in x)
    is_left = has_own_semantics(type(x)) or _is_asked_itself(function, x)
    return x if is_left and function not in _CONVERSIONS else offered_array(x)


def _conversion_of(function: Function, x: Any, rest: Any, options: Any) -> tuple[Any, Any]:
    """Only here does NumPy pass on `dtype` and `copy`. It trusts the object to make the copy."""
    dtype = rest[0] if rest else options.get("dtype")
    copy = options.get("copy", True if function is np.array else None)
    is_told = copy is not None and "copy" in inspect.signature(x.__array__).parameters
    array = offered_array(x, dtype, **({"copy": copy} if is_told else {}))
    return (array, *rest), options | {"copy": None} if is_told and copy else options


def as_numpy_sees(function: Function, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if ("like" in kwargs or "device" in kwargs) and _is_numpys(function):
        kwargs = {name: x for name, x in kwargs.items() if not _is_placement(name, x)}
    if not _has_an_offer(args) or not _is_numpys(function):
        return args, kwargs
    if any(type(x) is FunctionType for x in args):  # the objects may be meant for that function
        return args, kwargs
    if function in _CONVERSIONS and offers_array(type(args[0])):
        return _conversion_of(function, args[0], args[1:], kwargs)
    return _converted(function, args), kwargs


def _is_placement(name: str, x: Any) -> bool:
    """Whether an argument only asks for an ndarray in host memory."""
    if name == "device":
        return isinstance(x, str) and x == "cpu"
    return name == "like" and isinstance(x, np.ndarray)
