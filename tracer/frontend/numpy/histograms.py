"""Counting in bins."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.registry import Array, Raw, Returns, implements
from tracer.recording.trace import current_scope, raise_if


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
        purpose = f"the number of bins by the rule {bins!r}"
        ends: Any = None if range is None else tuple(as_array(range).concrete(purpose))
        if weights is not None:
            raise TypeError(
                "Automated estimation of the number of bins is not supported for weighted data"
            )
        bins = len(np.histogram_bin_edges(a.concrete(purpose), bins, ends)) - 1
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
    edges = histogram_bin_edges(a, bins, range, weights)
    index, is_inside = _bin_of(a, edges)
    length = len(edges) - 1
    counts = _binned(
        np.where(is_inside, index, length), np.intp(1) if weights is None else weights, length
    )
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _edges_of_each(columns: list[Array], bins: Any, range: Any) -> list[Array]:
    each = list(bins) if np.iterable(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if len(each) != len(columns) or len(ranges) != len(columns):
        raise ValueError("`bins` and `range` must have one entry for each dimension of the sample")
    return [
        histogram_bin_edges(x, own, ends)
        for x, own, ends in zip(columns, each, ranges, strict=True)
    ]


@implements(np.histogramdd, returns=Returns.NEW_ANY_ORDER)
def histogramdd(
    sample: Raw, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Array = None
) -> tuple[Array, list[Array]]:
    is_table = isinstance(sample, np.ndarray) and sample.ndim == 2
    columns = list(as_array(sample).T if is_table else np.atleast_2d(as_array(sample)))
    edges = _edges_of_each(columns, bins, range)
    shape = tuple(len(own) - 1 for own in edges)
    flat: Array = 0
    is_inside: Array = True
    for x, own, size in zip(columns, edges, shape, strict=True):
        index, has_bin = _bin_of(x, own)
        flat, is_inside = flat * size + index, is_inside & has_bin
    amounts, length = 1.0 if weights is None else weights.astype(float), math.prod(shape)
    counts = _binned(np.where(is_inside, flat, length), amounts, length).reshape(shape)
    if density:
        counts = counts / counts.sum() / math.prod(np.ix_(*map(np.diff, edges)))
    return counts, edges


@implements(np.histogram2d, returns=Returns.NEW_ANY_ORDER)
def histogram2d(
    x: Array,
    y: Array,
    bins: Raw = 10,
    range: Raw = None,
    density: Any = None,
    weights: Array = None,
) -> tuple[Array, ...]:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    are_edges = np.iterable(bins) and len(list(bins)) > 2
    counts, edges = histogramdd(
        [x, y], [bins, bins] if are_edges else bins, range, density, weights
    )
    return counts, *edges
