"""Averages, covariances, histograms, and the reductions that skip NaN."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy.reductions import Axis, accumulate, reduce
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    Raw,
    implements,
    implements_exactly,
    unsupported,
)
from tracer.recording.trace import current_scope, raise_if


@implements(np.ptp)
def ptp(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Array,
    axis: Axis = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = np.asarray(a.size / max(result.size, 1), result.dtype)
    else:
        if weights.shape != a.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            axes = np.lib.array_utils.normalize_axis_tuple(axis, a.ndim)
            if weights.shape != tuple(a.shape[i] for i in axes):
                raise ValueError(
                    "Shape of weights must be consistent with shape of a along specified axis."
                )
            weights = np.expand_dims(
                weights.transpose(np.argsort(axes)), ops.other_axes(a.ndim, axes)
            )
        weights = weights.astype(
            result_type(a if dtypes.is_inexact(a.dtype) else np.float64(0), weights)
        )
        total = np.sum(weights, axis, keepdims=keepdims)
        raise_if(
            as_value(total == 0), ZeroDivisionError, "Weights sum to zero, can't be normalized"
        )
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


@implements_exactly(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [m] if y is None else [m, y]
    if any(x.ndim > 2 for x in given):
        raise ValueError("m and y must have at most 2 dimensions")
    dtype = dtype or result_type(*given, np.float64(0))
    data = np.concatenate([np.atleast_2d(x if rowvar else x.T) for x in given]).astype(dtype)
    ddof = (0 if bias else 1) if ddof is None else ddof
    weights, freedom = None, np.size(data, 1) - ddof
    for factor in (w.astype(float) for w in (fweights, aweights) if w is not None):
        raise_if(as_value(factor < 0), ValueError, "weights cannot be negative")
        weights = factor if weights is None else weights * factor
    if weights is not None:
        spent = 1 if aweights is None else np.sum(weights * aweights) / np.sum(weights)
        freedom = np.sum(weights) - ddof * spent
    centred = data - np.average(data, 1, weights, keepdims=True).astype(dtype)
    products = centred @ (centred if weights is None else centred * weights).T.conj()
    return (products / np.maximum(freedom, 0)).astype(products.dtype).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    ratio = covariance / deviations[:, None] / deviations
    # Only rounding takes the ratio past 1, so the clip must not affect the derivative.
    excess = ratio.real - np.clip(ratio.real, -1, 1)
    return ratio - fresh(ops.stop_gradient(as_value(excess)))


def _binned(index: Array, weights: Array, length: int) -> Array:
    """The total weight for each index below `length`. Those at `length` are dropped."""
    amounts = as_value(np.broadcast_to(weights, index.shape))
    totals = ops.full((length + 1,), 0, amounts.dtype)
    return fresh(ops.scatter_add(totals, amounts, as_value(index, dtypes.int64), axes=(0,)))[
        :length
    ]


@implements(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    np.bincount(np.zeros(min(x.size, 1), x.dtype), minlength=minlength)  # for NumPy's own errors
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ValueError("bincount takes a 1-d array, and weights of the same length")
    raise_if(as_value(x < 0), ValueError, "'list' argument must have no negative elements")
    needed = as_array(np.max(x.astype(np.intp), initial=-1) + 1)
    if minlength and not current_scope().trace.can_compute(needed.read()):
        cause = f"under `compile`, `minlength` must cover all {{}} bins, but it is {minlength}"
        raise_if(as_value(needed > minlength), ValueError, cause, needed.read())
    else:
        minlength = max(minlength, int(needed.concrete("the length of `np.bincount`")))
    amounts = np.intp(1) if weights is None else weights.astype(float, casting="safe")
    return _binned(x, amounts, minlength)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Array, bins: Raw = 10, range: Raw = None, weights: Raw = None) -> Array:
    if isinstance(bins, str):
        raise unsupported("a named rule for the bins", "Give their number or their edges.")
    if as_array(bins).ndim:
        edges = as_array(bins)
        raise_if(as_value(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically")
        return edges
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
    raise_if(
        as_value(~is_valid), ValueError, "the range of a histogram must be finite and increase"
    )
    dtype, margin = result_type(a, low, high, 1.0), 0.5 * (low == high)
    return np.linspace(low - margin, high + margin, operator.index(bins) + 1).astype(dtype)


def _bin_of(x: Array, edges: Array) -> tuple[Array, Array]:
    """Each value's bin, and whether it has one. The last bin includes its right edge."""
    index = np.minimum(np.searchsorted(edges, x, "right"), len(edges) - 1) - 1
    return index, (x >= edges[0]) & (x <= edges[-1])


@implements(np.histogram)
def histogram(
    a: Array, bins: Raw = 10, range: Raw = None, density: bool | None = None, weights: Array = None
) -> tuple[Array, Array]:
    if weights is not None and weights.shape != a.shape:
        raise ValueError("weights should have the same shape as a.")
    edges = histogram_bin_edges(a, bins, range)
    index, is_inside = _bin_of(a, edges)
    length = len(edges) - 1
    counts = _binned(
        np.where(is_inside, index, length), np.intp(1) if weights is None else weights, length
    )
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _without_nan(a: Array, filler: Any) -> Array:
    return np.where(np.isnan(a), filler, a) if dtypes.is_inexact(a.dtype) else a


def _present(a: Array, where: Array) -> Array:
    return ~np.isnan(a) if where is None else ~np.isnan(a) & where


def _implement_total(function: Function, running: Function, ufunc: np.ufunc) -> None:
    @implements(function)
    def total(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Array = None,
    ) -> Array:
        return reduce(ufunc, _without_nan(a, ufunc.identity), axis, dtype, keepdims, initial, where)

    @implements(running)
    def running_total(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
        return accumulate(ufunc, _without_nan(a, ufunc.identity), axis, dtype)


_implement_total(np.nansum, np.nancumsum, np.add)
_implement_total(np.nanprod, np.nancumprod, np.multiply)


def _implement_extremum(
    function: Function, search: Function, ufunc: np.ufunc, worst: float
) -> None:
    @implements(function)
    def extremum(
        a: Array,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Array = None,
    ) -> Array:
        best = fresh(reduce(ufunc, _without_nan(a, worst), axis, None, keepdims, initial, where))
        if initial is not None or not dtypes.is_inexact(a.dtype):
            return best
        return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, best)

    @implements(search)
    def position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        raise_if(as_value(np.all(np.isnan(a), axis)), ValueError, "All-NaN slice encountered")
        plain = np.argmax if worst < 0 else np.argmin
        return plain(_without_nan(a, worst), axis, keepdims=keepdims)


_implement_extremum(np.nanmax, np.nanargmax, np.maximum, -np.inf)
_implement_extremum(np.nanmin, np.nanargmin, np.minimum, np.inf)


@implements(np.nanmean)
def nanmean(
    a: Array, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Array = None
) -> Array:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


def _implement_spread(function: Function, plain: Function) -> None:
    @implements(function)
    def spread(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Array = None,
    ) -> Array:
        present = _present(a, where)
        result = plain(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
        return np.where(np.sum(present, axis, keepdims=keepdims) > ddof, result, np.nan)


_implement_spread(np.nanvar, np.var)
_implement_spread(np.nanstd, np.std)
