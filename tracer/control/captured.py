"""Let a captured ndarray take traced indices, arguments and stores, where NumPy has no hook."""

from __future__ import annotations

import functools
import sys
from typing import Any

from numpy import ndarray

from tracer.arrays.base import ArrayLike
from tracer.arrays.traced import adopted, borrowed
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.frontend import dispatch
from tracer.frontend.bounded.keys import is_open_key
from tracer.frontend.registry import PROXIES
from tracer.recording.trace import active_scope, lacks_values

_COPYING = {"astype", "copy", "flatten"}
_TAKING_ARRAYS = {"clip", "dot", "searchsorted", "take"}


def _is_captured(x: Any) -> bool:
    return type(x) is ndarray and x.dtype in dtypes.KINDS


def method(function: Any) -> Any:
    """Rebind a method of a captured ndarray to a stand-in for the array.

    Then `a.dot` accepts traced values, and they can be stored into the result of `a.copy`.
    """
    owner: Any = getattr(function, "__self__", None)
    if _is_captured(owner) and function.__name__ in _COPYING | _TAKING_ARRAYS:
        return getattr(borrowed(owner), function.__name__)
    if _is_captured(owner) and function.__name__ == "fill":
        return functools.partial(_fill, owner)
    if type(owner) in PROXIES and (proxy := PROXIES[type(owner)](owner)) is not None:
        return getattr(proxy, function.__name__, function)
    return function


def _fill(array: NDArray, value: Any) -> None:
    dispatch.call(ndarray.fill, (array, value), {})


def _is_traced(key: Any) -> bool:
    if type(key) is slice:
        return _is_traced((key.start, key.stop, key.step))
    if type(key) in (tuple, list):
        return any(map(_is_traced, key))
    return isinstance(key, ArrayLike) and not key.is_known


class _Table:
    def __init__(self, array: NDArray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        needs_stand_in = _is_traced(key) and (lacks_values() or is_open_key(key))
        return (borrowed(self._array) if needs_stand_in else self._array)[key]


def indexable(x: Any) -> Any:
    """Wrap a captured ndarray to accept the traced indices that are not to be computed."""
    return _Table(x) if _is_captured(x) and active_scope() else x


def adopt_if_unshared(x: Any) -> Any:
    """Wrap an ndarray that is being assigned, to accept traced stores, if nothing else holds it."""
    if not (_is_captured(x) and x.base is None and x.flags.writeable):
        return x
    unshared = object()
    return adopted(x) if sys.getrefcount(x) == sys.getrefcount(unshared) else x
