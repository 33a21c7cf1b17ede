"""Functions that give views."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer import ops
from tracer.arrays import views
from tracer.arrays.base import PythonKind
from tracer.arrays.traced import Traced, fresh, scalar
from tracer.base import dtypes
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    implements,
    implements_exactly,
    implements_view,
)
from tracer.ir import Axes, Shape


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def _outline(a: Traced) -> Any:
    """An ndarray of the same shape and no memory, for NumPy to check arguments against."""
    return np.empty(a.shape, "V0")


def _permuted(a: Traced, permutation: Axes) -> Traced:
    if a.python_kind is not PythonKind.ARRAY:
        return a
    return a.through(views.Transpose(permutation), tuple([a.shape[axis] for axis in permutation]))


def _with_unit_axes(a: Traced, shape: Shape) -> Traced:
    """A reshape that only adds or removes axes of size 1, and so is always a view."""
    if a.python_kind is not PythonKind.ARRAY and not shape:
        return a
    return a.through(views.Reshape(shape), shape)


def _reshapes_in_place(a: Traced, shape: Shape) -> bool | None:
    """Whether NumPy's reshape would give a view; None if that is not known."""
    if a.is_c_ordered and not a.steps:
        return True
    if [size for size in a.shape if size != 1] == [size for size in shape if size != 1]:
        return True
    blank = a.blank()
    if blank is None:
        return None
    try:
        blank.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


def _reshaped(a: Traced, shape: Shape, is_view: bool | None) -> Array:
    if is_view:
        return _with_unit_axes(a, shape)
    result = a.copy("C").reshape(shape)
    if is_view is None:
        a.buffer.may_alias_untracked(result.buffer)
    return result


def is_fortran(a: Traced, order: str | None) -> bool:
    """Whether `order`, one of C, F and A, means Fortran's for `a`."""
    letter = (order or "C").upper()
    if letter not in ("C", "F", "A"):
        raise ValueError(f"order must be one of 'C', 'F' or 'A' (got {order!r})")
    return bool(a.blank_or_refuse("order='A'").flags.fnc) if letter == "A" else letter == "F"


@implements_view(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    shape = _outline(a).reshape(shape).shape
    if is_fortran(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T
    is_view = False if copy else _reshapes_in_place(a, shape)
    if copy is False and not is_view:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _reshaped(a, shape, is_view)


@implements_view(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    if order in ("K", "k"):
        a = _permuted(a, tuple(sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))))
    elif is_fortran(a, order):
        a = a.T
    blank = a.blank()
    return _reshaped(a, (a.size,), None if blank is None else blank.flags.c_contiguous)


@implements(np.ndarray.flatten)
def flatten(a: Array, order: str = "C") -> Array:
    return ravel(a, order) if order != "C" else ops.reshaped(a.read(), (a.size,))


@implements_view(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    if axes is None:
        return _permuted(a, tuple(reversed(range(a.ndim))))
    _outline(a).transpose(axes)
    return _permuted(a, normalize_axis_tuple(axes, a.ndim))


@implements_view(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    swap = {first: second, second: first}
    return _permuted(a, tuple(swap.get(axis, axis) for axis in range(a.ndim)))


@implements_view(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return swapaxes(x, -1, -2)


def _numbered_axes(ndim: int) -> Any:
    """An ndarray whose shape shows where a function moves each axis."""
    return np.empty(range(ndim), "V0")


@implements_view(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return _permuted(a, np.moveaxis(_numbered_axes(a.ndim), source, destination).shape)


@implements_view(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return _permuted(a, np.rollaxis(_numbered_axes(a.ndim), axis, start).shape)


@implements_view(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return _with_unit_axes(a, _outline(a).squeeze(axis).shape)


@implements_view(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return _with_unit_axes(a if a.ndim else a[...], np.expand_dims(_outline(a), axis).shape)


def _implement_at_least(function: Function) -> None:
    @implements_view(function)
    def at_least(*arrays: Array) -> Any:
        shapes = [function(_outline(a)).shape for a in arrays]
        results = [
            a if a.shape == shape else _with_unit_axes(a, shape)
            for a, shape in zip(arrays, shapes, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _implement_at_least(_function)


@implements_view(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    shape = np.broadcast_to(np.broadcast_to(False, array.shape), shape).shape
    return array.through(views.Broadcast(shape), shape, writeable=False)


@implements_view(np.broadcast_arrays)
def broadcast_arrays(*arrays: Array, subok: bool = False) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape and a.ndim else broadcast_to(a, shape) for a in arrays)


@implements_view(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements_view(np.flipud)
def flipud(m: Array) -> Array:
    return flip(m, 0)


@implements_view(np.fliplr)
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@implements_view(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    m = m[...]
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


def writable_diagonal(a: Traced, offset: int = 0) -> Traced:
    """A diagonal of the last two axes."""
    rows, columns = max(-offset, 0), max(offset, 0)
    length = max(min(a.shape[-2] - rows, a.shape[-1] - columns), 0)
    square: Traced = a[..., rows : rows + length, columns : columns + length]
    return square.through(views.Diagonal(), square.shape[:-1])


@implements_view(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    _outline(a).diagonal(offset, axis1, axis2)
    result = writable_diagonal(moveaxis(a, (axis1, axis2), (-2, -1)), offset)
    result.writeable = False
    return result


def _part(z: Traced, imaginary: bool) -> Traced:
    step = views.ComplexPart(imaginary)
    if z.python_kind is not PythonKind.ARRAY:
        return scalar(step.read(z.read()), z.python_kind)
    return z.through(step, z.shape, dtypes.real_part(z.dtype))


@implements_view(np.real)
def real(val: Operand) -> Array:
    return _part(val, False) if val.dtype.kind == "c" else val


@implements_view(np.imag)
def imag(val: Operand) -> Array:
    if val.dtype.kind == "c":
        return _part(val, True)
    zeros = ops.full(val.shape, 0, val.dtype)
    result = fresh(zeros) if val.python_kind is PythonKind.ARRAY else scalar(zeros, val.python_kind)
    result.writeable = False
    return result


@implements_exactly(np.shape)
def shape(a: Array) -> Shape:
    return a.shape  # type: ignore[no-any-return]


@implements_exactly(np.ndim)
def ndim(a: Array) -> int:
    return int(a.ndim)


@implements_exactly(np.size)
def size(a: Array, axis: Any = None) -> int:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return math.prod(a.shape[i] for i in axes)
