"""The smallest or largest few elements along the last axis, on plain arrays as on traced ones."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.settings import config
from tracer.frontend import dispatch
from tracer.frontend.registry import Array, implements
from tracer.ir import Value

_DEFAULT_RECALL = 0.95


def _selected(x: NDArray, k: int, rev: bool, recall_target: float | None) -> tuple[Any, Any]:
    keys = x.astype(dtypes.at_least_single(dtypes.native(x.dtype)))
    if rev:  # turned about twice, so that the first of equal elements stays first
        order = x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(keys, kind="stable")
    return np.take_along_axis(x, order[..., :k], -1), order[..., :k].copy()


def _keys(x: Value, rev: bool) -> Value:
    """The first are the largest in total order, which tells -0 from 0, and NaNs by their sign."""
    if x.kind != "f":
        wide = ops.cast(x, dtypes.int32) if x.kind == "b" else x
        return wide if rev else ~wide
    keys = ops.select(ops.equal(x, 0), 0, x if rev else -x)
    return ops.select(ops.is_nan(x), math.copysign(math.nan, 1 if rev else -1), keys)


@implements(_selected)
def _traced(x: Array, k: int, rev: bool, recall_target: float | None) -> tuple[Value, Value]:
    value = as_value(x)
    keys = _keys(ops.stop_gradient(value), rev)
    if recall_target is None:
        order = ops.top_k(keys, k=k)
    else:
        is_fallback = config().fallback_approx_top_k_lowering
        order = ops.approx_top_k(keys, k=k, recall_target=recall_target, is_fallback=is_fallback)
    return ops.take_along(value, order, x.ndim - 1), order


def _select(x: Any, k: Any, rev: Any, recall_target: float | None) -> tuple[Any, Any]:
    x = dispatch.any_array(x)
    if dtypes.KINDS[dtypes.supported(x.dtype)] == "c":
        raise TypeError("complex numbers have no order; select by `abs(x)` or `x.real`")
    if not x.ndim or not 0 <= operator.index(k) <= x.shape[-1]:
        raise ValueError(f"k must be from 0 to the length of the last axis of {x.shape}, not {k}")
    values, order = dispatch.call(_selected, (x, operator.index(k), bool(rev), recall_target), {})
    return values, order


def _recall_for_sorting() -> float | None:
    return _DEFAULT_RECALL if config().lower_partialsort_to_approx_top_k else None


def partialsort(x: Any, k: int, rev: bool = False) -> Any:
    """The `k` smallest along the last axis, in order; with `rev`, the largest. NaN is largest."""
    return _select(x, k, rev, _recall_for_sorting())[0]


def partialsortperm(x: Any, k: int, rev: bool = False) -> Any:
    """The indices of `partialsort(x, k, rev)`. Of equal elements, the first comes first."""
    return _select(x, k, rev, _recall_for_sorting())[1]


def approx_top_k(x: Any, k: int, recall_target: float = _DEFAULT_RECALL) -> tuple[Any, Any]:
    """`(values, indices)` of the `k` largest along the last axis. Only a TPU approximates."""
    if not 0 < recall_target <= 1:
        raise ValueError(f"recall_target must be above 0 and at most 1, not {recall_target}")
    return _select(x, k, True, float(recall_target))
