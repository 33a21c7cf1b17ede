"""A fast path for the commonest call: a ufunc on float arrays of one shape and dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import Traced, TracedArray
from tracer.base.dtypes import DType
from tracer.frontend.kernels import KERNELS, Kernel
from tracer.ir import Value


@functools.cache
def _kernel(ufunc: np.ufunc, count: int, dtype: DType) -> Kernel | None:
    """The kernel of `ufunc`, if `dtype` is float32 or float64 and is also the result's dtype."""
    keeps_it = f"{dtype.char * count}->{dtype.char}" in ufunc.types
    return KERNELS.get(ufunc) if dtype.char in "fd" and keeps_it else None


def call(ufunc: np.ufunc, operands: Sequence[Any]) -> Traced | None:
    """Apply `ufunc` to Python numbers and C-ordered traced non-views of one type; else None."""
    common = None
    for x in operands:
        if type(x) is TracedArray:
            buffer, order = x.buffer, C_ORDER[len(x.type.shape)]
            if x.steps or type(buffer.contents) is not Value or buffer.order != order or not order:
                return None
            if common is not None and x.type != common:
                return None
            common = x.type
        elif type(x) is not float and type(x) is not int:
            return None
    if common is None or (kernel := _kernel(ufunc, len(operands), common.dtype)) is None:
        return None
    shape, dtype = common
    result = kernel(
        *[
            x.buffer.read()
            if type(x) is TracedArray
            else ops.broadcast_to(as_value(x, dtype), shape)
            for x in operands
        ]
    )
    return TracedArray(Buffer(result, order), common)
