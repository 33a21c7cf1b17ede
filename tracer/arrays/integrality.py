"""Floats that Python has as integers on some paths, as in `np.array([total])` after `total = 0`.

The numbers are the same until a fraction is stored, which an array of integers cannot hold. So a
buffer keeps the condition under which it is of integers. That is dead code until such a store.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.merged import MergedScalar
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.ir import Value


def is_in_doubt(x: Any) -> bool:
    """Whether `x` has floats here, and may have integers in Python."""
    cls = type(x)  # `isinstance` would ask any stand-in for its class
    if not issubclass(cls, Traced):
        return False
    if issubclass(cls, MergedScalar) and x.may_be_integral:
        return bool(x.dtype.kind == "f")
    return x.buffer.is_integral_if is not None


def may_be_integral(x: Any) -> bool:
    if isinstance(x, (ArrayLike, np.ndarray, np.generic)):
        return x.dtype.kind in "biu" or is_in_doubt(x)
    return isinstance(x, int)


def is_integral(x: Any) -> Value:
    """Whether Python has an integer for `x`, or an array of them."""
    answer: bool | Value
    if not is_in_doubt(x):
        answer = may_be_integral(x)
    elif (answer := x.buffer.is_integral_if) is None:
        answer = x.is_one_that(lambda variant: variant.is_integral)
    return answer if isinstance(answer, Value) else ops.constant(answer, dtypes.bool_)


def all_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(ops.bit_and, conditions)
