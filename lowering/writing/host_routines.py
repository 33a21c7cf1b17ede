"""Some ops that call the host, as the platform's own routines: an exported module has no host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from lowering.writing.spelling.factorising import call_routine
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Op, Pass, Tensor, Value

_Found = Sequence[Value] | None


def _clusters(a: Value, w: Value, right: Value, duals: Value) -> Value:
    """For each eigenvalue, the first that rounding does not tell from it, or `DEFECTIVE`."""
    last, eps = a.ndim - 1, float(np.finfo(a.dtype).eps)
    weights = ops.matmul(ops.magnitude(duals), ops.magnitude(a)) * ops.flipped(ops.magnitude(right))
    largest = ops.spread(
        ops.reduce_max(ops.magnitude(w), dimensions=(last - 1,)), w.shape, (last - 1,)
    )
    sensitivity = ops.maximum(ops.reduce_sum(weights, dimensions=(last,)), largest)
    errors = ops.for_each_column(sensitivity * (8 * math.sqrt(a.shape[-1]) * eps), weights)
    values = ops.for_each_column(w, right)
    alike = ops.magnitude(values - ops.flipped(values)) <= ops.minimum(errors, ops.flipped(errors))
    is_shared = ops.reduce_sum(ops.cast(alike, dtypes.int64), dimensions=(last,)) > 1
    condition = ops.reduce_max(ops.magnitude(duals), dimensions=(last,))
    is_sound = condition < ops.select(is_shared, eps**-0.25, ops.full_like(condition, math.inf))
    return ops.select(is_sound, ops.argmax(alike, dimension=last), ops.DEFECTIVE)


def _eig(platform: str, a: Value, *b: Value, like: Callable[..., Any]) -> _Found:
    if b or like is not scipy.linalg.eig:  # NumPy's works in another precision and order
        return None
    values, matrix, *_ = ops.eig.result_types([a], {"like": like}, ())
    w, left, right = call_routine("eig", [a], [values, matrix, matrix])
    duals = ops.inverse(right)
    return w, right, duals, left, _clusters(a, w, right, duals)


def _schur(platform: str, a: Value, *, sort: str | None) -> _Found:
    if sort or platform != "cpu":
        return None
    return *call_routine("schur", [a], [a.type] * 2), ops.full(a.shape[:-2], 0, dtypes.int64)


def _qr_pivots(platform: str, a: Value) -> _Found:
    *batch, rows, columns = a.shape
    types = Tensor((*batch, rows, rows), a.dtype), a.type, Tensor((*batch, columns), dtypes.int32)
    return [ops.cast(call_routine("qr", [a], types, pivoting=True)[2], dtypes.int64)]


def _banded_solve(
    platform: str, band: Value, b: Value, *, above: int, transposed: bool, definite: bool
) -> _Found:
    if definite or (above, band.shape[-2]) != (1, 3):
        return None
    last = band.ndim - 2
    upper, diagonal, lower = (
        ops.reshaped(ops.slice_axis(band, last, i, i + 1), b.shape[:-1]) for i in range(3)
    )
    upper, lower = ops.slice_axis(upper, last, 1, None), ops.slice_axis(lower, last, 0, -1)
    upper, lower = (lower, upper) if transposed else (upper, lower)
    diagonals = ops.pad_axis(lower, last, 1, 0), diagonal, ops.pad_axis(upper, last, 0, 1)
    (x,) = call_routine("tridiagonal_solve", [*diagonals, b], [b.type])
    return x, ops.reduce_max(ops.is_nan(x), dimensions=(last, last + 1))


_ROUTINES: dict[Op, Callable[..., _Found]] = {
    ops.eig: _eig,
    ops.schur: _schur,
    ops.qr_pivots: _qr_pivots,
    ops.banded_solve: _banded_solve,
}


class CallRoutines(Pass):
    def __init__(self, platform: str) -> None:
        super().__init__()
        self._platform = platform

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op not in _ROUTINES:
            return self.copy(node)
        found = _ROUTINES[node.op](self._platform, *self.copies_of(node.operands), **node.attrs)
        return self.copy(node) if found is None else found
