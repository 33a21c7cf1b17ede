"""Putting arrays together, and taking them apart."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array, as_operand, as_value, result_type
from tracer.frontend.numpy.creation import arange
from tracer.frontend.registry import (
    Array,
    Function,
    Raw,
    Returns,
    implements,
    implements_view,
    static,
    unsupported,
)
from tracer.ir import Value
from tracer.recording.trace import lacks_values


def _parts(arrays: Any) -> list[Array]:
    return [as_array(a) for a in arrays]


def _is_one_array(arrays: Any, ndim: int) -> bool:
    """As a long list of rows has become. It is joined whole, and not row by row."""
    return isinstance(arrays, ArrayLike) and arrays.ndim > ndim and arrays.shape[0] > 0


@implements(np.concatenate)
def concatenate(
    arrays: Raw, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    if _is_one_array(arrays, 1) and axis is not None:
        count, *shape = arrays.shape
        axis = normalize_axis_index(axis, len(shape))
        shape[axis] *= count
        arrays = [np.moveaxis(arrays, 0, axis).reshape(shape)]
    arrays = [arrays] if _is_one_array(arrays, 0) and axis is None else _parts(arrays)
    if axis is None:
        arrays, axis = [a.reshape(-1) for a in arrays], 0
    np.concatenate([np.empty(a.shape, "V0") for a in arrays], axis)  # for NumPy's own errors
    empties = [np.empty(0, given) for given in {a.dtype for a in arrays}]
    dtype = np.concatenate(empties, dtype=dtype, casting=casting).dtype
    axis = normalize_axis_index(axis, arrays[0].ndim)
    return ops.concatenate(*(as_value(a, dtype) for a in arrays), dimension=axis)


@implements(np.stack)
def stack(arrays: Raw, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    if _is_one_array(arrays, 0):
        return concatenate([np.moveaxis(arrays, 0, axis)], dtype=dtype, casting=casting)
    parts = _parts(arrays)
    if len({a.shape for a in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    slabs = [np.expand_dims(a, axis) for a in parts]
    return concatenate(slabs, axis, dtype=dtype, casting=casting)


def _implement_stacking(function: Function, widen: Function, axis: int) -> None:
    @implements(function)
    def stacking(tup: Raw, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
        if _is_one_array(tup, 0):
            parts = tup.reshape(len(tup), *widen(tup[0]).shape)
        else:
            parts = [widen(a) for a in _parts(tup)]
        return np.concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype, casting=casting)


_implement_stacking(np.vstack, np.atleast_2d, 0)
_implement_stacking(np.hstack, np.atleast_1d, 1)
_implement_stacking(np.dstack, np.atleast_3d, 2)
_implement_stacking(np.column_stack, lambda a: a if a.ndim > 1 else a.reshape(-1, 1), 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return np.concatenate([arr, values], axis)


@implements(np.block, returns=Returns.NEW_ANY_ORDER, keeps_0d=True)
def block(arrays: Raw) -> Array:
    def depths(item: Any) -> set[tuple[int, int]]:
        if type(item) is tuple:
            raise TypeError("np.block does not allow tuples; use lists")
        if type(item) is not list:
            return {(0, np.ndim(item))}
        return {(depth + 1, ndim) for inner in item for depth, ndim in depths(inner)}

    def assemble(item: Any, depth: int) -> Array:
        if not depth:
            return as_array(item).reshape((1,) * (rank - np.ndim(item)) + np.shape(item))
        return np.concatenate([assemble(inner, depth - 1) for inner in item], -depth)

    levels, ranks = zip(*depths(arrays), strict=True)
    if len(set(levels)) > 1:
        raise ValueError("List depths are mismatched.")
    rank = max(*levels, *ranks)
    return assemble(arrays, levels[0])


def _length(a: Array, axis: int) -> int:
    """Unlike `a.shape`, it needs no other axis to be fixed."""
    return len(np.moveaxis(a, axis, 0))


@implements_view(np.array_split)
def array_split(ary: Array, indices_or_sections: Raw, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ary.ndim)
    if as_array(indices_or_sections).ndim:
        cuts = indices_or_sections if lacks_values() else static(indices_or_sections, "a split")
        edges = [0, *cuts, None]
    else:
        pieces = np.array_split(np.empty(_length(ary, axis), "V0"), int(indices_or_sections))
        edges = list(itertools.accumulate(map(len, pieces), initial=0))
    return [ary[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.pairwise(edges)]


@implements_view(np.split)
def split(ary: Array, indices_or_sections: Raw, axis: int = 0) -> list[Array]:
    is_count = not as_array(indices_or_sections).ndim
    if is_count and _length(ary, axis) % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _implement_splitting(function: Function, axis: int, least_ndim: int) -> None:
    @implements_view(function)
    def splitting(ary: Array, indices_or_sections: Raw) -> list[Array]:
        if ary.ndim < least_ndim:
            raise ValueError(f"{function.__name__} needs {least_ndim} or more dimensions")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_implement_splitting(np.vsplit, 0, 2)
_implement_splitting(np.hsplit, 1, 1)
_implement_splitting(np.dsplit, 2, 3)


@implements_view(np.unstack)
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


def _joined(key: Any, axis: int, ndim: int, place: int) -> Array:
    """`place` is where the axes of an item that has fewer than `ndim` go."""
    items = list(key) if type(key) is tuple else [key]
    if isinstance(items[0], str):
        directive = items.pop(0)
        if directive in ("r", "c") or not items:
            raise unsupported("a matrix from `np.r_` or `np.c_`", "Use `np.atleast_2d`.")
        given = [int(number) for number in directive.split(",")]
        axis, ndim, place = (*given, *(axis, ndim, place)[len(given) :])
    items = [_range(item) if type(item) is slice else item for item in items]
    dtype = result_type(*items)

    def widened(x: Array) -> Array:
        missing = max(ndim - x.ndim, 0)
        before = place if place >= 0 else place + missing + 1
        return np.expand_dims(x, (*range(before), *range(before - missing, 0))) if missing else x

    return np.concatenate([widened(np.atleast_1d(as_array(x).astype(dtype))) for x in items], axis)


def _range(item: slice) -> Array:
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return np.linspace(start, item.stop, int(abs(item.step)))
    return arange(*map(as_operand, (start, item.stop, 1 if item.step is None else item.step)))


@implements(np.r_.__getitem__)
def rows(key: Raw) -> Array:
    return _joined(key, 0, 1, -1)


@implements(np.c_.__getitem__)
def columns(key: Raw) -> Array:
    return _joined(key, -1, 2, 0)


def _implement_grid(grid: Any) -> None:
    @implements(grid.__getitem__, returns=Returns.NEW_ANY_ORDER)
    def points(key: Raw) -> Any:
        if type(key) is slice:
            return _range(key)
        axes = [as_array(_range(item)) for item in key]
        dtype = result_type(*axes)
        mesh = np.meshgrid(*(x.astype(dtype) for x in axes), indexing="ij", sparse=grid.sparse)
        return mesh if grid.sparse else np.stack(mesh)


_implement_grid(np.mgrid)
_implement_grid(np.ogrid)
