"""Putting bounded arrays together."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracer import ops
from tracer.arrays import alignment, extents, lengths
from tracer.arrays.alignment import Mismatch, bounds_of
from tracer.arrays.bounded import extents_of, new_array, padded_of
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.extents import is_fixed
from tracer.arrays.lengths import Index
from tracer.frontend.bounded.reshaping import flattened
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule

_OF_PARTS = Mismatch(
    ValueError,
    "all the input array dimensions except for the concatenation axis must match exactly, but "
    "one has size {}",
)


@rule(np.concatenate)
def concatenate(_: Function, arrays: Any, axis: Any = 0, **options: Any) -> Any:
    if type(arrays) not in (list, tuple) or not options.keys() <= {"dtype", "casting"}:
        return NotImplemented
    parts = [flattened(x) if axis is None else x for x in map(as_array, arrays)]
    outlines = [np.empty((0,) * x.ndim, x.dtype) for x in parts]
    dtype = np.concatenate(outlines, axis or 0, **options).dtype  # also for NumPy's own errors
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    every = list(map(extents_of, parts))
    target = [next(filter(is_fixed, own), own[0]) for own in zip(*every, strict=True)]
    pieces = []
    for part, own in zip(parts, every, strict=True):
        target[axis] = extents.packed(own[axis].length, own[axis].bound)
        piece = padded_of(alignment.matched(part, target, _OF_PARTS))
        pieces.append((as_value(piece, dtype), own[axis].length))
    whole = ops.concatenate(*(piece for piece, _ in pieces), dimension=axis)
    total: Index = 0
    for piece, length in pieces:
        if not isinstance(total, int):  # so it covers the padding of the piece before
            corner = (lengths.as_ir(total if i == axis else 0) for i in range(whole.ndim))
            whole = ops.dynamic_update_slice(whole, piece, *corner)
        total += length  # not folded: once a piece has padding, all later ones must move
    target[axis] = extents.packed(total, whole.shape[axis])
    whole = ops.window(whole, (0,) * whole.ndim, bounds_of(target))
    return new_array(whole, target, alignment.order_of_result(parts, whole.ndim))


@rule(np.stack)
def stack(_: Function, arrays: Any, axis: int = 0, **options: Any) -> Any:
    if type(arrays) not in (list, tuple):
        return NotImplemented
    return np.concatenate([np.expand_dims(as_array(x), axis) for x in arrays], axis, **options)
