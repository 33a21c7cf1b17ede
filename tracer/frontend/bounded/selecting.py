"""Searching for elements, and picking or dropping them, where their number is traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.bounded import Bounded, as_number, extents_of, filled, new_array, padded_of
from tracer.arrays.conversion import as_array
from tracer.arrays.extents import Selection
from tracer.arrays.layout import C_ORDER
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.frontend.bounded.keys import is_open_key
from tracer.frontend.bounded.reshaping import flat_or_axis, flattened
from tracer.frontend.bounded.sizes import is_open
from tracer.frontend.numpy.rearranging import along
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule


def _searches_an_open_array(args: Any, kwargs: Any) -> bool:
    return bool(args) and is_open(args[0])


@rule(np.nonzero, np.flatnonzero, np.argwhere, makes_one=_searches_an_open_array)
def nonzero(function: Function, a: Any) -> Any:
    a = as_array(a)
    if not (a.ndim and padded_of(a).size):
        return NotImplemented
    a = flattened(a) if function is np.flatnonzero else a
    mask = filled(a if a.dtype == dtypes.bool_ else a != 0, False)
    found = [Selection.of(ops.reshaped(mask, (mask.size,)))]
    ranks = (own.rank(ops.positions(mask.shape, i)) for i, own in enumerate(extents_of(a)))
    indices = [new_array(ops.reshaped(x, (mask.size,)), found, C_ORDER[1]) for x in ranks]
    if function is np.argwhere:
        return np.stack(indices, 1)
    return indices[0] if function is np.flatnonzero else tuple(indices)


@rule(np.take)
def take(_: Function, a: Any, indices: Any, axis: Any = None) -> Any:
    if not isinstance(a, Bounded) or as_array(indices).dtype.kind not in "iu":
        return NotImplemented
    a, axis = flat_or_axis(a, axis)
    return a[along(axis, as_array(indices))].copy()


def _drops_open_positions(args: Any, kwargs: Any) -> bool:
    obj = args[1] if len(args) > 1 else kwargs.get("obj")
    return is_open_key(obj) or any(map(is_open, obj if type(obj) in (list, tuple) else [obj]))


@rule(np.delete, makes_one=_drops_open_positions)
def delete(_: Function, arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_axis(as_array(arr), axis)
    size = as_number(extents_of(arr)[axis].length)
    obj = obj if type(obj) is slice or (type(obj) is list and not obj) else as_array(obj)
    if getattr(obj, "ndim", 1) or obj.dtype.kind not in "iu":
        is_kept: Any = np.ones_like(_count(size), bool)
        is_kept[obj] = False
        return arr[along(axis, is_kept)]
    dropped, kept = _count(size)[obj], _count(size - 1)
    return arr[along(axis, kept + (kept >= dropped))]


def _count(size: Any) -> Any:
    return dispatch.call(np.arange, (size,), {})
