"""Top-k along the last axis. As for sorting, the op gives indices and the values are a gather."""

from __future__ import annotations

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import BOOL, FLOAT, REAL, NDArray
from tracer.ir import Builder, Tensor, Trait, Value, evaluate, op, require
from tracer.ops import pointwise


def in_total_order(x: Value) -> Value:
    """Map floats to integers that compare as the floats do in IEEE's total order."""
    bits = pointwise.bitcast(x, dtype=np.dtype(f"i{x.dtype.itemsize}"))
    return pointwise.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _top_k(x: NDArray, k: int, **_: object) -> NDArray:
    if dtypes.is_inexact(x.dtype):
        ordering = Builder().build([Tensor(x.shape, x.dtype)], lambda v: [in_total_order(v)])
        (x,) = evaluate(ordering, [x])
    return np.argsort(~x, kind="stable")[..., :k]


def _places(x: Tensor, k: int, accepts: str) -> Tensor:
    require(x.kind in accepts and 0 <= k <= x.shape[-1], "at most as many as there are")
    return Tensor((*x.shape[:-1], k), dtypes.int64)


@op("ad.top_k", _top_k)
def top_k(x: Tensor, *, k: int) -> Tensor:
    """The indices of the `k` largest elements in total order. Ties go to the lower index."""
    return _places(x, k, BOOL + REAL)


@op("ad.approx_top_k", _top_k, Trait.OPAQUE)
def approx_top_k(x: Tensor, *, k: int, recall_target: float, is_fallback: bool) -> Tensor:
    """Top-k that is approximate on a TPU. Elsewhere it is exact if `is_fallback`, or refused."""
    return _places(x, k, FLOAT + dtypes.INTEGER)
