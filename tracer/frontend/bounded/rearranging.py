"""Elements that are moved, repeated or dropped by traced amounts. Each is an index computation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracer.arrays import lengths
from tracer.arrays.bounded import as_number, extents_of, is_bounded
from tracer.arrays.conversion import as_array
from tracer.frontend.bounded.creation import counting
from tracer.frontend.bounded.keys import is_open_key
from tracer.frontend.bounded.reshaping import flat_or_axis, flattened, may_be_a_view
from tracer.frontend.bounded.sizes import is_open, is_open_integer
from tracer.frontend.numpy.rearranging import along
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule
from tracer.recording.trace import lacks_values


def _length(a: Any, axis: int) -> Any:
    return as_number(extents_of(a)[axis].length)


def _is_integer(x: Any) -> bool:
    return isinstance(x, (int, np.signedinteger)) and not isinstance(x, bool)


def _takes_open_positions(args: Any, kwargs: Any) -> bool:
    obj = args[1] if len(args) > 1 else kwargs.get("obj")
    return is_open_key(obj) or any(map(is_open, obj if type(obj) in (list, tuple) else [obj]))


def _takes_an_open_integer(args: Any, kwargs: Any) -> bool:
    return any(map(is_open_integer, (*args[1:2], *kwargs.values())))


@rule(np.take)
def take(_: Function, a: Any, indices: Any, axis: Any = None) -> Any:
    if not is_bounded(a) or as_array(indices).dtype.kind not in "iu":
        return NotImplemented
    a, axis = flat_or_axis(a, axis)
    return a[along(axis, as_array(indices))].copy()


@rule(np.delete, makes_one=_takes_open_positions)
def delete(_: Function, arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_axis(as_array(arr), axis)
    size = _length(arr, axis)
    obj = obj if type(obj) is slice or (type(obj) is list and not obj) else as_array(obj)
    if getattr(obj, "ndim", 1) or obj.dtype.kind not in "iu":
        is_kept: Any = np.ones_like(counting(size), bool)
        is_kept[obj] = False
        return arr[along(axis, is_kept)]
    dropped, kept = counting(size)[obj], counting(size - 1)
    return arr[along(axis, kept + (kept >= dropped))]


@rule(np.insert, makes_one=_takes_an_open_integer)
def insert(_: Function, arr: Any, obj: Any, values: Any) -> Any:
    if not _is_integer(obj) or np.ndim(values) > 1:
        return NotImplemented
    flat = flattened(as_array(arr))
    size, new = _length(flat, 0), np.atleast_1d(as_array(values)).astype(flat.dtype)
    count = _length(new, 0)
    every = counting(size + count)
    at = np.where(obj == size, size, counting(size + 1)[obj - (obj < 0)])  # which checks it
    sources = np.where(
        every < at, every, np.where(every < at + count, every - at + size, every - count)
    )
    return np.concatenate([flat, new])[sources]


@rule(np.roll, makes_one=_takes_an_open_integer)
def roll(_: Function, a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if not _is_integer(shift) or not (_is_integer(axis) or (axis is None and a.ndim == 1)):
        return NotImplemented
    size = _length(a, axis := normalize_axis_index(axis or 0, a.ndim))
    return a[along(axis, (counting(size) - shift) % np.maximum(size, 1))]


@rule(np.repeat)
def repeat(_: Function, a: Any, repeats: Any, axis: Any = None) -> Any:
    if type(repeats) is not int or repeats < 1:
        return NotImplemented
    a, axis = flat_or_axis(as_array(a), axis)
    return a[along(axis, counting(_length(a, axis) * repeats) // repeats)]


@rule(np.tile)
def tile(_: Function, A: Any, reps: Any) -> Any:
    if type(reps) is not int or reps < 1 or not is_bounded(A):
        return NotImplemented
    size = _length(A, -1)
    return A[..., counting(size * reps) % np.maximum(size, 1)]


def _diagonal(a: Any) -> Any:
    every = counting(as_number(lengths.lesser(*(extent.length for extent in a.extents))))
    return a[every, every]


@rule(np.trace)
def trace(_: Function, a: Any) -> Any:
    return _diagonal(a).sum() if is_bounded(a) and a.ndim == 2 else NotImplemented


@rule(np.diag, np.diagonal)
def diag(function: Function, v: Any) -> Any:
    if is_bounded(v) and v.ndim == 1 and function is np.diag:
        every = counting(_length(v, 0))
        return np.where(every[:, None] == every, v, np.zeros((), v.dtype))
    if not (is_bounded(v) and v.ndim == 2 and lacks_values()):
        return NotImplemented
    return may_be_a_view(v, _diagonal(v))
