"""Questions about an array's memory, and views that are described by it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tracer import ops
from tracer.arrays import layout, views
from tracer.arrays.base import PythonKind
from tracer.arrays.subclasses import viewed_as
from tracer.arrays.traced import Traced, on_buffer
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.frontend.numpy.creation import array
from tracer.frontend.numpy.reshaping import as_shape
from tracer.frontend.registry import Array, Raw, implements_exactly, implements_view, unsupported
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_trial

_COMPLEX_AND_REAL = [{dtypes.complex64, dtypes.float32}, {dtypes.complex128, dtypes.float64}]


@implements_view(np.ndarray.view)
def view(a: Array, dtype: Any = None, type: Any = None) -> Array:
    if dtype is np.ndarray:
        dtype = None
    is_subclass = type not in (None, np.ndarray) or np.ndarray in getattr(dtype, "__mro__", ())
    if not is_subclass and (dtype is None or np.dtype(dtype) == a.dtype):
        return a[...] if a.python_kind is PythonKind.ARRAY else a
    if not is_subclass and a.ndim and {a.dtype, np.dtype(dtype)} in _COMPLEX_AND_REAL:
        blank = a.blank()
        shape = (np.empty(a.shape, a.dtype) if blank is None else blank).view(dtype).shape
        return a.through(views.Interleaved(np.dtype(dtype)), shape, np.dtype(dtype))
    if a.is_known and not (is_subclass and active_trial()):  # which must see the instance made
        return np.asarray(a.__array__()).view(*(x for x in (dtype, type) if x is not None))
    if is_subclass:
        plain = a[...] if type is None else view(a, dtype)[...]
        return viewed_as(plain, type or dtype, a)
    raise unsupported("a view of another dtype", "Use `astype`.")


@implements_view(sliding_window_view)
def sliding_windows(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    sliding_window_view(np.broadcast_to(False, x.shape), window_shape, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for along, width in zip(axes, as_shape(window_shape), strict=True):
        shape = (*ops.replaced(x.shape, along, x.shape[along] - width + 1), width)
        x = x.through(views.Sliding(along, width), shape, writeable=writeable)
    return x


def _address(array: NDArray) -> int:
    return int(array.__array_interface__["data"][0])


def _is_at_a_fixed_place(a: Traced) -> bool:
    return all(
        step.is_static if isinstance(step, views.Window) else not isinstance(step, views.Take)
        for step in a.steps
    )


def _memory_around(x: Traced) -> tuple[Traced, int]:
    """A flat view of the memory that `x` is known to lie in, and where it starts there."""
    x.blank_or_refuse("as_strided")
    if not _is_at_a_fixed_place(x) or x.dtype != x.buffer.type.dtype:
        if not x.flags.c_contiguous:
            raise unsupported("`as_strided` of this view", "Call `.copy()` on it first.")
        return x.reshape(-1), 0
    blank: Any = x.buffer.blank()
    whole = on_buffer(x.buffer, x.buffer.type, PythonKind.ARRAY, writeable=x.writeable)
    start = (_address(views.view(x.steps, blank)) - _address(blank)) // x.itemsize
    return whole.transpose(layout.order_of(blank)).reshape(-1), start


@implements_view(as_strided)
def strided(
    x: Array,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Array:
    if x.is_known and x.buffer.is_borrowed:
        return NotImplemented
    x = x[...]
    memory, start = _memory_around(x)
    is_as_it_was = strides is None and not x.flags.c_contiguous
    shape, strides = x.shape if shape is None else shape, x.strides if is_as_it_was else strides
    outline = as_strided(np.empty(0, x.dtype), shape, strides)
    shape, steps = outline.shape, tuple(stride // x.itemsize for stride in outline.strides)
    low, high = (start + (end - _address(outline)) // x.itemsize for end in byte_bounds(outline))
    is_outside = outline.size and (low < 0 or high > memory.size)
    if is_outside or any(stride % x.itemsize for stride in outline.strides):
        if is_outside and check_bounds:
            raise ValueError("Given shape and strides would access memory out of bounds.")
        what = "a view that leaves the array's memory, or splits its elements,"
        raise unsupported(what, "Compute the strides from `x.strides`.")
    return memory.through(views.Strided(start, shape, steps), shape, writeable=writeable)


def _implement_overlap(function: Any) -> None:
    @implements_exactly(function)
    def overlap(a: Array, b: Array, max_work: Any = None) -> bool:
        if PythonKind.ARRAY is not a.python_kind or PythonKind.ARRAY is not b.python_kind:
            return False
        if b.buffer not in a.buffer.possible_aliases() and not (
            a.buffer.may_be_captured or b.buffer.may_be_captured
        ):
            return False
        are_placed = a.buffer is b.buffer and all(map(_is_at_a_fixed_place, (a, b)))
        if are_placed and (blank := a.buffer.blank()) is not None:
            return bool(function(views.view(a.steps, blank), views.view(b.steps, blank)))
        if function is np.may_share_memory:
            return True
        raise unsupported("`shares_memory` of these arrays", "Use `np.may_share_memory`.")


_implement_overlap(np.shares_memory)
_implement_overlap(np.may_share_memory)


@implements_exactly(np.require)
def require(a: Raw, dtype: Any = None, requirements: Any = None) -> Array:
    np.require(np.empty(0), None, requirements)  # for NumPy's own errors
    letters = {x[0].upper() for x in requirements or ()}
    order = "F" if "F" in letters else "C" if "C" in letters else "A"
    result = array(a, dtype, copy=None, order=order)
    is_lacking = ("W" in letters and not result.writeable) or ("O" in letters and result.steps)
    return result.copy(order) if is_lacking else result


@implements_exactly(np.broadcast)
def broadcast(*arrays: Array) -> Broadcast:
    return Broadcast(arrays)


class Broadcast:
    """`np.broadcast`."""

    def __init__(self, arrays: tuple[Traced, ...]) -> None:
        self._arrays = np.broadcast_arrays(*arrays)
        self.shape = self._arrays[0].shape
        self.size, self.numiter = math.prod(self.shape), len(arrays)
        self.ndim = self.nd = len(self.shape)
        self.index = 0

    @property
    def iters(self) -> tuple[Any, ...]:
        return tuple(x.flat for x in self._arrays)

    def reset(self) -> None:
        self.index = 0

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index == self.size:
            raise StopIteration
        if active_trial():
            raise CannotRoll("it advances an `np.broadcast`", "Use `np.broadcast_arrays`.")
        self.index += 1
        return tuple(x[self.index - 1] for x in self.iters)
