"""Reading and writing through a traced slice or mask, or in a bounded array."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays import alignment, views
from tracer.arrays.alignment import OF_A_STORE, bounds_of
from tracer.arrays.base import PythonKind
from tracer.arrays.bounded import extents_of, new_array, padded_of, view_of
from tracer.arrays.conversion import as_array, as_operand
from tracer.arrays.extents import (
    Extents,
    are_alike,
    fixed,
    is_fixed,
    is_unit,
    mask_of,
    with_padding,
)
from tracer.arrays.layout import C_ORDER
from tracer.arrays.lengths import are_equal
from tracer.arrays.traced import Traced, fresh
from tracer.base.dtypes import DType
from tracer.frontend.bounded.keys import Part, is_open_key, parse
from tracer.frontend.bounded.sizes import is_open, without_much_padding
from tracer.frontend.numpy.indexing import SCATTERS, fitted, scatter_at
from tracer.frontend.numpy.keys import is_mask
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule
from tracer.ir import Axes, Value


def _has_open_key(args: Any, kwargs: Any) -> bool:
    return len(args) > 1 and (is_open_key(args[1]) or _is_open_flag(args[1]))


def _is_open_flag(key: Any) -> bool:
    """A mask with no axes picks from a new axis of length one."""
    return is_mask(key) and not key.ndim and is_open(key)


def _parsed(a: Any, key: Any) -> Part | None:
    array = as_array(a)
    if _is_open_flag(key):
        array, key = array[None], as_array(key)[None]
    return parse(array, key) if array.python_kind is PythonKind.ARRAY else None


@rule(operator.getitem, makes_one=_has_open_key)
def getitem(_: Function, a: Any, key: Any) -> Any:
    if (part := _parsed(a, key)) is None:
        return NotImplemented
    if part.is_view:
        return view_of(a, part.window, part.extents)
    value = ops.reshaped(part.key.gather(part.window.read()), bounds_of(part.extents))
    is_plain = as_array(a).is_c_ordered and not isinstance(key, tuple)
    order = C_ORDER[value.ndim] if is_plain else None
    return without_much_padding(new_array(value, part.extents, order))


def _fitted(value: Any, extents: Extents, dtype: DType) -> Value:
    """`value`, prepared for a store into an array with these extents."""
    value = as_operand(value)
    while len(own := extents_of(value)) > len(extents):
        if not is_unit(own[0]):
            alignment.require_length(own[0], fixed(1), OF_A_STORE)
        value = value[0]
    return fitted(alignment.aligned(value, extents, OF_A_STORE), bounds_of(extents), dtype)


def _keeping_padding(new: Value, old: Value, extents: Extents) -> Value:
    """The padding of a view is other elements of its array."""
    mask, new = (ops.reshaped(x, old.shape) for x in (mask_of(extents), new))
    return ops.select(mask, new, old)


def _is_same_view(part: Part, value: Any) -> bool:
    """As at the end of `a[i, :j] += v`, which stores the view into itself."""
    if not (isinstance(value, Traced) and part.is_view and value.buffer is part.window.buffer):
        return False
    steps = padded_of(value).steps, part.window.steps
    return (
        (len(steps[0]), value.ndim) == (len(steps[1]), len(part.extents))
        and all(map(_are_same_steps, *steps))
        and all(map(are_alike, extents_of(value), part.extents))
    )


def _are_same_steps(a: views.Step, b: views.Step) -> bool:
    if not (isinstance(a, views.Window) and isinstance(b, views.Window)):
        return a == b
    pairs = zip(a.spans, b.spans, strict=False)
    return a.axes == b.axes and all(
        x[1:] == y[1:] and are_equal(x.start, y.start) for x, y in pairs
    )


@rule(operator.setitem, makes_one=_has_open_key)
def setitem(_: Function, a: Any, key: Any, value: Any) -> Any:
    is_immutable = as_array(a).python_kind is not PythonKind.ARRAY
    if value is None or is_immutable or (part := _parsed(a, key)) is None:
        return NotImplemented
    if _is_same_view(part, value):
        return None
    window, parsed = part.window, part.key
    new = _fitted(value, part.extents, window.dtype)
    if not all(map(is_fixed, part.extents)):
        new = _keeping_padding(new, parsed.gather(window.read()), part.extents)
    if parsed.indices:
        new = parsed.scatter(functools.partial(_scatter_set, part.points), window.read(), new)
    return window.write(new)


def _scatter_set(points: Extents, x: Value, updates: Value, *indices: Value, axes: Axes) -> Value:
    """A point that is padding repeats the last real one, as the last write to a place wins."""
    if not all(map(is_fixed, points)):
        count, rest = indices[0].size, updates.shape[len(points) :]
        is_real, every = ops.reshaped(mask_of(points), (count,)), ops.positions((count,), 0)
        last = ops.reduce_max(ops.select(is_real, every, 0), dimensions=(0,))
        source = ops.select(is_real, every, ops.broadcast_to(last, (count,)))
        updates = ops.gather(ops.reshaped(updates, (count, *rest)), source, axes=(0,))
        indices = tuple(ops.gather(ops.reshaped(i, (count,)), source, axes=(0,)) for i in indices)
    return ops.scatter_set(x, updates, *indices, axes=axes)


@rule(*(ufunc.at for ufunc in SCATTERS), makes_one=_has_open_key)
def at(function: Any, a: Any, key: Any, b: Any) -> Any:
    if (part := _parsed(a, key)) is None:
        return NotImplemented
    ufunc, b = function.__self__, as_array(b)
    dtype = np.result_type(b.dtype, part.window.dtype)
    if ufunc in (np.maximum, np.minimum) and dtype != part.window.dtype:
        return NotImplemented
    updates = _fitted(b, part.extents, dtype)
    updates = with_padding(updates, part.extents, alignment.neutral(ufunc, dtype))
    return scatter_at(ufunc, part.window, part.key, fresh(ops.reshaped(updates, part.key.shape)))


@rule(np.ndarray.fill)
def fill(_: Function, a: Any, value: Any) -> Any:
    return NotImplemented if np.ndim(value) else operator.setitem(a, ..., value)


@rule(np.copyto)
def copyto(_: Function, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    extents = extents_of(dst := as_array(dst))
    operands = [as_operand(src), as_array(where)]
    if any(np.ndim(x) > len(extents) for x in operands):
        return NotImplemented
    src, where = (alignment.aligned(x, extents, OF_A_STORE) for x in operands)
    return np.copyto(padded_of(dst), src, casting, where & fresh(mask_of(extents)))
