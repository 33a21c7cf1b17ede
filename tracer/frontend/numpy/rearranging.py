"""New arrays made of an array's elements, moved or repeated."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.numpy.indexing import fitted
from tracer.frontend.numpy.reshaping import as_shape
from tracer.frontend.registry import (
    Array,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_view,
    unsupported,
)
from tracer.ir import Value


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """An index that applies `key` to one axis, which is counted from the front."""
    return (*[slice(None)] * axis, key)


def flat_or_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    if axis is None or not a.ndim:
        return a.reshape(-1), normalize_axis_index(axis or 0, 1)
    return a, normalize_axis_index(axis, a.ndim)


@implements(np.roll, keeps_0d=True)
def roll(a: Array, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return ops.reshaped(roll(a.reshape(-1), shift, 0), a.shape)
    x = as_value(a)
    for amount, each in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, None, True)):
        cut = -int(amount) % max(x.shape[each], 1)
        parts = ops.slice_axis(x, int(each), cut, None), ops.slice_axis(x, int(each), 0, cut)
        x = ops.concatenate(*parts, dimension=int(each))
    return x


@implements(np.tile, keeps_0d=True)
def tile(A: Array, reps: Any) -> Array:
    ndim = max(A.ndim, len(as_shape(reps)))
    reps, shape = ((1,) * (ndim - len(given)) + given for given in (as_shape(reps), A.shape))
    pairs = list(zip(reps, shape, strict=True))
    spaced = A.reshape([n for size in shape for n in (1, size)])
    tiled = np.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return tiled.reshape([count * size for count, size in pairs])


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = flat_or_axis(a, axis)
    sources = np.repeat(np.arange(a.shape[axis]), repeats)
    if np.size(repeats) != 1:
        return np.take(a, sources, axis)
    shape = (*a.shape[: axis + 1], int(np.ravel(repeats)[0]), *a.shape[axis + 1 :])
    repeated = ops.spread(as_value(a), shape, (axis + 1,))
    return ops.reshaped(repeated, ops.replaced(a.shape, axis, len(sources)))


@implements(np.resize, keeps_0d=True)
def resize(a: Array, new_shape: Any) -> Array:
    if not a.size:
        return np.zeros(new_shape, a.dtype)
    return np.take(a, np.resize(np.arange(a.size), new_shape))


@implements(np.delete, returns=Returns.NEW_ANY_ORDER)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return arr[along(axis, np.delete(np.arange(arr.shape[axis]), obj))]


@implements(np.insert, returns=Returns.NEW_ANY_ORDER)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    # Let NumPy insert the elements' indices, then gather by those.
    old, new = np.arange(arr.size).reshape(arr.shape), np.arange(values.size).reshape(values.shape)
    pool = np.concatenate([arr.reshape(-1), values.astype(arr.dtype).reshape(-1)])
    return np.take(pool, np.insert(old, obj, new + arr.size, axis))


@implements_view(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    outlines = np.meshgrid(*(np.empty(x.size, "V0") for x in xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [x.reshape(outline.shape) for x, outline in zip(xi, outlines, strict=True)]
    grids = grids if sparse else list(np.broadcast_arrays(*grids))
    return tuple(x.copy() if copy else x for x in grids)


@implements_view(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    square = np.where(np.eye(len(v), dtype=bool), v, np.zeros((), v.dtype))
    above, below = max(k, 0), max(-k, 0)
    return np.pad(square, ((below, above), (above, below))) if k else square


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    return diag(v.reshape(-1), k)


@implements_view(np.linalg.diagonal)
def matrix_diagonal(x: Array, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


def _as_matrices(m: Array) -> Value:
    return as_value(np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Value:
    return ops.lower_triangle(_as_matrices(m), k)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Value:
    return ops.upper_triangle(_as_matrices(m), k)


@implements_exactly(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    points = np.nonzero(marks)
    a[points] = np.resize(val, len(points[0])) if val.ndim else val


def _implement_indices_from(function: Any) -> None:
    @implements_exactly(function)
    def indices_from(arr: Array, *args: Any, k: int = 0) -> Any:
        return function(np.empty(arr.shape, "V0"), *args, **({"k": k} if k else {}))


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _implement_indices_from(_function)


def _for_each_edge(given: Any, ndim: int) -> Array:
    return np.broadcast_to(as_array(given), (ndim, 2))


_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _margin(a: Array, axis: int, width: int, side: int, mode: str, option: Array) -> Any:
    """What goes before (`side` 0) or after (1) the array along one axis."""
    size, shape = a.shape[axis], ops.replaced(a.shape, axis, width)
    edge = a[along(axis, slice(-1, None) if side else slice(0, 1))]
    if mode in ("constant", "empty"):
        return fitted(option, shape, a.dtype)
    if mode == "linear_ramp":
        ramp = np.linspace(option, edge.squeeze(axis), width, False, dtype=a.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        count = size if option is None else min(int(option), size)
        nearby = a[along(axis, slice(size - count, None) if side else slice(0, count))]
        statistic = _STATISTICS[mode](nearby, axis=axis, keepdims=True)  # type: ignore[operator]
        return fitted(np.round(statistic) if a.dtype.kind in "iu" else statistic, shape, a.dtype)
    sources = np.pad(np.arange(size), width, mode)  # type: ignore[call-overload]
    copied = np.take(a, sources[size + width :] if side else sources[:width], axis)
    if option != "odd":
        return copied
    if width >= size:
        raise unsupported("an odd reflection wider than the array", "Pad in several steps.")
    return 2 * edge - copied


@implements(np.pad, returns=Returns.NEW_ANY_ORDER, keeps_0d=True)
def pad(
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Raw = None,
    end_values: Raw = None,
    stat_length: Any = None,
    reflect_type: str | None = None,
) -> Array:
    if callable(mode):
        raise unsupported("`np.pad` with a function", "Use one of the named modes.")
    given = {
        "constant_values": constant_values,
        "end_values": end_values,
        "stat_length": stat_length,
    }
    given = {
        name: x for name, x in {**given, "reflect_type": reflect_type}.items() if x is not None
    }
    np.pad([0], 0, mode, **dict.fromkeys(given, 1))  # for NumPy's own errors
    if isinstance(pad_width, dict):
        by_axis = {axis % array.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError("index can't contain negative values")
    option: Any = next(
        iter(given.values()), 0 if mode in ("constant", "empty", "linear_ramp") else None
    )
    if mode == "constant" and not as_array(option).ndim:
        low, high = (tuple(pair[side] for pair in widths) for side in (0, 1))
        return ops.pad(
            as_value(array),
            as_value(as_array(option), array.dtype),
            edge_padding_low=low,
            edge_padding_high=high,
            interior_padding=(0,) * array.ndim,
        )
    is_numeric = option is not None and not isinstance(option, str)
    for axis, pair in enumerate(widths):
        parts = [as_value(array)]
        for side, width in enumerate(pair):
            if width:
                chosen = _for_each_edge(option, array.ndim)[axis, side] if is_numeric else option
                margin = _margin(array, axis, width, side, mode, chosen)
                parts.insert(
                    side * len(parts), margin if isinstance(margin, Value) else as_value(margin)
                )
        array = fresh(ops.concatenate(*parts, dimension=axis))
    return array


@implements(np.apply_along_axis, returns=Returns.NEW_ANY_ORDER)
def apply_along_axis(func1d: Raw, axis: int, arr: Array, *args: Raw) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    results = [as_array(func1d(lanes[at], *args)) for at in np.ndindex(lanes.shape[:-1])]
    stacked = np.stack([result.astype(results[0].dtype) for result in results])
    count = results[0].ndim
    unfolded = stacked.reshape(lanes.shape[:-1] + results[0].shape)
    return np.moveaxis(unfolded, range(-count, 0), range(axis, axis + count))
