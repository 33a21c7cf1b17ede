"""The conversions and checks that the rules for SciPy's modules have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array
from tracer.ir import Tensor
from tracer.recording.trace import current_scope, raise_if

VERSION = tuple(map(int, scipy.__version__.split(".")[:2]))


def doubles(x: Any) -> Array:
    """A copy of `x` in the precision in which SciPy's compiled code works."""
    array: Array = as_array(x)[...]
    return array.astype(complex if array.dtype.kind == "c" else float)


def reject(failed: Any, cause: str, error: type[Exception] = ValueError) -> None:
    """Raise if `failed` is true anywhere: at once if that is known, else when the program runs."""
    if not (anywhere := as_array(np.any(failed))).is_known:
        raise_if(as_value(anywhere), error, cause)
    elif anywhere.known():
        raise error(cause)


def require_finite(check_finite: bool, *arrays: Array) -> None:
    for a in arrays if check_finite else ():
        if a is not None:
            reject(~np.isfinite(a), "array must not contain infs or NaNs")


def held(x: Array) -> Array:
    """`x`, without a derivative."""
    return x if as_array(x).is_known else elementwise(ops.stop_gradient, as_array(x))


def corrected(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of `x`, from which it differs by an error."""
    return held(value) + (x - held(x))


def horner(coefficients: Iterable[Any], x: Array) -> Array:
    """The highest power comes first."""
    return functools.reduce(lambda total, term: total * x + term, coefficients)


def from_host(function: Callable[..., Any], like: Tensor, *arrays: Array) -> Array:
    """`function` of the real ndarrays, when the program runs. The result has no derivative."""

    def call(*contents: Any) -> list[Any]:
        return [np.asarray(function(*contents), like.dtype).reshape(like.shape)]

    if all(x.is_known for x in arrays):
        return as_array(call(*(x.known() for x in arrays))[0])
    handle = ops.handle_for(call)
    operands = [current_scope().trace.inputs.add(handle), *(as_value(held(x)) for x in arrays)]
    return fresh(ops.host_call.emit(*operands, types=(like,))[0])
