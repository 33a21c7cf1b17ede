"""Sorting. Only the order is an op: the sorted values are a gather, which has its own rule."""

from __future__ import annotations

import numpy as np

from tracer import dtypes
from tracer.dtypes import BOOL, REAL, NDArray
from tracer.ir import Tensor, Value, op, require
from tracer.ops import indexing
from tracer.ops.arranging import positions
from tracer.ops.shapes import require_axes


def _argsort(*keys: NDArray, dimension: int) -> NDArray:
    wide = [key.astype(dtypes.at_least_single(key.dtype)) for key in keys]
    order: NDArray = np.lexsort(wide[::-1], dimension)
    return order


@op("ad.argsort", _argsort)
def argsort(*keys: Tensor, dimension: int) -> Tensor:
    """A stable order by the first key, then the next. NaN comes last."""
    require_axes((dimension,), keys[0].ndim)
    require(all(k.shape == keys[0].shape and k.kind in BOOL + REAL for k in keys), "real keys")
    return Tensor(keys[0].shape, dtypes.int64)


def take_along(x: Value, index: Value, axis: int) -> Value:
    """Off `axis`, `index` has the shape of `x`. It is not checked."""
    indices = [index if i == axis else positions(index.shape, i) for i in range(x.ndim)]
    return indexing.gather(x, *indices, axes=tuple(range(x.ndim)))
