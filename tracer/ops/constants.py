"""Constants, and arrays filled with one."""

from __future__ import annotations

from typing import Any

from numpy import array

from tracer.base.dtypes import DType, NDArray, int64
from tracer.ir import Constant, Node, Shape, Value, current
from tracer.ops import shapes


def constant(contents: Any, dtype: DType) -> Value:
    return current().constant(array(contents, dtype))


def integer(number: int) -> Value:
    return constant(number, int64)


def full(shape: Shape, number: Any, dtype: DType) -> Value:
    element = constant(number, dtype)
    if not shape:
        return element
    return shapes.broadcast_in_dim(element, shape=shape, broadcast_dimensions=())


def full_like(x: Value, number: Any) -> Value:
    return full(x.shape, number, x.dtype)


def zeros_like(x: Value) -> Value:
    return full_like(x, 0)


def uniform_element(x: Value) -> NDArray | None:
    """The element of `x`, if `x` is a one-element constant or a broadcast of one."""
    match x.producer:
        case Node(shapes.broadcast_in_dim, [source]):
            x = source
    return x.array.reshape(()) if isinstance(x, Constant) and x.array.size == 1 else None
