"""Order statistics."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy.reductions import Axis, kept_shape, reduced_axes
from tracer.frontend.numpy.sorting import sort
from tracer.frontend.numpy.statistics import spread_weights
from tracer.frontend.registry import Array, Function, Operand, Returns, implements
from tracer.ir import Axes
from tracer.recording.trace import raise_if


def _plotting_position(alpha: float, beta: float, n: Array, q: Array) -> Array:
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


_PLACES: dict[str, Function] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) + np.floor(n * q) - 1) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": functools.partial(_plotting_position, 0, 1),
    "hazen": functools.partial(_plotting_position, 1 / 2, 1 / 2),
    "weibull": functools.partial(_plotting_position, 0, 0),
    "median_unbiased": functools.partial(_plotting_position, 1 / 3, 1 / 3),
    "normal_unbiased": functools.partial(_plotting_position, 3 / 8, 3 / 8),
}
"""For each method, the fractional rank of the quantile `q` among `n` values."""


def _weighted_place(a: Array, weights: Array, axes: Axes, q: Array, skip_nan: bool) -> Array:
    """The first rank at which the share of the weight reaches `q`."""
    raise_if(as_value(weights < 0), ValueError, "Weights must be non-negative.")
    weights = np.where(np.isnan(a), 0, weights) if skip_nan else np.broadcast_to(weights, a.shape)
    rows, amounts = (ops.merge_axes(as_value(x), axes) for x in (a, weights.astype(float)))
    running = np.cumsum(fresh(ops.take_along(amounts, ops.argsort(rows, dimension=0), 0)), 0)
    is_valid = np.isfinite(running[-1]) & ((running[-1] > 0) | skip_nan)
    raise_if(as_value(~is_valid), ValueError, "Weights included NaN, inf or were all zero.")
    shares = np.moveaxis(running / running[-1], 0, -1).astype(result_type(q, 1.0))
    return np.sum((shares < q[..., None]) | (shares == 0), -1).astype(float)


def _quantiles(
    a: Array, q: Any, axis: Axis, method: Any, keepdims: bool, skip_nan: bool, weights: Array = None
) -> Array:
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    axes = reduced_axes(axis, a.ndim)
    rows = sort(fresh(ops.merge_axes(as_value(a), axes)), 0)
    length, rest = rows.shape[0], rows.shape[1:]
    fractions, ranked = as_array(q), fresh(rows)
    like_q = q if type(q) in (int, float) else np.zeros(fractions.shape, fractions.dtype)
    if getattr(q, "python_kind", None) is PythonKind.NUMBER:
        like_q = 0.0
    dtype = np.quantile(np.zeros(1, a.dtype), like_q, method=method).dtype
    per_lane = (..., *[None] * len(rest))
    count = np.sum(~np.isnan(ranked), 0) if skip_nan else length
    if fractions.is_known:
        np.quantile(0.0, fractions.known())  # for NumPy's own errors
    else:
        outside = as_value(~((fractions >= 0) & (fractions <= 1)))
        raise_if(outside, ValueError, "Quantiles must be in the range [0, 1]")
    if weights is None:
        place = _PLACES[method](count, fractions[per_lane].astype(float))
    elif method == "inverted_cdf":
        place = _weighted_place(
            a, spread_weights(weights, a, axis), axes, fractions[per_lane], skip_nan
        )
    else:
        raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
    last = np.maximum(count - 1, 0)
    place = np.where(place < 0, 0, np.where(place > last, last, place))
    shape = fractions.shape + rest
    if not length:
        return np.full(
            fractions.shape + (kept_shape(a.shape, axes) if keepdims else rest), np.nan, dtype
        )

    def at(rank: Array) -> Array:
        index = as_value(np.broadcast_to(as_array(rank), shape), dtypes.int64)
        picked = ops.take_along(rows, ops.reshaped(index, (fractions.size, *rest)), 0)
        return fresh(ops.reshaped(picked, shape)).astype(dtype)

    below = np.floor(place)
    result = at(below)
    if dtypes.is_inexact(dtype):
        weight = (place - below).astype(dtype)
        above = at(np.minimum(below + 1, last))
        # Beside an infinity, a weight of zero must still give the element itself.
        step = ops.strong_multiply(
            as_value(above - result), as_value(np.broadcast_to(weight, shape))
        )
        result = np.where(
            np.isinf(result), np.where(weight > 0, result + above, result), result + fresh(step)
        )
        if not skip_nan:
            result = np.where(np.isnan(ranked[-1]), np.nan, result)
    return result.reshape(fractions.shape + kept_shape(a.shape, axes)) if keepdims else result


def _implement_quantiles(function: Function, whole: int, *, skip_nan: bool) -> None:
    @implements(function, returns=Returns.NEW_ANY_ORDER)
    def quantile(
        a: Array,
        q: Operand,
        axis: Axis = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Array = None,
    ) -> Array:
        return _quantiles(a, q / whole, axis, method, keepdims, skip_nan, weights)


def _implement_median(function: Function, *, skip_nan: bool) -> None:
    @implements(function)
    def median(
        a: Array, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return _quantiles(a.astype(result_type(a, 1.0)), 0.5, axis, "linear", keepdims, skip_nan)


_implement_quantiles(np.quantile, 1, skip_nan=False)
_implement_quantiles(np.percentile, 100, skip_nan=False)
_implement_quantiles(np.nanquantile, 1, skip_nan=True)
_implement_quantiles(np.nanpercentile, 100, skip_nan=True)
_implement_median(np.median, skip_nan=False)
_implement_median(np.nanmedian, skip_nan=True)
