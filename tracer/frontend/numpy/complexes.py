"""Functions whose result is real or complex as the values have it.

Under `compile` and `vmap` a dtype cannot depend on values, so there it is complex.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.frontend.numpy.creation import asarray
from tracer.frontend.registry import Array, Function, implements_exactly
from tracer.recording.trace import current_scope


def quietly_computed(x: Array, purpose: str) -> NDArray:
    """With no warning, since `compile` would not need the value."""
    x = as_array(x)
    return (
        x.known()
        if x.is_known
        else current_scope().trace.compute(x.read(), purpose, may_warn=False)
    )


def holds_for_certain(condition: Array, purpose: str) -> bool:
    """False also where the values are not known yet."""
    can_tell = as_array(condition).is_known or current_scope().trace.has_all_values
    return can_tell and bool(quietly_computed(np.all(condition), purpose))


@implements_exactly(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = asarray(a)
    if a.dtype.kind != "c":
        return a
    is_small = abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)
    return a.real if holds_for_certain(is_small, "the dtype of `np.real_if_close`") else a


def _widened(x: Array, is_outside: Function) -> Array:
    """`x` as complex numbers, unless it is all in the domain of the real function."""
    if x.dtype.kind == "c" or holds_for_certain(~is_outside(x), "the dtype of `np.emath`'s result"):
        return x
    is_single = x.dtype.char in "fbBhH"
    return x.astype(dtypes.complex64 if is_single else dtypes.complex128)


def _is_negative(x: Array) -> Array:
    return x < 0


def _is_beyond_one(x: Array) -> Array:
    return abs(x) > 1


def _implement(name: str, is_outside: Function) -> None:
    @implements_exactly(getattr(np.emath, name))
    def continued(x: Array) -> Any:
        return getattr(np, name)(_widened(x, is_outside))


for _name in ("sqrt", "log", "log2", "log10"):
    _implement(_name, _is_negative)
for _name in ("arccos", "arcsin", "arctanh"):
    _implement(_name, _is_beyond_one)


@implements_exactly(np.emath.logn)
def logn(n: Array, x: Array) -> Array:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@implements_exactly(np.emath.power)
def power(x: Array, p: Array) -> Array:
    is_whole = p.dtype.kind in "iu" and holds_for_certain(p >= 0, "the dtype of `np.emath.power`")
    return np.power(_widened(x, _is_negative), p if is_whole else p * 1.0)
