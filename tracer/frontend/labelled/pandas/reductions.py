"""Reductions and running results, which skip NaNs."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.base import dtypes
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.pandas.arithmetic import axis_number
from tracer.frontend.labelled.pandas.references import moved
from tracer.frontend.labelled.pandas.stand_ins import (
    as_sketched,
    constant,
    is_labelled,
    rule,
    sketched_method,
    values_of,
)
from tracer.frontend.registry import Array, Function

Axis = int | None


def _count(a: Array, axis: Axis) -> Array:
    return np.sum(~np.isnan(a), axis)


def _total(function: Function, a: Array, axis: Axis, min_count: int = 0) -> Array:
    total = function(a, axis)
    return np.where(_count(a, axis) < min_count, np.nan, total) if min_count > 0 else total


def _mean(a: Array, axis: Axis) -> Array:
    count = _count(a, axis)
    return np.where(count > 0, np.nansum(a, axis) / np.maximum(count, 1), np.nan)


def _variance(a: Array, axis: Axis, ddof: float = 1) -> Array:
    mean = _mean(a, axis)
    deviations = np.where(
        np.isnan(a), 0, a - (mean if axis is None else np.expand_dims(mean, axis))
    )
    freedom = _count(a, axis) - ddof
    total = np.sum(np.real(deviations * np.conj(deviations)), axis)
    return np.where(freedom > 0, total / np.where(freedom > 0, freedom, 1), np.nan)


def _truth(function: Function, neutral: bool, a: Array, axis: Axis) -> Array:
    return function(np.where(np.isnan(a), neutral, a != 0), axis)


REDUCTIONS: dict[str, Function] = {
    "sum": functools.partial(_total, np.nansum),
    "prod": functools.partial(_total, np.nanprod),
    "product": functools.partial(_total, np.nanprod),
    "count": _count,
    "mean": _mean,
    "var": _variance,
    "std": lambda a, axis, ddof=1: np.sqrt(_variance(a, axis, ddof)),
    "sem": lambda a, axis, ddof=1: np.sqrt(_variance(a, axis, ddof) / _count(a, axis)),
    "max": lambda a, axis: np.nanmax(a, axis),
    "min": lambda a, axis: np.nanmin(a, axis),
    "median": lambda a, axis: np.nanmedian(a, axis),
    "quantile": lambda a, axis, q=0.5: np.nanquantile(a, q, axis),
    "any": functools.partial(_truth, np.any, False),
    "all": functools.partial(_truth, np.all, True),
}
_RUNNING = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
}
_FROM_NUMPY = ("dtype", "out", "keepdims")
"""pandas takes only their defaults."""


@functools.cache
def _positional(cls: type, name: str) -> list[str]:
    parameters = inspect.signature(getattr(cls, name)).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD][1:]


def _options(name: str, x: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    given = dict(zip(_positional(x.__class__, name), args, strict=False)) | kwargs
    return {key: value for key, value in given.items() if key not in _FROM_NUMPY}


def reduced(name: str, a: Array, axis: Axis, options: dict[str, Any]) -> Array:
    function, skips = REDUCTIONS[name], options.pop("skipna", True)
    if unknown := options.keys() - inspect.signature(function).parameters.keys():
        raise refusal(f"the argument `{min(unknown)}` of `{name}`")
    if skips:
        return function(a, axis, **options)
    if name in ("any", "all"):
        return function(a != 0, axis)
    return function(a, axis, **options) + np.where(np.any(np.isnan(a), axis), np.nan, 0)


def _reduction(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = constant((args, kwargs), f"an argument of `{name}`")
    sketch, options = sketched_method(name, x, *args, **kwargs), _options(name, x, args, kwargs)
    along = axis_number(options.pop("axis", 0))
    axis = along if np.ndim(sketch) > np.ndim(options.get("q", 0)) else None
    if options.pop("numeric_only", False) and x.ndim > 1:
        x = x.select_dtypes(["number", "bool"], exclude="timedelta")
    if not x.size:
        return sketch
    return as_sketched(sketch, reduced(name, as_array(values_of(x)), axis, options))


def _running(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    sketch, options = sketched_method(name, x, *args, **kwargs), _options(name, x, args, kwargs)
    (ufunc, neutral), a = _RUNNING[name], as_array(values_of(x))
    axis = axis_number(options.get("axis"))
    if not (options.get("skipna", True) and dtypes.is_inexact(a.dtype)):
        return as_sketched(sketch, ufunc.accumulate(a, axis))
    running = ufunc.accumulate(np.where(np.isnan(a), neutral, a), axis)
    return as_sketched(sketch, np.where(np.isnan(a), np.nan, running))


for _name in REDUCTIONS:
    rule(_name)(functools.partial(_reduction, _name))
for _name in _RUNNING:
    rule(_name)(functools.partial(_running, _name))


def _deviations(x: Any, other: Any) -> tuple[Array, Array, Array]:
    """Of the pairs that two series share, with NaN for the others; and their count."""
    if not (is_labelled(other) and x.ndim == other.ndim == 1):
        raise refusal("a covariance of anything but two `Series`")
    pair = [as_array(values_of(y)) for y in moved(x.__class__.align, x, other, join="inner")]
    is_missing = np.isnan(pair[0]) | np.isnan(pair[1])
    a, b = (np.where(is_missing, np.nan, y.astype(float)) for y in pair)
    return a - _mean(a, None), b - _mean(b, None), np.sum(~is_missing)


@rule("cov")
def cov(x: Any, other: Any, *, ddof: int = 1) -> Array:
    a, b, count = _deviations(x, other)
    return np.where(count > ddof, np.nansum(a * b) / (count - ddof), np.nan)[()]


@rule("corr")
def corr(x: Any, other: Any, method: str = "pearson") -> Array:
    if method != "pearson":
        raise refusal(f"the correlation `{method}`")
    a, b, _ = _deviations(x, other)
    return np.nansum(a * b) / np.sqrt(np.nansum(a * a) * np.nansum(b * b))
