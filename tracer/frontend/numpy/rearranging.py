"""New arrays made of an array's elements, moved or repeated."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.frontend.numpy.reshaping import as_shape
from tracer.frontend.registry import (
    Array,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_view,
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


@implements(np.apply_along_axis, returns=Returns.NEW_ANY_ORDER)
def apply_along_axis(func1d: Raw, axis: int, arr: Array, *args: Raw, **kwargs: Raw) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    results = [as_array(func1d(lanes[at], *args, **kwargs)) for at in np.ndindex(lanes.shape[:-1])]
    stacked = np.stack([result.astype(results[0].dtype) for result in results])
    count = results[0].ndim
    unfolded = stacked.reshape(lanes.shape[:-1] + results[0].shape)
    return np.moveaxis(unfolded, range(-count, 0), range(axis, axis + count))


@implements_exactly(np.apply_over_axes)
def apply_over_axes(func: Raw, a: Array, axes: Any) -> Array:
    for axis in normalize_axis_tuple(axes, a.ndim, None, True):
        result = func(a, axis)
        if np.ndim(result) not in (a.ndim, a.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        a = result if np.ndim(result) == a.ndim else np.expand_dims(result, axis)
    return a


def _bit_places(bitorder: str) -> Array:
    np.packbits([1], bitorder=bitorder)  # type: ignore[call-overload]  # for NumPy's own errors
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder[0] == "b" else 1]


@implements(np.packbits, returns=Returns.NEW_ANY_ORDER)
def packbits(a: Array, axis: int | None = None, bitorder: str = "big") -> Array:
    np.packbits(np.empty(0, a.dtype))
    a, axis = flat_or_axis(a, axis)
    bits = np.moveaxis(a != 0, axis, -1).astype(np.uint8)
    bits = np.pad(bits, [*[(0, 0)] * (a.ndim - 1), (0, -bits.shape[-1] % 8)])
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8) << _bit_places(bitorder)
    return np.moveaxis(octets.sum(-1, np.uint8), -1, axis)


@implements(np.unpackbits, returns=Returns.NEW_ANY_ORDER)
def unpackbits(
    a: Array, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    a, axis = flat_or_axis(a, axis)
    length = len(np.unpackbits(np.zeros(a.shape[axis], a.dtype), count=count))
    octets = np.moveaxis(a, axis, -1)[..., None] >> _bit_places(bitorder) & 1
    bits = octets.reshape(*octets.shape[:-2], 8 * a.shape[axis])[..., :length]
    bits = np.pad(bits, [*[(0, 0)] * (a.ndim - 1), (0, length - bits.shape[-1])])
    return np.moveaxis(bits, -1, axis)
