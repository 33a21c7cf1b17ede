"""Host memory that XLA can use as it is."""

from __future__ import annotations

import numpy as np

from tracer.base.dtypes import DType, NDArray

LARGE_BYTES = 2**25
"""From this size, glibc's `malloc` never reuses a block, so each page of a new one faults."""

_ALIGNMENT = 64


def private_copy(array: NDArray, dtype: DType) -> NDArray:
    """In C's order. A large one is aligned, or XLA on a CPU would copy it again."""
    size = array.size * dtype.itemsize
    if size < LARGE_BYTES:
        return np.array(array, dtype, order="C")
    block = np.empty(size + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, dtype, block, -block.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def shareable(array: NDArray) -> NDArray:
    """`array`, or a copy if XLA would make one. NumPy's is faster, as it asks for huge pages."""
    is_shared = array.flags.c_contiguous and not array.ctypes.data % _ALIGNMENT
    return array if is_shared else private_copy(array, array.dtype)
