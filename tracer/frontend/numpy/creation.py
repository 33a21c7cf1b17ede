"""Making, copying and casting arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.traced import Traced, fresh_in_order, scalar, stand_in_for
from tracer.base import dtypes
from tracer.frontend import native
from tracer.frontend.numpy.indexing import fitted
from tracer.frontend.numpy.reshaping import as_shape, is_fortran
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    Raw,
    Returns,
    implements,
    implements_exactly,
)
from tracer.recording.trace import raise_if


def _order(like: Traced, order: str | None, ndim: int) -> Order:
    if (order or "K").upper() == "K":
        return like.order if ndim == like.ndim else C_ORDER[ndim]
    return C_ORDER[ndim][::-1] if is_fortran(like, order) else C_ORDER[ndim]


def _is_in_order(a: Traced, order: str | None) -> bool | None:
    """Whether `a` is already in memory order `order`; None if that is not known."""
    if (order or "K").upper() in "KA":
        return True
    blank = a.blank()
    if blank is None:
        return None
    return blank.flags.f_contiguous if is_fortran(a, order) else blank.flags.c_contiguous


_COPY_MODES: dict[Any, bool | None] = {
    np._CopyMode.ALWAYS: True,
    np._CopyMode.NEVER: False,
    np._CopyMode.IF_NEEDED: None,
}
"""The array API's wrappers pass these."""


@implements_exactly(np.array)
def array(
    object: Raw,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    copy = _COPY_MODES.get(copy, copy)
    a = source = as_array(object)
    dtype = a.dtype if dtype is None else dtypes.supported(dtype)
    can_stand = (
        not copy
        and not (copy is False and isinstance(object, (list, tuple)))
        and a.python_kind is PythonKind.ARRAY
        and dtype == a.dtype
        and _is_in_order(a, order)
    )
    if not can_stand:
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        a = fresh_in_order(as_value(a, dtype), _order(a, order, a.ndim))
        if can_stand is None:
            source.buffer.may_alias_untracked(a.buffer)
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


@implements_exactly(np.asarray, np.asanyarray)
def asarray(
    a: Raw, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements_exactly(np.ascontiguousarray)
def ascontiguousarray(a: Array, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements_exactly(np.asfortranarray)
def asfortranarray(a: Array, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements_exactly(np.asarray_chkfinite)
def asarray_chkfinite(a: Raw, dtype: Any = None, order: str | None = None) -> Array:
    result = asarray(a, dtype, order)
    raise_if(
        as_value(np.any(~np.isfinite(result))), ValueError, "array must not contain infs or NaNs"
    )
    return result


@implements_exactly(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@implements_exactly(np.ndarray.copy)
def copy_method(a: Array, order: str = "C") -> Array:
    return stand_in_for(a.read(), a.python_kind, _order(a, order, a.ndim))


@implements_exactly(np.ndarray.astype, np.astype)
def astype(
    a: Array,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    dtype = dtypes.supported(dtype)
    if casting != "unsafe":
        np.empty(0, a.dtype).astype(dtype, casting=casting)
    if a.python_kind is not PythonKind.ARRAY:
        return scalar(as_value(a, dtype))
    return array(a, dtype, copy=copy or None, order=order)


def _implement_scalar_type(scalar_type: type) -> None:
    @implements_exactly(scalar_type)
    def construct(value: Array) -> Array:
        result = astype(value, scalar_type, copy=False)
        return result if result.ndim else result[()]


for _dtype in dtypes.KINDS:
    _implement_scalar_type(_dtype.type)


def _implement_like(function: Function, filler: Function) -> None:
    @implements_exactly(function)
    def like(
        a: Array, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        shape = a.shape if shape is None else as_shape(shape)
        axes = _order(a, order, len(shape))
        stored = axes or C_ORDER[len(shape)]
        dtype = a.dtype if dtype is None else dtype
        result = native.call(filler, (tuple(shape[axis] for axis in stored), dtype), {})
        if axes is None:
            result.buffer.order = None
        return result if stored == C_ORDER[len(shape)] else result.transpose(np.argsort(stored))


_implement_like(np.zeros_like, np.zeros)
_implement_like(np.empty_like, np.zeros)
_implement_like(np.ones_like, np.ones)


@implements_exactly(np.full_like)
def full_like(
    a: Array,
    fill_value: Operand,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    shape = a.shape if shape is None else as_shape(shape)
    dtype = a.dtype if dtype is None else dtypes.supported(dtype)
    return fresh_in_order(fitted(fill_value, shape, dtype), _order(a, order, len(shape)))


@implements_exactly(np.full)
def full(shape: Any, fill_value: Array, dtype: Any = None, order: str = "C") -> Array:
    return full_like(fill_value, fill_value, dtype, order, shape=shape)


@implements(np.linspace, returns=Returns.NEW_ANY_ORDER)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    inexact = result_type(start, stop, 1.0)
    start, stop = (as_array(end).astype(inexact) for end in (start, stop))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    count = np.arange(num).reshape((-1,) + (1,) * np.ndim(step))
    points = count.astype(inexact) * step + start
    if endpoint and num > 1:
        points = np.where(count == intervals, stop, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@implements(np.logspace, returns=Returns.NEW_ANY_ORDER)
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
    points = np.moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace, returns=Returns.NEW_ANY_ORDER)
def geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    points = start * np.exp(linspace(0.0, np.log(stop / start), num, endpoint))
    if endpoint and num > 1:
        points[-1] = stop
    return np.moveaxis(points, 0, axis).astype(dtype or points.dtype)


@implements(np.arange)
def arange(
    start: Operand = 0, stop: Operand = None, step: Operand = None, dtype: Any = None
) -> Array:
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    bounds: list[Any] = [
        as_array(x).concrete("the length of `np.arange`")[()] for x in (start, stop, step)
    ]
    known = np.arange(*bounds, dtype=dtype)
    if not any(as_array(x).carries_derivative for x in (start, step)):
        return known
    return (start + step * np.arange(len(known))).astype(known.dtype)


@implements_exactly(np.result_type)
def result_type_function(*arrays_and_dtypes: Raw) -> Any:
    def as_operand(x: Any) -> Any:
        return np.empty(0, x) if isinstance(x, (str, type, np.dtype)) else x

    return result_type(*map(as_operand, arrays_and_dtypes))


@implements_exactly(np.iscomplexobj)
def iscomplexobj(x: Array) -> bool:
    return bool(x.dtype.kind == "c")


@implements_exactly(np.isrealobj)
def isrealobj(x: Array) -> bool:
    return not iscomplexobj(x)


@implements_exactly(np.can_cast)
def can_cast(from_: Array, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


@implements_exactly(np.common_type)
def common_type(*arrays: Array) -> Any:
    return np.common_type(*(np.empty(0, a.dtype) for a in arrays))


def _implement_limits(function: Function) -> None:
    @implements_exactly(function)
    def limits(dtype: Operand) -> Any:
        return function(dtype.given(np.zeros((1,) * dtype.ndim, dtype.dtype)))


_implement_limits(np.finfo)
_implement_limits(np.iinfo)
