"""Moments, means and entropies of data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._stats_py import DescribeResult

from tracer.frontend.numpy.reductions import Axis
from tracer.frontend.registry import Array, Operand, Raw
from tracer.frontend.scipy.stats.numerics import expm1_over, function, special
from tracer.frontend.scipy.stats.samples import Sample, floating


@function(stats.zmap)
def zmap(
    scores: Array, compare: Array, axis: Axis = 0, ddof: float = 0, nan_policy: str = "propagate"
) -> Array:
    sample = Sample(axis, nan_policy, x := floating(compare))
    deviations = scores - sample.mean(x)
    z = deviations / np.sqrt(sample.variance(x, ddof))
    return np.where(sample.is_constant(x), np.nan, z) if scores is compare else z


@function(stats.zscore)
def zscore(a: Array, axis: Axis = 0, ddof: float = 0, nan_policy: str = "propagate") -> Array:
    return zmap(a, a, axis, ddof, nan_policy)


@function(stats.sem)
def sem(
    a: Array,
    axis: Axis = 0,
    ddof: float = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    sample = Sample(axis, nan_policy, a)
    return sample.result(np.sqrt(sample.variance(sample.arrays[0], ddof) / sample.count), keepdims)


@function(stats.variation)
def variation(
    a: Array,
    axis: Axis = 0,
    nan_policy: str = "propagate",
    ddof: float = 0,
    *,
    keepdims: bool = False,
) -> Array:
    sample = Sample(axis, nan_policy, a)
    (x,) = sample.arrays
    return sample.result(np.sqrt(sample.variance(x, ddof)) / sample.mean(x), keepdims)


@function(stats.moment)
def moment(
    a: Array,
    order: Any = 1,
    axis: Axis = 0,
    nan_policy: str = "propagate",
    *,
    center: Operand = None,
    keepdims: bool = False,
) -> Array:
    if np.any(np.round(order) != order):
        raise ValueError("All elements of `order` must be integral.")
    if np.ndim(order) > 1 or np.shape(order) == (1,) or np.ndim(center):
        return NotImplemented
    sample = Sample(axis, nan_policy, a)
    (x,) = sample.arrays
    deviations = sample.centred(x) if center is None else x - center

    def single(n: int) -> Array:
        y = sample.mean(deviations**n)
        return sample.result(0 * y if n == 1 and center is None else y, keepdims)

    return np.stack([single(int(n)) for n in order]) if np.ndim(order) else single(int(order))


def _standardised_moment(sample: Sample, order: int) -> Array:
    (x,) = sample.arrays
    y = sample.mean(sample.centred(x) ** order) / sample.variance(x) ** (order / 2)
    return np.where(sample.is_constant(x), np.nan, y)


@function(stats.skew)
def skew(
    a: Array,
    axis: Axis = 0,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    sample = Sample(axis, nan_policy, a)
    y, n = _standardised_moment(sample, 3), sample.count
    y = y if bias else np.where(n > 2, y * np.sqrt(n * (n - 1)) / (n - 2), y)
    return sample.result(y, keepdims)


@function(stats.kurtosis)
def kurtosis(
    a: Array,
    axis: Axis = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    sample = Sample(axis, nan_policy, a)
    y, n = _standardised_moment(sample, 4) - 3, sample.count
    y = y if bias else np.where(n > 3, ((n + 1) * y + 6) * (n - 1) / ((n - 2) * (n - 3)), y)
    return sample.result(y if fisher else y + 3, keepdims)


@function(stats.describe)
def describe(
    a: Array, axis: Axis = 0, ddof: float = 1, bias: bool = True, nan_policy: str = "propagate"
) -> Any:
    if nan_policy == "omit" or not (a.ndim and a.size):
        return NotImplemented
    sample = Sample(axis, nan_policy, a)
    (x,) = sample.arrays
    return DescribeResult(
        np.int64(a.size if axis is None else a.shape[axis]),
        (np.min(a, axis), np.max(a, axis)),
        sample.result(sample.mean(x)),
        sample.result(sample.variance(x, ddof)),
        skew(a, axis, bias),
        kurtosis(a, axis, bias=bias),
    )


def _weighted(axis: Axis, nan_policy: str, a: Array, dtype: Any, weights: Array) -> Sample:
    x = a if dtype is None else a.astype(dtype)
    return Sample(axis, nan_policy, x, np.ones_like(x) if weights is None else weights)


@function(stats.pmean)
def pmean(
    a: Array,
    p: float,
    *,
    axis: Axis = 0,
    dtype: Any = None,
    weights: Array = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Array:
    if not np.isfinite(p):
        return NotImplemented
    sample = _weighted(axis, nan_policy, a, dtype, weights)
    x, w = sample.arrays
    terms = np.where(x < 0, np.nan, x**p) if p else np.log(x)
    mean = sample.sum(w * terms) / sample.sum(w)
    return sample.result(mean ** (1 / p) if p else np.exp(mean), keepdims)


def _as_power_mean(mean: Any, p: int) -> None:
    @function(mean)
    def implementation(
        a: Array,
        axis: Axis = 0,
        dtype: Any = None,
        weights: Array = None,
        *,
        nan_policy: str = "propagate",
        keepdims: bool = False,
    ) -> Array:
        return pmean(
            a, p, axis=axis, dtype=dtype, weights=weights, nan_policy=nan_policy, keepdims=keepdims
        )


_as_power_mean(stats.gmean, 0)
_as_power_mean(stats.hmean, -1)


@function(stats.entropy)
def entropy(
    pk: Array,
    qk: Array = None,
    base: float | None = None,
    axis: Axis = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    sample = Sample(axis, nan_policy, *([pk] if qk is None else [pk, qk]))
    shares = [x / sample.sum(x) for x in sample.arrays]
    y = sample.sum(special.entr(*shares) if qk is None else special.rel_entr(*shares))
    return sample.result(y if base is None else y / np.log(base), keepdims)


@function(stats.yeojohnson)
def yeojohnson(x: Array, lmbda: Raw = None, alpha: Any = None) -> Array:
    if lmbda is None:
        return NotImplemented
    x = floating(x)
    sides = expm1_over(lmbda, np.log1p(x)), -expm1_over(2 - lmbda, np.log1p(-x))
    return np.where(x >= 0, *sides).astype(x.dtype, copy=False)
