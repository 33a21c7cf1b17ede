"""Reductions and running results, which see a neutral element in place of the padding."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracer import ops
from tracer.arrays import alignment, lengths
from tracer.arrays.alignment import Mismatch, aligned, neutral
from tracer.arrays.bounded import as_new, extents_of, filled, is_bounded, new_array, padded_of
from tracer.arrays.conversion import as_array, result_type
from tracer.arrays.extents import Extents, fixed, is_fixed, mask_of
from tracer.arrays.traced import Traced, fresh
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.frontend.bounded.reshaping import flat_or_axis
from tracer.frontend.numpy.reductions import Axis, reduced_axes
from tracer.frontend.registry import IMPLEMENTATIONS, Function, static
from tracer.frontend.rules import rule
from tracer.ir import Axes
from tracer.recording.trace import raise_if

_WITH_IDENTITY = [
    ufunc
    for ufunc in IMPLEMENTATIONS
    if isinstance(ufunc, np.ufunc) and ufunc.identity is not None
    if ufunc.reduce in IMPLEMENTATIONS
]
_TOTALS = (np.sum, np.prod, np.any, np.all, np.nansum, np.nanprod)
_MOMENTS = (np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd)
_EXTREMA: dict[Function, np.ufunc] = {
    **dict.fromkeys((np.max, np.amax), np.maximum),
    **dict.fromkeys((np.min, np.amin), np.minimum),
    np.nanmax: np.fmax,
    np.nanmin: np.fmin,
    **{ufunc.reduce: ufunc for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)},
}
_RUNNING: dict[Function, np.ufunc] = {
    **dict.fromkeys((np.cumsum, np.nancumsum), np.add),
    **dict.fromkeys((np.cumprod, np.nancumprod), np.multiply),
    **{ufunc.accumulate: ufunc for ufunc in (*_WITH_IDENTITY, *_EXTREMA.values())},
}
_OF_WEIGHTS = Mismatch(TypeError, "the shapes of a and weights differ: one has length {}")
_DEFAULT: Any = object()


def _axis(function: Function, axis: Any) -> Axis:
    """The method of a ufunc has another default than the function."""
    if axis is _DEFAULT:
        return 0 if isinstance(getattr(function, "__self__", None), np.ufunc) else None
    return static(axis, "the argument `axis`")  # type: ignore[no-any-return]


def remaining(extents: Extents, axes: Axes, keepdims: bool) -> Extents:
    kept = (
        fixed(1) if i in axes else x for i, x in enumerate(extents) if keepdims or i not in axes
    )
    return tuple(kept)


def _mask_along(extents: Extents, axes: Axes) -> Traced:
    return fresh(mask_of(tuple(x if i in axes else fixed(1) for i, x in enumerate(extents))))


def _require_elements(extents: Extents, axes: Axes, cause: str) -> None:
    for length in (extents[axis].length for axis in axes):
        if lengths.interval(length).low < 1 and not isinstance(length, int):
            raise_if(ops.equal(length, 0), ValueError, cause)


@rule(*_TOTALS, *_MOMENTS, *(ufunc.reduce for ufunc in _WITH_IDENTITY))
def total(
    function: Function,
    a: Any,
    axis: Any = _DEFAULT,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    **options: Any,
) -> Any:
    if not options.keys() <= {"initial", "ddof", "correction"}:
        return NotImplemented
    axis, extents = _axis(function, axis), extents_of(a := as_array(a))
    axes = reduced_axes(axis, a.ndim)
    masks = [] if where is True else [aligned(as_array(where), extents)]
    if not all(is_fixed(extents[i]) for i in axes):
        masks.append(_mask_along(extents, axes))
    options |= {"where": functools.reduce(operator.and_, masks)} if masks else {}
    options |= {} if dtype is None else {"dtype": dtype}
    result = dispatch.call(function, (padded_of(a), axis), options | {"keepdims": keepdims})
    return as_new(result, remaining(extents, axes, keepdims))


@rule(*_EXTREMA)
def extremum(
    function: Function, a: Any, axis: Any = _DEFAULT, *, keepdims: bool = False, **options: Any
) -> Any:
    if not is_bounded(a) or a.dtype.kind == "c" or not options.keys() <= {"initial", "where"}:
        return NotImplemented
    axis, ufunc = _axis(function, axis), _EXTREMA[function]
    axes = reduced_axes(axis, a.ndim)
    if options.get("initial") is None:
        cause = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        _require_elements(a.extents, axes, cause)
    if "where" in options:
        options["where"] = aligned(as_array(options["where"]), a.extents)
    plain = fresh(filled(a, neutral(ufunc, a.dtype)))
    result = dispatch.call(function, (plain, axis), options | {"keepdims": keepdims})
    return as_new(result, remaining(a.extents, axes, keepdims))


@rule(np.argmax, np.argmin)
def search(function: Function, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not is_bounded(a) or a.dtype.kind == "c":
        return NotImplemented
    axis = _axis(function, axis)
    extents = remaining(a.extents, reduced_axes(axis, a.ndim), keepdims)
    a, axis = flat_or_axis(a, axis)
    own = extents_of(a)
    _require_elements(own, (axis,), f"attempt to get {function.__name__} of an empty sequence")
    worst = neutral(np.maximum if function is np.argmax else np.minimum, a.dtype)
    position = dispatch.call(function, (fresh(filled(a, worst)), axis), {}).read()
    rank = ops.maximum(own[axis].rank(position), 0)  # padding wins only a tie with the first
    return new_array(ops.reshaped(rank, alignment.bounds_of(extents)), extents, None)


@rule(*_RUNNING)
def running(function: Function, a: Any, axis: Any = _DEFAULT, dtype: Any = None) -> Any:
    if not is_bounded(a) or (a.dtype.kind == "c" and _RUNNING[function].identity is None):
        return NotImplemented
    ufunc = _RUNNING[function]
    a, axis = flat_or_axis(a, _axis(function, axis))
    if ufunc not in (np.add, np.multiply):  # whose identity may not fit the dtype
        a = alignment.packed(a, axis)
    plain = fresh(filled(a, ufunc.identity if ufunc in (np.add, np.multiply) else 0))
    return as_new(dispatch.call(function, (plain, axis, dtype), {}), extents_of(a))


@rule(np.average)
def average(
    _: Function, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    a, axis = as_array(a), _axis(np.average, axis)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.ndim == a.ndim:
        axes = tuple(range(a.ndim))
    elif weights.ndim == 1 and isinstance(axis, int):
        axes = (normalize_axis_index(axis, a.ndim),)
    else:
        return NotImplemented
    for own, i in zip(extents_of(weights), axes, strict=True):
        alignment.require_length(own, extents_of(a)[i], _OF_WEIGHTS)
    dtype = result_type(a if dtypes.is_inexact(a.dtype) else np.float64(0), weights)
    spread = np.expand_dims(weights.astype(dtype), ops.other_axes(a.ndim, axes))
    whole = np.sum(spread, axis, keepdims=keepdims)
    cause = "Weights sum to zero, can't be normalized"
    raise_if(filled(as_array(whole == 0), False), ZeroDivisionError, cause)
    return np.sum(a * spread, axis, keepdims=keepdims) / whole


@rule(np.bincount)
def bincount(_: Function, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if not is_bounded(x) or x.ndim != 1 or type(minlength) is not int or minlength < 1:
        return NotImplemented
    amounts: Any = np.ones_like(x, float) if weights is None else as_array(weights)
    if amounts.ndim != 1:
        return NotImplemented
    amounts = alignment.matched(amounts, x.extents, alignment.OF_OPERANDS)
    totals = np.bincount(fresh(filled(x, 0)), fresh(filled(amounts, 0)), minlength)
    return totals.astype(np.intp) if weights is None else totals
