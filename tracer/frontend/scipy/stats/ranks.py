"""Statistics of the order of data."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special
from scipy import stats
from scipy.stats._stats_py import ModeResult

from tracer.frontend.numpy.reductions import Axis
from tracer.frontend.registry import Array, Function, Raw
from tracer.frontend.scipy.operands import held, reject
from tracer.frontend.scipy.stats.numerics import function
from tracer.frontend.scipy.stats.samples import Sample, floating
from tracer.recording.trace import prepared


def _rows(a: Array, axis: int | None) -> Array:
    return a.reshape(-1) if axis is None else np.moveaxis(np.atleast_1d(a), axis, -1)


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """Whether each element starts a run of ties, and where its run starts and stops."""
    n = ordered.shape[-1]
    index, before = np.arange(n), np.roll(ordered, 1, -1)
    is_first = (index == 0) | (ordered != before) & (before == before)  # NaNs sort last, and tie
    start = np.maximum.accumulate(np.where(is_first, index, 0), -1)
    stops = np.where(np.roll(is_first, -1, -1), index + 1, n)
    return is_first, start, np.minimum.accumulate(stops[..., ::-1], -1)[..., ::-1]


_RANKS: dict[str, Function] = {
    "average": lambda is_first, start, stop: (start + stop + 1) / 2,
    "min": lambda is_first, start, stop: start + 1,
    "max": lambda is_first, start, stop: stop,
    "dense": lambda is_first, start, stop: np.cumsum(is_first, -1),
    "ordinal": lambda is_first, start, stop: np.cumsum(np.ones_like(start), -1),
}


@function(stats.rankdata)
def rankdata(
    a: Array, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    # SciPy checks the options, and its versions differ in the dtype.
    dtype = stats.rankdata(np.zeros(1, a.dtype), method, nan_policy=nan_policy).dtype
    x = _rows(held(a), axis)
    order = np.argsort(x, -1, kind="stable")
    in_order = _RANKS[method](*_runs(np.take_along_axis(x, order, -1)))
    ranks = np.take_along_axis(in_order, np.argsort(order, -1), -1).astype(dtype)
    is_nan = x != x
    if nan_policy == "raise" or dtype.kind != "f":
        reject(is_nan, "The input contains nan values")
    else:
        is_spoilt = is_nan if nan_policy == "omit" else np.any(is_nan, -1, keepdims=True)
        ranks = np.where(is_spoilt, np.nan, ranks)
    return ranks if axis is None else np.moveaxis(ranks, -1, axis)


@function(stats.mode)
def mode(a: Array, axis: Any = 0, nan_policy: str = "propagate", keepdims: bool = False) -> Any:
    if nan_policy != "propagate" or isinstance(axis, tuple) or not (a.size and a.ndim):
        return NotImplemented
    ordered = np.sort(_rows(a, axis), -1)
    _, start, stop = _runs(ordered)
    best = np.argmax(stop - start, -1, keepdims=True)
    like = stats.mode(np.zeros((1,) * a.ndim, a.dtype), axis)  # versions differ in the dtype
    counts = (stop - start).astype(like.count.dtype)
    found = (np.take_along_axis(x, best, -1)[..., 0][()] for x in (ordered, counts))
    axes = tuple(range(a.ndim)) if axis is None else axis
    return ModeResult(*(np.expand_dims(x, axes) if keepdims else x for x in found))


def _scale(scale: Any, of_the_normal: float) -> Any:
    if isinstance(scale, str) and scale.lower() != "normal":
        raise ValueError(f"{scale} is not a valid scale value.")
    return of_the_normal if isinstance(scale, str) else scale


_QUARTILE = float(scipy.special.ndtri(0.75))


@function(stats.iqr)
def iqr(
    x: Array,
    axis: Axis = None,
    rng: tuple[float, float] = (25, 75),
    scale: Raw = 1.0,
    nan_policy: str = "propagate",
    interpolation: Any = "linear",
    keepdims: bool = False,
) -> Array:
    sample = Sample(axis, nan_policy, x)
    percentile: Function = np.nanpercentile if nan_policy == "omit" else np.percentile
    low, high = percentile(*sample.arrays, sorted(rng), axis, method=interpolation, keepdims=True)
    return sample.result((high - low) / _scale(scale, 2 * _QUARTILE), keepdims)


@function(stats.median_abs_deviation)
def median_abs_deviation(
    x: Array,
    axis: Axis = 0,
    center: Raw = None,
    scale: Raw = 1.0,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    if center is not None and nan_policy == "omit":
        return NotImplemented
    sample = Sample(axis, nan_policy, x)
    (x,), median = sample.arrays, np.nanmedian if nan_policy == "omit" else np.median
    middle = median(x, axis) if center is None else prepared(center)(x, axis=axis)
    spread = median(abs(x - np.expand_dims(middle, sample.axes)), axis, keepdims=True)
    return sample.result(spread / _scale(scale, _QUARTILE), keepdims)


@function(stats.trim_mean)
def trim_mean(a: Array, proportiontocut: float, axis: int | None = 0) -> Array:
    x = _rows(floating(a), axis)
    cut = int(proportiontocut * (n := x.shape[-1]))
    if 2 * cut > n:
        raise ValueError("Proportion too big.")
    y = np.mean(np.sort(x, -1)[..., cut : n - cut], -1)
    if np.isnan(stats.trim_mean([0.0, 0.0, np.nan], 0.4)):  # older versions cut a NaN off
        return np.where(np.any(np.isnan(x), -1), np.nan, y)[()]
    return y
