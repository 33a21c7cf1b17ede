"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import fresh_in_order
from tracer.base import dtypes
from tracer.frontend.numpy.ufuncs import broadcast_shape, result_order, shape_of
from tracer.frontend.registry import (
    Array,
    Operand,
    Raw,
    implements,
    implements_exactly,
)


@implements_exactly(np.where)
def where(condition: Array, x: Operand = None, y: Operand = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition != 0)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    shape = broadcast_shape([shape_of(operand) for operand in (condition, x, y)])
    dtype = result_type(x, y)
    values = as_value(condition, dtypes.bool_), as_value(x, dtype), as_value(y, dtype)
    chosen = ops.select(*(ops.broadcast_to(value, shape) for value in values))
    return fresh_in_order(chosen, result_order((condition, x, y), len(shape)))


@implements_exactly(np.clip)
def clip(
    a: Array,
    a_min: Operand = None,
    a_max: Operand = None,
    out: Raw = None,
    *,
    min: Operand = None,
    max: Operand = None,
    **options: Raw,
) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype's range is no bound
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is not None and high is not None:
        a = np.maximum(
            a, low, dtype=options.get("dtype"), casting=options.get("casting", "same_kind")
        )
    options |= {} if out is None else {"out": out}
    if high is not None:
        return np.minimum(a, high, **options)
    return np.positive(a, **options) if low is None else np.maximum(a, low, **options)


@implements(np.round, np.around)
def round(a: Array, decimals: int = 0) -> Array:
    if a.dtype.kind == "c":
        return round(a.real, decimals) + 1j * round(a.imag, decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@implements(np.fix)
def fix(x: Array) -> Array:
    return np.trunc(x)


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@implements_exactly(np.nan_to_num)
def nan_to_num(
    x: Array,
    copy: bool | None = True,
    nan: Operand = 0.0,
    posinf: Operand = None,
    neginf: Operand = None,
) -> Array:
    x = np.copy(x) if copy or not x.ndim else x
    if dtypes.is_inexact(x.dtype):
        largest = np.finfo(x.dtype).max
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            y = np.where(part == np.inf, largest if posinf is None else posinf, part)
            y = np.where(part == -np.inf, -largest if neginf is None else neginf, y)
            part[...] = np.where(np.isnan(part), nan, y)
    return x if x.ndim else x[()]


@implements(np.isposinf)
def isposinf(x: Array) -> Array:
    return x == np.inf


@implements(np.isneginf)
def isneginf(x: Array) -> Array:
    return x == -np.inf


@implements(np.isreal)
def isreal(x: Array) -> Array:
    return x.imag == 0


@implements(np.iscomplex)
def iscomplex(x: Array) -> Array:
    return x.imag != 0


@implements(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    b = as_array(b).astype(result_type(a, b, 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@implements_exactly(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan)).item()


@implements_exactly(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    if a1.shape != a2.shape:
        return False
    return np.all((a1 == a2) | np.isnan(a1) & np.isnan(a2) if equal_nan else a1 == a2).item()


@implements_exactly(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Array:
    pairs = zip(a1.shape[::-1], a2.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in pairs) and np.all(a1 == a2).item()


@implements(np.sinc)
def sinc(x: Array) -> Array:
    """Uses a series near zero, where the derivative of sin(t) / t suffers cancellation."""
    t = np.pi * x
    is_small = abs(t) < 0.5
    series = 1
    for n in range(16, 0, -2):
        series = 1 - t * t * series / (n * (n + 1))
    return np.where(is_small, series, np.sin(t) / np.where(is_small, 1, t))
