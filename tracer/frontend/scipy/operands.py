"""Conversions and checks that the interpolators and the geometry have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array
from tracer.ir import Tensor
from tracer.recording.trace import current_scope, raise_if


def doubles(x: Any) -> Array:
    """A copy of `x` in the precision in which SciPy's compiled code works."""
    array: Array = as_array(x)[...]
    return array.astype(complex if array.dtype.kind == "c" else float)


def reject(failed: Any, cause: str, error: type[Exception] = ValueError) -> None:
    """Raise if `failed` is true anywhere: at once if that is known, else when the program runs."""
    if not (flags := as_array(failed)).is_known:
        raise_if(as_value(flags), error, cause)
    elif flags.known().any():
        raise error(cause)


def held(x: Array) -> Array:
    """`x`, without a derivative."""
    return x if as_array(x).is_known else elementwise(ops.stop_gradient, x)


def corrected(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of `x`, from which it differs by an error."""
    return held(value) + (x - held(x))


def from_host(function: Callable[..., Any], like: Tensor, *arrays: Array) -> Array:
    """`function` of the real ndarrays, when the program runs. The result has no derivative."""

    def call(*contents: Any) -> list[Any]:
        return [np.asarray(function(*contents), like.dtype).reshape(like.shape)]

    if all(x.is_known for x in arrays):
        return as_array(call(*(x.known() for x in arrays))[0])
    handle = ops.handle_for(call)
    operands = [current_scope().trace.inputs.add(handle), *(as_value(held(x)) for x in arrays)]
    return fresh(ops.host_call.emit(*operands, types=(like,))[0])
