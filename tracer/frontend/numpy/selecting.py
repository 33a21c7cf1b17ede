"""Picking and placing elements by indices or conditions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracer import ops
from tracer.arrays.bounded import is_bounded, padded_of
from tracer.arrays.conversion import as_array, as_operand, as_value, result_type
from tracer.frontend import native
from tracer.frontend.numpy.indexing import within
from tracer.frontend.numpy.rearranging import flat_or_axis
from tracer.frontend.registry import (
    Array,
    Arrays,
    Function,
    Operand,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_view,
)
from tracer.recording.trace import lacks_values, raise_if


def _key_along(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: list[Array] = list(np.ix_(*map(np.arange, a.shape)))
    key[axis] = indices
    return tuple(key)


@implements(np.take_along_axis, returns=Returns.NEW_ANY_ORDER)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return arr[_key_along(arr, indices, axis)]


@implements_exactly(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Operand, axis: int | None) -> None:
    arr, axis = flat_or_axis(arr, axis)
    arr[_key_along(arr, indices, axis)] = values


@implements_exactly(np.put)
def put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    a.flat[within(ind, a.size, mode).reshape(-1)] = v


@implements_exactly(np.putmask)
def putmask(a: Array, mask: Array, values: Array) -> None:
    if mask.size != a.size:
        raise ValueError("putmask: mask and data must be the same size")
    a[...] = np.where(mask.reshape(a.shape), np.resize(values, a.shape).astype(a.dtype), a)


@implements_exactly(np.place)
def place(arr: Array, mask: Array, vals: Array) -> None:
    """`vals` is often what `np.extract` gave, whose length is traced."""
    is_chosen, count = mask != 0, np.sum(np.ones_like(vals := np.ravel(vals), int))
    raise_if(as_value(is_chosen & (count == 0)), ValueError, "Cannot insert from an empty array!")
    turns = (np.cumsum(is_chosen) - 1) % np.maximum(count, 1)
    putmask(arr, mask, np.take(np.concatenate([vals, np.zeros(1, vals.dtype)]), turns))


def _implement_search(function: Function) -> None:
    @implements_exactly(function)
    def search(a: Array) -> Any:
        found = as_array(a != 0).concrete(f"the length of `np.{function.__name__}`")
        return native.call(function, (found,), {})


for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    _implement_search(_function)


@implements_exactly(np.ix_)
def open_mesh(*args: Array) -> tuple[Array, ...]:
    if any(x.ndim != 1 for x in args):
        raise ValueError("Cross index must be 1 dimensional")
    indices = (np.flatnonzero(x) if x.dtype == bool else x for x in args)
    return tuple(
        np.expand_dims(
            x if padded_of(x).size else x.astype(np.intp), ops.other_axes(len(args), (i,))
        )
        for i, x in enumerate(indices)
    )


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(a != 0, axis, keepdims=keepdims)


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(condition.reshape(-1), arr)


@implements_exactly(np.select)
def select(condlist: Arrays, choicelist: Raw, default: Operand = 0) -> Array:
    if len(condlist) != len(choicelist) or not condlist:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(condition.dtype != bool for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    choices = list(map(as_operand, choicelist))
    result = as_array(default).astype(result_type(*choices, default))
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@implements(np.choose)
def choose(a: Array, choices: Raw, *, mode: str = "raise") -> Array:
    index = within(a, len(choices), mode)
    if mode == "raise":
        raise_if(
            as_value((index < 0) | (index >= len(choices))),
            ValueError,
            "invalid entry in choice array",
        )
    options = list(choices)
    return select([as_array(index == i) for i in range(len(options))], options, options[0])


@implements_exactly(np.piecewise)
def piecewise(x: Array, condlist: Raw, funclist: Raw, *args: Raw, **kw: Raw) -> Array:
    is_single = not isinstance(condlist, (list, tuple)) and np.ndim(condlist) <= x.ndim
    conditions = [as_array(c).astype(bool) for c in ([condlist] if is_single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError(
            f"with {len(conditions)} condition(s), as many or one more functions are expected"
        )
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (is_bounded(part := x[condition]) and lacks_values()) or part.size:
            result[condition] = piece(part, *args, **kw)
    return result


@implements_exactly(np.unravel_index)
def unravel_index(indices: Array, shape: Any, order: Any = "C") -> tuple[Array, ...]:
    sizes = np.atleast_1d(shape).tolist()
    np.unravel_index(np.empty(0, indices.dtype), 1, order)  # for NumPy's own errors
    if order == "F":
        return unravel_index(indices, sizes[::-1])[::-1]
    outside = (indices < 0) | (indices >= int(np.prod(sizes)))
    raise_if(as_value(outside), ValueError, f"index is out of bounds for the shape {shape}")
    indices, coordinates = indices.astype(np.intp), []
    for size in reversed(sizes):
        indices, coordinate = divmod(indices, size)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Arrays, dims: Any, mode: Any = "raise", order: Any = "C"
) -> Array:
    sizes = np.atleast_1d(dims).tolist()
    np.ravel_multi_index([np.empty(0, x.dtype) for x in multi_index], sizes, mode, order)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    axes = list(zip(multi_index, sizes, modes, strict=True))
    flat: Array = 0
    for given, size, each in axes if order == "C" else axes[::-1]:
        index = within(given, size, each)
        outside = as_value((index < 0) | (index >= size))
        raise_if(outside, ValueError, "invalid entry in coordinates array")
        flat = flat * size + index
    return flat


@implements_view(np.trim_zeros)
def trim_zeros(filt: Raw, trim: str = "fb", axis: Any = None) -> Any:
    np.trim_zeros(np.ones(1), trim)  # type: ignore[arg-type]  # for NumPy's own errors
    a, trim = as_array(filt), trim.lower()
    key = [slice(None)] * a.ndim
    for each in range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim):
        is_used = np.any(a != 0, ops.other_axes(a.ndim, (each,)))
        before, after = (np.sum(np.cumsum(x) == 0) for x in (is_used, is_used[::-1]))
        key[each] = slice(
            before if "f" in trim else None, len(is_used) - after if "b" in trim else None
        )
    return filt[key[0]] if a.ndim == 1 else a[tuple(key)]
