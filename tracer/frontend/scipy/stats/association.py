"""Correlation and regression. A p-value that is not used costs nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._stats_py import LinregressResult, PearsonRResult

from tracer.frontend.numpy.reductions import Axis
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.stats.numerics import double, function, special
from tracer.frontend.scipy.stats.samples import Sample

_TAILS = {"less": lambda r: r, "greater": lambda r: -r, "two-sided": lambda r: -abs(r)}


def _correlation(sample: Sample) -> Array:
    x, y = (sample.centred(z) for z in sample.arrays)
    r = sample.sum(x / np.sqrt(sample.sum(x * x)) * (y / np.sqrt(sample.sum(y * y))))
    return np.where(abs(r) > 1, np.sign(r), r)  # `clip` would halve the slope at a perfect fit


def _p_value(r: Array, n: Array, alternative: str) -> Array:
    """Without correlation, `(1 + r) / 2` has a symmetric beta distribution."""
    if alternative not in _TAILS:
        raise ValueError("`alternative` must be 'less', 'greater' or 'two-sided'.")
    shape = double(n) / 2 - 1
    tail = special.betainc(shape, shape, (1 + _TAILS[alternative](double(r))) / 2)
    return 2 * tail if alternative == "two-sided" else tail


def _all_equal(sample: Sample, x: Array) -> Array:
    return np.max(x, sample.axes, keepdims=True) == np.min(x, sample.axes, keepdims=True)


@function(stats.pearsonr, on_host=True)
def pearsonr(
    x: Array, y: Array, *, alternative: str = "two-sided", method: Any = None, axis: int | None = 0
) -> Any:
    if method is not None:
        return NotImplemented
    if axis is None:
        x, y, axis = x.ravel(), y.ravel(), -1
    sample = Sample(axis, "propagate", x, y)
    if (n := sample.arrays[0].shape[axis]) < 2:
        raise ValueError("`x` and `y` must have length at least 2.")
    is_flat = _all_equal(sample, sample.arrays[0]) | _all_equal(sample, sample.arrays[1])
    r = np.where(is_flat, np.nan, _correlation(sample))
    r, p = (np.round(r), 0 * r + 1) if n == 2 else (r, _p_value(r, n, alternative))
    data = {"alternative": alternative, "n": n, "x": x, "y": y, "axis": axis}
    return PearsonRResult(statistic=sample.result(r), pvalue=sample.result(p), **data)


@function(stats.linregress, on_host=True)
def linregress(
    x: Array,
    y: Array,
    alternative: str = "two-sided",
    *,
    axis: Axis = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    sample = Sample(axis, nan_policy, x, y)
    (x, y), n = sample.arrays, sample.count
    cause = "Cannot calculate a linear regression if all x values are identical"
    reject(_all_equal(sample, x) & (n > 1), cause)
    slope = sample.mean(sample.centred(x) * sample.centred(y)) / sample.variance(x)
    intercept = sample.mean(y) - slope * sample.mean(x)
    r = _correlation(sample)
    error = np.where(n == 2, 0, np.sqrt(sample.variance(y - slope * x, 2) / sample.variance(x) / n))
    p = np.where(n == 2, _all_equal(sample, y), _p_value(r, n, alternative))
    *fields, last = (
        sample.result(z, keepdims)
        for z in (slope, intercept, r, p, error, error * np.sqrt(sample.mean(x * x)))
    )
    return LinregressResult(*fields, intercept_stderr=last)
