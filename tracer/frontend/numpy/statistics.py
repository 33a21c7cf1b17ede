"""Averages, covariances, and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracer import ops
from tracer.arrays.conversion import as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy.reductions import Axis, accumulate, reduce
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    implements,
    implements_exactly,
)
from tracer.recording.trace import raise_if


@implements(np.ptp)
def ptp(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def spread_weights(weights: Array, a: Array, axis: Axis) -> Array:
    """`weights`, ready to be broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    return np.expand_dims(weights.transpose(np.argsort(axes)), ops.other_axes(a.ndim, axes))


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
        weights = spread_weights(weights, a, axis).astype(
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
        mean: Array = None,
        correction: float | None = None,
    ) -> Array:
        present, options = _present(a, where), {"mean": mean, "correction": correction}
        result = plain(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present, **options)
        count = np.sum(present, axis, keepdims=keepdims)
        return np.where(count > (correction or ddof), result, np.nan)


_implement_spread(np.nanvar, np.var)
_implement_spread(np.nanstd, np.std)
