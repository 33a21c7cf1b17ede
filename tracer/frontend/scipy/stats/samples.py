"""The options that SciPy's statistics share: `axis`, `nan_policy` and `keepdims`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.numpy.reductions import Axis, reduced_axes
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.stats.numerics import real


def floating(x: Any) -> Array:
    array = real(x)
    return array.astype(np.result_type(array.dtype, 1.0), copy=False)


class Sample:
    """Paired observations. Every reduction keeps its axes, until `result` drops them."""

    def __init__(self, axis: Axis, nan_policy: str, *arrays: Array) -> None:
        if nan_policy not in ("propagate", "omit", "raise"):
            raise ValueError("nan_policy must be one of 'propagate', 'omit' and 'raise'")
        columns = [np.atleast_1d(floating(x)) for x in arrays]
        self.dtype = np.result_type(*(x.dtype for x in columns))
        self.arrays = np.broadcast_arrays(*columns) if columns[1:] else columns
        self.axes = reduced_axes(axis, self.arrays[0].ndim)
        is_nan = np.isnan(self.arrays[0]) | np.isnan(self.arrays[-1])
        if nan_policy == "raise":
            reject(is_nan, "The input contains nan values")
        self._is_omitted = is_nan if nan_policy == "omit" else None
        self.count = self.sum(np.ones_like(self.arrays[0], self.dtype))

    def sum(self, x: Array) -> Array:
        kept = x if self._is_omitted is None else np.where(self._is_omitted, 0, x)
        return np.sum(kept, self.axes, keepdims=True)

    def mean(self, x: Array) -> Array:
        return self.sum(x) / self.count

    def centred(self, x: Array) -> Array:
        return x - self.mean(x)

    def variance(self, x: Array, ddof: float = 0) -> Array:
        return self.sum(self.centred(x) ** 2) / np.maximum(self.count - ddof, 0)

    def is_constant(self, x: Array) -> Array:
        """Whether all that varies may be the rounding of the mean."""
        return self.variance(x) <= (np.finfo(self.dtype).eps * self.mean(x)) ** 2

    def result(self, y: Array, keepdims: bool = False) -> Array:
        y = y.astype(self.dtype, copy=False)
        return y if keepdims else np.squeeze(y, self.axes)[()]
