"""Ops that combine the elements along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import BOOL, NUMBER, REAL, DType, NDArray
from tracer.ir import Axes, Op, Tensor, Trait, op, require
from tracer.ops.shapes import other_axes, require_axes


def lowest(dtype: DType) -> Any:
    if dtypes.is_inexact(dtype):
        return -highest(dtype)
    return False if dtype == dtypes.bool_ else np.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    if dtypes.is_inexact(dtype):
        return 448.0 if dtype == dtypes.float8_e4m3fn else np.inf  # e4m3fn has no infinity
    return True if dtype == dtypes.bool_ else np.iinfo(dtype).max


IDENTITIES: dict[Op, Any] = {}
"""For each reduction, a function from the dtype to the result over no elements."""


def _reduced(x: Tensor, dimensions: Axes, dtype: DType) -> Tensor:
    require_axes(dimensions, x.ndim)
    return Tensor(tuple([x.shape[axis] for axis in other_axes(x.ndim, dimensions)]), dtype)


def _reduction(name: str, combine: np.ufunc, identity: Any, accepts: str) -> Op:
    def evaluate(x: NDArray, dimensions: Axes) -> Any:
        wide = dtypes.at_least_single(x.dtype)
        return combine.reduce(x, dimensions, wide, initial=identity(x.dtype))

    @op(name, evaluate, Trait.REDUCTION)
    def reduction(x: Tensor, *, dimensions: Axes) -> Tensor:
        require(x.kind in accepts, "an element type that the op does not accept")
        return _reduced(x, dimensions, x.dtype)

    IDENTITIES[reduction] = identity
    return reduction


reduce_sum = _reduction("ad.reduce_sum", np.add, lambda _: 0, NUMBER)
reduce_prod = _reduction("ad.reduce_prod", np.multiply, lambda _: 1, NUMBER)
reduce_max = _reduction("ad.reduce_max", np.maximum, lowest, BOOL + REAL)
reduce_min = _reduction("ad.reduce_min", np.minimum, highest, BOOL + REAL)


@op("ad.argmax", lambda x, dimension: np.argmax(x, dimension))
def argmax(x: Tensor, *, dimension: int) -> Tensor:
    """The index of the first NaN, or else of the first maximum."""
    require(x.kind in BOOL + REAL and x.shape[dimension], "needs elements that have an order")
    return _reduced(x, (dimension,), dtypes.int64)


def _cumsum(x: NDArray, dimension: int, reverse: bool) -> NDArray:
    flipped = (dimension,) if reverse else ()
    return np.flip(np.cumsum(np.flip(x, flipped), dimension, x.dtype), flipped)


@op("ad.cumsum", _cumsum)
def cumsum(x: Tensor, *, dimension: int, reverse: bool) -> Tensor:
    require_axes((dimension,), x.ndim)
    require(x.kind in NUMBER, "an element type that the op does not accept")
    return x
