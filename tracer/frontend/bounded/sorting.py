"""Sorting and order statistics. The padding goes last."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.bounded import as_new, extents_of, filled, is_bounded, padded_of
from tracer.arrays.conversion import as_array, result_type
from tracer.arrays.extents import Run, fixed, is_fixed, mask_of
from tracer.arrays.traced import fresh
from tracer.frontend import dispatch
from tracer.frontend.bounded.reductions import remaining
from tracer.frontend.bounded.reshaping import flat_or_axis
from tracer.frontend.numpy.reductions import reduced_axes
from tracer.frontend.numpy.sorting import lexsort, require_valid_kind
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule

_SKIPPING_NAN: dict[Function, Function] = {
    np.median: np.nanmedian,
    np.quantile: np.nanquantile,
    np.percentile: np.nanpercentile,
}


@rule(np.sort, np.argsort)
def sort(
    function: Function, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    if not is_bounded(a):
        return NotImplemented
    require_valid_kind(kind, stable)
    a, axis = flat_or_axis(a, axis)
    extents, padded = list(extents_of(a)), padded_of(a)
    order = lexsort([padded, fresh(~mask_of(tuple(extents)))], axis)
    own = extents[axis]
    extents[axis] = own if is_fixed(own) else Run(own.bound, own.length)
    found = (
        own.rank(order) if function is np.argsort else ops.take_along(padded.read(), order, axis)
    )
    return as_new(fresh(found), extents)


@rule(np.ndarray.sort)
def sort_in_place(_: Function, a: Any, axis: int = -1, **options: Any) -> None:
    a[...] = np.sort(a, axis, **options)


def _order_statistic(function: Function, a: Any, levels: Any, axis: Any, keepdims: bool) -> Any:
    if not is_bounded(a) or a.dtype.kind not in "iuf" or any(map(is_bounded, levels)):
        return NotImplemented
    plain = fresh(filled(a.astype(result_type(a, 1.0)), np.nan))
    skipping = _SKIPPING_NAN.get(function, function)
    result = dispatch.call(skipping, (plain, *levels, axis), {"keepdims": keepdims})
    if skipping is not function:
        has_nan = np.any(fresh(filled(np.isnan(a), False)), axis, keepdims=keepdims)
        result = np.where(has_nan, np.nan, result)[()]
    leading = [fixed(size) for level in levels for size in as_array(level).shape]
    return as_new(result, [*leading, *remaining(a.extents, reduced_axes(axis, a.ndim), keepdims)])


@rule(np.median, np.nanmedian)
def median(function: Function, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _order_statistic(function, a, (), axis, keepdims)


@rule(np.quantile, np.percentile, np.nanquantile, np.nanpercentile)
def quantile(
    function: Function, a: Any, q: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    return _order_statistic(function, a, (q,), axis, keepdims)
