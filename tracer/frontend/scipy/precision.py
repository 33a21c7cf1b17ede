"""The dtypes of results for single precision, over which SciPy's versions disagree."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike
from tracer.arrays.bounded import is_bounded, padded_of
from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Function


def specimen(x: Any) -> Any:
    """Plain positive numbers that increase along each axis, in the form of a stand-in."""
    if not isinstance(x, ArrayLike):
        return x
    x = as_array(x)
    if x.is_known:
        return x.python_kind.given_to(np.array(x.known()))
    shape = (padded_of(x) if is_bounded(x) else x).shape
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    return x.python_kind.given_to(values.astype(x.dtype))


def result_for_specimens(function: Function, *args: Any, **kwargs: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*map(specimen, args), **{k: specimen(x) for k, x in kwargs.items()})


def _cast(result: Any, like: Any) -> Any:
    if isinstance(result, ArrayLike):
        return as_array(result).astype(np.result_type(like), copy=False)
    if not isinstance(result, tuple):
        return result
    # A class of results may also have attributes that are not among its items.
    new = tuple.__new__(type(result), map(_cast, result, like))
    for name, x in getattr(result, "__dict__", {}).items():
        vars(new)[name] = x if name.startswith("_") else _cast(x, getattr(like, name))
    return new


def in_dtypes_of(original: Function) -> Callable[[Function], Function]:
    """For an implementation: if it is given single precision, `original` decides the dtypes."""

    def decorate(implementation: Function) -> Function:
        @functools.wraps(implementation)
        def cast(*args: Any, **kwargs: Any) -> Any:
            result = implementation(*args, **kwargs)
            arrays = (as_array(x) for x in (*args, *kwargs.values()) if isinstance(x, ArrayLike))
            if result is NotImplemented or not any(x.dtype.char in "efF" for x in arrays):
                return result
            return _cast(result, result_for_specimens(original, *args, **kwargs))

        return cast

    return decorate
