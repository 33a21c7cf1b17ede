"""A call of Python code, at the time when the program runs."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Tensor, Trait, op, require

HostFunction = Callable[..., Sequence[NDArray]]


class _Handle(bytearray):
    function: HostFunction


_HANDLES: weakref.WeakValueDictionary[int, _Handle] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()


def handle_for(function: HostFunction) -> NDArray:
    """A number by which a program can call `function`, for as long as this very array lives.

    It is an operand, so that a new closure needs no new executable, and the cache holds none.
    """
    number = next(_NUMBERS)
    _HANDLES[number] = handle = _Handle(np.int64(number).tobytes())
    handle.function = function
    return np.ndarray((), np.int64, handle)


def handles_among(arrays: Iterable[Any]) -> list[NDArray]:
    """Whoever may run a program later has to hold on to these."""
    return [x for x in arrays if type(x) is np.ndarray and isinstance(x.base, _Handle)]


def functions_among(arrays: Iterable[Any]) -> list[HostFunction]:
    return [_HANDLES[int(handle)].function for handle in handles_among(arrays)]


def _call(handle: NDArray, *arrays: NDArray, types: Sequence[Tensor]) -> Any:
    results = _HANDLES[int(handle)].function(*arrays)
    return results[0] if len(types) == 1 else results


def _types(handle: Tensor, *operands: Tensor, types: Sequence[Tensor]) -> list[Tensor]:
    require(handle == Tensor((), dtypes.int64), "a handle")
    return list(types)


host_call = op("ad.host_call", _call, Trait.HOST, Trait.EFFECT, Trait.OPAQUE, Trait.COSTLY)(_types)
host_function = op("ad.host_function", _call, Trait.HOST, Trait.OPAQUE, Trait.COSTLY)(_types)
"""The same for a function with no effects, so that a call may be merged, moved or dropped."""
