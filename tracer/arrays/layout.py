"""Memory order. XLA ignores it, but it decides whether NumPy's `reshape` gives a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tracer.base.dtypes import NDArray
from tracer.ir import Axes, Tensor
from tracer.ops import inverse_permutation

Order: TypeAlias = Axes | None
"""The axes from the slowest to the fastest in memory; None if NumPy's choice is not known."""

C_ORDER = [tuple(range(ndim)) for ndim in range(65)]


def order_of(array: NDArray) -> Axes:
    """The order that a copy of `array` gets."""
    if array.flags.c_contiguous:
        return C_ORDER[array.ndim]
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def is_dense(array: NDArray) -> bool:
    return bool(array.transpose(order_of(array)).flags.c_contiguous)


def blank(type: Tensor, order: Axes) -> NDArray:
    """An uninitialised array, for asking NumPy about strides. Untouched pages cost no memory."""
    memory = np.empty([type.shape[axis] for axis in order], type.dtype)
    return memory if order == C_ORDER[len(order)] else memory.transpose(inverse_permutation(order))


def elementwise_order(operands: Sequence[NDArray]) -> Axes:
    """The order of a ufunc's result, which follows its operands."""
    iterator = np.nditer(
        [*operands, None],
        flags=["zerosize_ok"],
        op_dtypes=[*(operand.dtype for operand in operands), np.bool_],
    )
    return order_of(iterator.operands[-1])
