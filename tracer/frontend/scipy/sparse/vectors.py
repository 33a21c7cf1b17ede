"""Moving stored values, which are an ndarray while they are known and a stand-in otherwise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.labels import unlabelled
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.frontend import dispatch
from tracer.frontend.registry import Array, static
from tracer.ir import Value
from tracer.recording.trace import active_scope, active_trial, current_scope

T = TypeVar("T")

_PATTERN = "the pattern of a sparse matrix"
_SHARED: dict[tuple[int, Callable[[], Any]], Any] = {}


def of_this_trace(make: Callable[[], T]) -> T:
    """What `make()` gave when the active trace first asked."""
    trace = current_scope().trace
    if (key := (id(trace), make)) not in _SHARED:
        _SHARED[key] = make()
        trace.on_exit.callback(_SHARED.pop, key)
    found: T = _SHARED[key]
    return found


def is_unknown(x: Any) -> bool:
    return isinstance(x, ArrayLike) and not x.is_known


def dense(x: Any) -> Array:
    """`x` as an array for reading: a real one if its contents are known."""
    x = unlabelled(x)
    if type(x) in (list, tuple) and active_scope():
        x = dispatch.call(np.asarray, (x,), {})
    if not isinstance(x, ArrayLike):
        return np.asarray(x)
    return x.as_traced().known() if x.is_known else as_array(x)


def fixed(x: Any) -> Any:
    """Indices, sizes or a key, with plain values for the traced ones."""
    if type(x) is slice:
        return slice(*fixed((x.start, x.stop, x.step)))
    if type(x) is tuple:
        return tuple(map(fixed, x))
    if type(x) is list and dispatch.stand_ins_among(x):
        x = dense(x)
    if not is_unknown(x):
        return static(x, _PATTERN)
    trace, value = current_scope().trace, as_value(x)
    if trace.values.is_host_only(value) and (found := trace.values.find(value)) is not None:
        return found[()]
    if not (active_trial() or trace.can_compute(value)):
        raise TracingError.at_line(
            f"{_PATTERN} must be fixed, but depends on an argument here.",
            "Capture the indices in a closure, or pass a sparse matrix that has the pattern.",
        )
    return static(x, _PATTERN)


def captured(array: NDArray) -> Value:
    """For an array that nothing will change. Equal ones are one parameter of the program."""
    return as_value(current_scope().trace.inputs.interned(np.ascontiguousarray(array)))


def taken(x: Array, positions: NDArray) -> Array:
    """Rows of `x`, as a new array. A negative position gives zero."""
    flat, shape = positions.reshape(-1), positions.shape + x.shape[1:]
    if not (flat.size and x.size):
        return np.zeros(shape, x.dtype)
    if flat.min() < 0:
        flat = np.where(flat < 0, len(x), flat)
        x = np.concatenate([x, np.zeros((1, *x.shape[1:]), x.dtype)])
    elif flat[-1] - flat[0] == flat.size - 1 and np.all(flat[1:] > flat[:-1]):
        return x[int(flat[0]) : int(flat[-1]) + 1].reshape(shape).copy()
    if not is_unknown(x):
        return x[flat].reshape(shape)
    gathered = ops.gather(as_value(x), captured(flat.astype(dtypes.int64)), axes=(0,))
    return fresh(ops.reshaped(gathered, shape))


def summed_into(size: int, slots: NDArray, terms: Array) -> Array:
    """`size` rows, each the sum of the `terms` that have its slot."""
    shape = (size, *terms.shape[1:])
    if not (is_unknown(terms) and terms.size):
        sums = np.zeros(shape, terms.dtype)
        if terms.size:
            np.add.at(sums, slots, terms)
        return sums
    if terms.dtype == bool:
        return summed_into(size, slots, terms.astype(np.int32)) > 0
    zeros, indices = ops.full(shape, 0, terms.dtype), captured(slots.astype(dtypes.int64))
    return fresh(ops.scatter_add(zeros, as_value(terms), indices, axes=(0,)))
