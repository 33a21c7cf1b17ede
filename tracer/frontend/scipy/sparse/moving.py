"""Calls that only move entries. SciPy runs them on numbers, and we gather what those name."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from tracer.base.dtypes import DType, NDArray
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.ledger import Ledger
from tracer.frontend.scipy.sparse.matrices import like
from tracer.frontend.scipy.sparse.patterns import EDITABLE
from tracer.frontend.scipy.sparse.storage import Stored, stored
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown
from tracer.ir import outside_builders


def operand(x: Any) -> Any:
    """A `Stored`, or a dense array."""
    return stored(x) if sparse.issparse(x) else dense(x)


def values_of(x: Stored | Array) -> Array:
    return x.values if type(x) is Stored else x


def _with_data(x: Stored | Array, data: NDArray) -> Any:
    return x.pattern.with_data(data) if type(x) is Stored else data


def _adds_entries(function: Function, operands: list[Any]) -> bool:
    """Whether the call adds duplicates up, which would spoil their numbers."""
    if not any(type(x) is Stored and x.pattern.has_duplicates for x in operands):
        return False
    with outside_builders():
        counts = function(*(_with_data(x, np.ones(values_of(x).shape)) for x in operands))
    return bool(np.any(values_of(operand(counts)) > 1))


def moved(function: Function, *given: Any, dtype: DType | None = None) -> Any:
    """`function(*given)`, for matrices and arrays at whose values it does not look."""
    operands = list(map(operand, given))
    if _adds_entries(function, operands):
        operands = [x.distinct() if type(x) is Stored else x for x in operands]
    ledger, values = Ledger(), list(map(values_of, operands))
    numbers = [ledger.numbers_for(dense(x)) for x in values]
    inputs = list(map(_with_data, operands, numbers))
    with outside_builders():
        result = function(*inputs)
    dtype = np.result_type(*(x.dtype for x in values)) if dtype is None else np.dtype(dtype)
    if not sparse.issparse(result):
        return like(result, ledger.resolved(np.asarray(result), dtype))
    if result is inputs[0] and dtype == values[0].dtype:
        return given[0]
    pattern, names, _ = stored(result)
    is_unpruned = any(_loses_zeros(x, pattern.format) for x in operands)
    for own, source in zip(numbers, values, strict=True):
        is_view = np.may_share_memory(names, own) and np.array_equal(names.ravel(), own.ravel())
        if is_view and source.dtype == dtype and pattern.format not in EDITABLE:
            shared = source if source.shape == names.shape else source.reshape(names.shape)
            return Stored(pattern, shared, is_unpruned).matrix()
    return Stored(pattern, ledger.resolved(names, dtype), is_unpruned).matrix()


def _loses_zeros(x: Stored | Array, format: str) -> bool:
    if type(x) is Stored:
        return x.is_unpruned or (x.may_lose_zeros and format != "dia" and is_unknown(x.values))
    return format != "dia" and is_unknown(x)


def converted(matrix: Any, function: Function) -> Any:
    """As `moved`, for a call that leaves each entry in its row and column. It is quicker."""
    whole = stored(matrix)
    if whole.pattern.format == "coo":
        with outside_builders():
            target = stored(function(whole.pattern.ones())).pattern
        if target.format != "coo" and target.entries.rows.size < whole.pattern.size:
            return whole.summed_in(target).matrix()
    return moved(function, matrix)
