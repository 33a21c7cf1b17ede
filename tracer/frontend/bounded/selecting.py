"""The indices of the elements that are not zero, whose number is traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.bounded import extents_of, filled, new_array, padded_of
from tracer.arrays.conversion import as_array
from tracer.arrays.extents import Selection
from tracer.arrays.layout import C_ORDER
from tracer.base import dtypes
from tracer.frontend.bounded.reshaping import flattened
from tracer.frontend.bounded.sizes import is_open, without_much_padding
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
    indices = list(map(without_much_padding, indices))
    if function is np.argwhere:
        points: Any = np.stack(indices, 1)
        points.buffer.order = None  # NumPy's is a transpose
        return points
    return indices[0] if function is np.flatnonzero else tuple(indices)
