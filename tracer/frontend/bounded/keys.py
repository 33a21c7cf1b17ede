"""Turn an index expression into a plain one for the padded array, and the extents of its result."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays import alignment, lengths
from tracer.arrays.alignment import Mismatch, bounds_of
from tracer.arrays.bounded import extents_of, filled, is_bounded, padded_of, window_of
from tracer.arrays.conversion import as_value
from tracer.arrays.extents import Extent, Extents, Selection, fixed, is_fixed, mask_of, moved
from tracer.arrays.traced import Traced, fresh, scalar
from tracer.base import dtypes
from tracer.base.settings import config
from tracer.frontend.bounded.sizes import is_open, is_traced_integer
from tracer.frontend.bounded.slicing import sliced
from tracer.frontend.numpy import keys
from tracer.recording.trace import raise_if

_OF_A_MASK = Mismatch(IndexError, "boolean index did not match indexed array: its size is {}")
_OF_INDICES = Mismatch(
    IndexError, "shape mismatch: indexing arrays could not be broadcast together: one has length {}"
)


class Part(NamedTuple):
    """What a key picks."""

    window: Traced
    """A view of the padded array."""
    key: keys.Key
    extents: Extents
    """Of the result. A mask over several axes has merged those into one."""
    points: Extents
    """Those of them that belong to the index arrays."""
    is_view: bool


def is_open_key(key: Any) -> bool:
    """Whether the shape that it picks from a plain array may depend on a traced value."""
    if type(key) is slice:
        return any(map(is_traced_integer, (key.start, key.stop, key.step)))
    if isinstance(key, tuple):
        return any(map(is_open_key, key))
    return is_bounded(key) or (keys.is_mask(key) and key.ndim > 0 and is_open(key))


def _is_array(item: Any) -> bool:
    return isinstance(item, Traced) and item.ndim > 0


def _is_advanced(item: Any) -> bool:
    return type(item) is int or isinstance(item, Traced)


def _with_axes(items: list[Any], ndim: int) -> list[tuple[Any, int]]:
    """Each item with the first axis that it indexes."""
    skipped, found, axis = keys.axes_left(items, ndim), [], 0
    for item in items:
        found.append((item, axis))
        axis += skipped if item is Ellipsis else keys.axes_used(item)
    return found


def _selects_in_place(items: list[Any]) -> bool:
    """Whether its one index array is a mask, whose axis NumPy leaves where it is."""
    places = [i for i, item in enumerate(items) if _is_advanced(item)]
    arrays = list(filter(_is_array, items))
    is_lone_mask = len(arrays) == 1 and keys.is_mask(arrays[0]) and is_open(arrays[0])
    return is_lone_mask and places[-1] - places[0] < len(places)


def parse(a: Traced, key: Any) -> Part | None:
    """None if it is better left to the plain rules."""
    items, own = keys.items_of(key), list(extents_of(a))
    if 0 in bounds_of(own) or any(keys.is_mask(item) and not item.ndim for item in items):
        return None
    in_place, placed = _selects_in_place(items), list[tuple[Any, int]]()
    for item, axis in _with_axes(items, a.ndim):
        for mine, theirs in zip(extents_of(item), own[axis:], strict=False):
            if keys.is_mask(item):
                alignment.require_length(mine, theirs, _OF_A_MASK, or_else=0)
        is_searched = keys.is_mask(item) and not in_place
        placed += [(x, axis + i) for i, x in enumerate(np.nonzero(item) if is_searched else [item])]
    arrays = [] if in_place else [item for item, _ in placed if _is_array(item)]
    points = alignment.common_extents(arrays) if arrays else ()
    spans, plain, merged = {}, list[Any](), {}
    for item, axis in placed:
        if type(item) is slice:
            spans[axis], own[axis] = sliced(own[axis], item)
            plain.append(slice(None))
        elif keys.is_mask(item):
            axes = range(axis, axis + item.ndim)
            merged = dict.fromkeys(axes[1:])
            own[axis] = _selection(item, tuple(own[i] for i in axes))
            plain += [slice(None)] * item.ndim
        else:
            plain.append(_position(item, own[axis], axis, points) if _is_advanced(item) else item)
    window = window_of(padded_of(a), spans)
    parsed = keys.parse(plain, window.shape)
    kept = (x for i, x in enumerate(parsed.window.axes) if i not in parsed.axes and x not in merged)
    extents = [fixed(1) if axis is None else own[axis] for axis in kept]
    extents[parsed.position : parsed.position] = points
    if arrays and alignment.is_wasteful(extents, [a, *arrays]):
        return None
    view = window.through(parsed.window, parsed.window.shape)
    is_view = parsed.is_view and not any(isinstance(item, np.ndarray) for item in items)
    return Part(view, parsed, tuple(extents), points, is_view)


def _selection(mask: Traced, target: Extents) -> Selection:
    chosen = filled(mask, False)
    for axis, (mine, wanted) in enumerate(zip(extents_of(mask), target, strict=True)):
        chosen = moved(chosen, axis, mine, wanted)
    if not all(map(is_fixed, target)):
        chosen &= mask_of(target)
    return Selection.of(ops.reshaped(chosen, (chosen.size,)))


def _position(index: Any, extent: Extent, axis: int, points: Extents) -> Any:
    """Where the elements with that index are. Padding in the index is neither checked nor used."""
    points = points if _is_array(index) else ()
    is_padded = not all(map(is_fixed, points))
    index = alignment.aligned(index, points, _OF_INDICES)
    if is_fixed(extent) and not is_padded:
        return index
    at = ops.broadcast_to(as_value(index, dtypes.int64), bounds_of(points))
    size, (low, high) = lengths.spread(extent.length, at), lengths.interval(at)
    least = lengths.interval(extent.length).low
    is_inside = low >= -least and (high < least or lengths.widest(extent.length, at) < 0)
    if config().bounds_check and at.size and not is_inside:
        failed = (at < -size) | (at >= size)
        failed = failed & mask_of(points) if is_padded else failed
        wrong = ops.select(failed, at, np.iinfo(np.int64).min)
        culprit = ops.reduce_max(wrong, dimensions=tuple(range(at.ndim)))
        limit = f" with size {extent.bound}" if is_fixed(extent) else ""
        raise_if(failed, IndexError, f"index {{}} is out of bounds for axis {axis}{limit}", culprit)
    at = extent.position(at if low >= 0 else ops.select(at < 0, at + size, at))
    if not lengths.interval(at).lies_within(0, extent.bound - 1):
        at = ops.minimum(ops.maximum(at, 0), extent.bound - 1)
    return fresh(at) if at.ndim else scalar(at)
