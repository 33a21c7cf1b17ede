"""Sorting. Only the order is an op: the sorted values are a gather, which has its own rule."""

from __future__ import annotations

import functools

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import BOOL, REAL, NDArray
from tracer.ir import Region, Shape, Tensor, Trait, evaluate, op, require
from tracer.ops.shapes import require_axes


def _argsort(*keys: NDArray, dimension: int) -> NDArray:
    wide = [key.astype(dtypes.at_least_single(key.dtype)) for key in keys]
    order: NDArray = np.lexsort(wide[::-1], dimension)
    return order


@op("ad.argsort", _argsort, Trait.COSTLY)
def argsort(*keys: Tensor, dimension: int) -> Tensor:
    """A stable order by the first key, then the next. NaN comes last."""
    require_axes((dimension,), keys[0].ndim)
    require(all(k.shape == keys[0].shape and k.kind in BOOL + REAL for k in keys), "real keys")
    return Tensor(keys[0].shape, dtypes.int64)


def _sort_order(*keys: NDArray, dimension: int, comparator: Region) -> NDArray:
    lanes = [np.moveaxis(key, dimension, -1) for key in keys]
    order = np.empty(lanes[0].shape, np.int64)

    def ranking(lane: Shape, i: int, j: int) -> int:
        pairs = [key[*lane, at] for key in lanes for at in (i, j)]
        return -int(evaluate(comparator, pairs)[0])  # `sorted` only asks whether it is negative

    for lane in np.ndindex(order.shape[:-1]):
        key = functools.cmp_to_key(functools.partial(ranking, lane))
        order[lane] = sorted(range(order.shape[-1]), key=key)
    return np.moveaxis(order, -1, dimension)


@op("ad.sort_order", _sort_order, Trait.COSTLY, Trait.OPAQUE)
def sort_order(*keys: Tensor, dimension: int, comparator: Region) -> Tensor:
    """A stable order by `comparator`, which takes two elements of each key and captures nothing."""
    require_axes((dimension,), keys[0].ndim)
    require(
        comparator.parameter_types == [Tensor((), k.dtype) for k in keys for _ in "ab"], "pairs"
    )
    return Tensor(keys[0].shape, dtypes.int64)
