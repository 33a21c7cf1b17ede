"""How `scipy.linalg` checks and converts its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend.numpy.ufuncs import broadcast_shape
from tracer.frontend.registry import Array, F, Function, Returns, implements
from tracer.frontend.scipy.operands import require_finite
from tracer.ir import Value


def implements_lapack(*functions: Function, on_host: bool = False) -> Callable[[F], F]:
    """For a function whose results may be in Fortran's order."""
    return implements(*functions, returns=Returns.NEW_ANY_ORDER, on_host=on_host)


def common_dtype(*arrays: Array, least: DType = dtypes.float32) -> DType:
    kinds = (a.dtype if dtypes.is_inexact(a.dtype) else dtypes.float64 for a in arrays)
    return np.result_type(least, *map(dtypes.at_least_single, kinds))


def stacks(*arrays: Array, least: DType = dtypes.float32) -> list[Value]:
    """The matrices, with one batch shape and one dtype. A number is a matrix too."""
    dtype = common_dtype(*arrays, least=least)
    batch = broadcast_shape([a.shape[:-2] for a in arrays])
    return [ops.broadcast_to(as_value(a, dtype), (*batch, *(1, 1, *a.shape)[-2:])) for a in arrays]


def require_square(*matrices: Value, error: type[Exception] = ValueError) -> None:
    for a in matrices:
        if a.shape[-1] != a.shape[-2]:
            raise error(f"expected a square matrix, but the shape is {a.shape}")


def matrix(a: Array, check_finite: bool = True) -> Value:
    if a.ndim < 2:
        raise ValueError(f"expected a matrix, but the shape is {a.shape}")
    require_finite(check_finite, a)
    return stacks(a)[0]


def square(a: Array, check_finite: bool = True, error: type[Exception] = ValueError) -> Value:
    require_finite(check_finite, a)
    require_square(matrices := stacks(a)[0], error=error)
    return matrices


def columns(b: Array) -> Array:
    """A right-hand side as a matrix."""
    return b.reshape(-1, 1) if b.ndim < 2 else b


def like_columns(solution: Value, b: Array) -> Value:
    return ops.reshaped(solution, solution.shape[:-1]) if b.ndim < 2 else solution


def system(a: Array, b: Array, check_finite: bool) -> tuple[Value, Value]:
    """Both sides of a system, whose matrix may be stored as a band."""
    require_finite(check_finite, a, b)
    left, right = stacks(a, columns(b))
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not match")
    return left, right


def one_flag(flags: Array) -> bool:
    """SciPy repeats the `lower` of a factor for each matrix of a batch."""
    (flag,) = set(np.ravel(flags).tolist())
    return bool(flag)


def signs_of(like: Function, item: int, vectors: Array, *arrays: Value, **options: Any) -> Array:
    """A row of factors that turn `vectors` into those that SciPy returns as its result `item`.

    XLA has one LAPACK driver for each problem, and another one would choose other signs.
    """
    operands = map(ops.stop_gradient, (as_value(vectors), *arrays))
    flags = ops.is_opposite(*operands, like=like, item=item, options=tuple(options.items()))
    return (1 - 2 * fresh(flags).astype(vectors.dtype))[..., None, :]
