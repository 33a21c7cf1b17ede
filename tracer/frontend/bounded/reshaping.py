"""Functions that move, add, drop or merge axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer import ops
from tracer.arrays import alignment, lengths, views
from tracer.arrays.alignment import Mismatch, bounds_of
from tracer.arrays.bounded import (
    Bounded,
    extents_of,
    for_the_user,
    is_bounded,
    new_array,
    padded_of,
    view_of,
)
from tracer.arrays.conversion import as_array
from tracer.arrays.extents import Extent, Run, Selection, fixed, is_fixed, is_unit, mask_of, moved
from tracer.arrays.layout import C_ORDER
from tracer.arrays.lengths import are_equal, times
from tracer.arrays.traced import Traced
from tracer.frontend.bounded.sizes import as_index
from tracer.frontend.registry import Function, static
from tracer.frontend.rules import rule
from tracer.recording.trace import lacks_values

_OF_A_RESHAPE = Mismatch(ValueError, "cannot reshape array of size {} into this shape")


def _with_unit_axes(a: Bounded, extents: list[Extent]) -> Traced:
    shape = bounds_of(extents)
    return a.viewed(a.padded.through(views.Reshape(shape), shape), extents)


@rule(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose)
@rule(np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d)
def rearrange(function: Function, a: Any, *args: Any, **options: Any) -> Any:
    if not is_bounded(a := as_array(a)) or (args and function.__name__.startswith("atleast")):
        return NotImplemented
    outline = np.empty(range(2, a.ndim + 2), "V0")  # whose sizes show where each axis goes
    sizes = function(outline, *static(args, "an axis"), **options).shape
    if function.__name__.startswith("atleast") and sizes == outline.shape:
        return a
    extents = [a.extents[size - 2] if size > 1 else fixed(1) for size in sizes]
    if len(sizes) > a.ndim:
        return _with_unit_axes(a, extents)
    return a.viewed(a.padded.transpose([size - 2 for size in sizes]), extents)


@rule(np.squeeze)
def squeeze(_: Function, a: Any, axis: Any) -> Any:
    """With no `axis`, the rank of the result would depend on the lengths."""
    if not is_bounded(a) or axis is None:
        return NotImplemented
    axes = normalize_axis_tuple(static(axis, "an axis"), a.ndim)
    if not all(is_unit(a.extents[i]) for i in axes):
        return NotImplemented
    return _with_unit_axes(a, [x for i, x in enumerate(a.extents) if i not in axes])


def flattened(a: Traced) -> Traced:
    """A copy with one axis."""
    (first, *rest), value = extents_of(a) or (fixed(1),), padded_of(a).read()
    size, row = value.size, math.prod(bounds_of(rest))
    extent: Extent = first
    if not size or not is_bounded(a):
        extent = fixed(size)
    elif isinstance(first, Run) and are_equal(first.step, 1) and all(map(is_fixed, rest)):
        extent = Run(size, times(first.length, row), times(first.offset, row))
    elif row > 1 or not all(map(is_fixed, rest)):
        selection = Selection.of(ops.reshaped(mask_of((first, *rest)), (size,)))
        extent = selection.of_length(lengths.product(x.length for x in extents_of(a)))
    return new_array(ops.reshaped(value, (size,)), [extent], C_ORDER[1])


def flat_or_axis(a: Traced, axis: Any) -> tuple[Traced, int]:
    if axis is None:
        return flattened(a), 0
    return a, normalize_axis_index(static(axis, "the argument `axis`"), a.ndim)


@rule(np.ndarray.flatten)
def flatten(_: Function, a: Any) -> Any:
    return flattened(a)


@rule(np.ravel)
def ravel(_: Function, a: Any) -> Any:
    if is_bounded(a) and a.is_alone:
        return reshape(np.reshape, a, -1)
    return may_be_a_view(a, flattened(a)) if is_bounded(a) and lacks_values() else NotImplemented


def may_be_a_view(a: Traced, copy: Traced) -> Traced:
    """Whether NumPy gives a view depends on the lengths, so those are computed if they can be."""
    a.buffer.may_alias_untracked(copy.buffer)
    return copy


def broadcast(a: Traced, extents: Sequence[Extent]) -> Traced:
    plain = alignment.aligned(a, extents)
    view: Any = np.broadcast_to(plain, bounds_of(extents))
    whole = view_of(a, view, extents)
    return whole if plain is padded_of(a) else may_be_a_view(a, whole)


@rule(np.reshape)
def reshape(_: Function, a: Any, shape: Any) -> Any:
    if not is_bounded(a) or is_bounded(shape):
        return NotImplemented
    sizes = list(map(as_index, shape if np.iterable(shape) else [shape]))
    unknown = [size for size in sizes if are_equal(size, -1)]
    long = [size for size in sizes if not are_equal(size, 1)]
    own = [extent for extent in a.extents if not is_unit(extent)]
    are_kept = (are_equal(n, -1) or are_equal(n, x.length) for n, x in zip(long, own, strict=False))
    if len(unknown) < 2 and len(long) == len(own) and all(are_kept):
        return _with_unit_axes(a, [fixed(1) if are_equal(n, 1) else own.pop(0) for n in sizes])
    if unknown and len(sizes) == 1 and a.is_alone and a.is_c_ordered:  # so NumPy's has no gaps
        return a.viewed(a.padded.reshape(-1), extents_of(flattened(a)))
    rest = [size for size in sizes[1:] if isinstance(size, int) and size > 0]
    is_count = bool(sizes) and (bool(unknown) or lengths.interval(sizes[0]).low >= 0)
    if not (lacks_values() and is_count and len(rest) == len(sizes) - 1):
        return NotImplemented
    flat, row = flattened(a), math.prod(rest)
    if unknown and not rest:
        return may_be_a_view(a, flat)
    (source,) = extents_of(flat)
    count = lengths.folded(lengths.as_ir(source.length) / row) if unknown else sizes[0]
    most = count if isinstance(count, int) else source.bound // row
    target = Run(most * row, times(count, row))
    alignment.require_length(source, target, _OF_A_RESHAPE)
    value = ops.reshaped(moved(padded_of(flat).read(), 0, source, target), (most, *rest))
    extents = [Run(most, lengths.lesser(count, most)), *map(fixed, rest)]
    return may_be_a_view(a, new_array(value, extents, C_ORDER[len(extents)]))


@rule(np.shape)
def shape(_: Function, a: Any) -> Any:
    return a.traced_shape() if is_bounded(a) else NotImplemented


@rule(np.size)
def size(_: Function, a: Any, axis: Any = None) -> Any:
    if not is_bounded(a):
        return NotImplemented
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return for_the_user(lengths.product(a.extents[i].length for i in axes))
