"""The largest few elements along the last axis. As for sorting, only their places are an op."""

from __future__ import annotations

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import BOOL, FLOAT, REAL, NDArray
from tracer.ir import Builder, Tensor, Trait, Value, evaluate, op, require
from tracer.ops import pointwise


def in_total_order(x: Value) -> Value:
    """Integers that are ordered as the floats `x` are in IEEE's total order."""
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
    """In total order; of equal elements, the first."""
    return _places(x, k, BOOL + REAL)


@op("ad.approx_top_k", _top_k, Trait.OPAQUE)
def approx_top_k(x: Tensor, *, k: int, recall_target: float, is_fallback: bool) -> Tensor:
    """A TPU may miss some. With `is_fallback` other platforms are exact; without, they refuse."""
    return _places(x, k, FLOAT + dtypes.INTEGER)
