"""Elementwise ops that StableHLO lacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from lowering.passes.batching import placed
from lowering.writing.spelling.registry import Verbatim, in_single_precision, raw, spells
from tracer import ops
from tracer.ir import Value

spells(ops.empty)(lambda shape, dtype: ops.full(shape, 0, dtype))
spells(ops.stop_gradient)(lambda x: x)
spells(placed)(lambda x, **hint: x)
spells(ops.no_rule)(lambda value, *sources, what: value)


@spells(ops.strong_multiply)
def strong_multiply(a: Value, b: Value) -> Value:
    return ops.select(ops.equal(a, 0) | ops.equal(b, 0), 0, a * b)


@spells(ops.strong_divide)
def strong_divide(a: Value, b: Value) -> Value:
    (quotient,) = raw("stablehlo.divide", (a, b), [a.type])
    return ops.select(ops.equal(a, 0) | ops.is_inf(b), 0, quotient)


@spells(ops.hypot)
@in_single_precision
def hypot(a: Value, b: Value) -> Value:
    (length,) = raw("stablehlo.abs", [ops.make_complex(a, b)], [a.type])
    return ops.select(ops.is_inf(a) | ops.is_inf(b), math.inf, length)


@spells(ops.logaddexp)
@in_single_precision
def logaddexp(a: Value, b: Value) -> Value:
    gap = ops.select(ops.equal(a, b), 0, ops.absolute(a - b))  # not inf - inf
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))


@spells(ops.sech_squared)
@in_single_precision
def sech_squared(x: Value) -> Value:
    decay = ops.exp(-2 * (ops.absolute(x) if x.kind == "f" else ops.select(ops.real(x) < 0, -x, x)))
    return raw("stablehlo.divide", (4 * decay, (1 + decay) * (1 + decay)), [x.type])[0]


@spells(ops.exp2)
def exp2(x: Value) -> Value:
    """`2 ** x`, rounded to a power of two for a whole `x`, where a GPU's power is inexact."""
    y = ops.power(2, x)
    if x.kind == "c":
        return y
    limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    exact = ops.reduce_precision(y, exponent_bits=limits.nexp, mantissa_bits=0)
    return ops.select(ops.equal(ops.floor(x), x) & (x > limits.minexp), exact, y)


def _logarithm(base: int, x: Value) -> Value:
    y = ops.log(x) * (1 / math.log(base))
    if x.kind == "c":
        return y
    whole = ops.round_even(y)  # exact at powers of the base, for code that takes a floor
    return ops.select(ops.equal(ops.power(base, whole), x), whole, y)


spells(ops.log2)(in_single_precision(functools.partial(_logarithm, 2)))
spells(ops.log10)(in_single_precision(functools.partial(_logarithm, 10)))


@spells(ops.reduce_precision)
def reduce_precision(x: Value, **bits: int) -> Value:
    attrs = {name: Verbatim(f"{count} : i32") for name, count in bits.items()}
    return raw(ops.reduce_precision.name, [x], [x.type], **attrs)[0]


def _interpolated(function: Callable[[Any], Any], t: Value) -> Value:
    """A smooth `function` on [-1, 1], by Clenshaw's recurrence on its Chebyshev series."""
    first, *coefficients = np.polynomial.chebyshev.chebinterpolate(function, 4 * t.dtype.itemsize)
    last = before = ops.zeros_like(t)
    for coefficient in reversed(coefficients):
        last, before = 2 * t * last - before + coefficient, last
    return t * last - before + float(first)


@spells(ops.bessel_i0e)
@in_single_precision
def bessel_i0e(x: Value) -> Value:
    x = ops.absolute(x)
    near = _interpolated(lambda t: special.i0e(4 * (t + 1)), x * 0.25 - 1)
    far = _interpolated(lambda t: special.i0e(16 / (t + 1)) * 4 / np.sqrt(t + 1), 16 / x - 1)
    return ops.select(x <= 8, near, far * ops.rsqrt(x))
