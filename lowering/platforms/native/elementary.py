"""`exp`, `tanh` and `log` as straight-line code, which LLVM can vectorise. It cannot a call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lowering.platforms.native.arithmetic import (
    absolute,
    add,
    apply,
    convert,
    divide,
    equal,
    intrinsic,
    less,
    multiply,
    negate,
    rule,
    select,
    subtract,
)
from lowering.platforms.native.assembly import Scalar, literal
from tracer import ops
from tracer.base.dtypes import DType

_LN2_HEAD = {4: 0.693359375, 8: 0.6931471803691238}
_LN2_TAIL = {4: -2.1219444005469057e-4, 8: 1.9082149292705877e-10}
"""By the size of the type. A head has so few bits that its product with an exponent is exact."""
_EXP_TERMS, _LOG_TERMS = {4: 6, 8: 12}, {4: 4, 8: 10}


def _fused(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    """`a * b + c`."""
    others = (x if isinstance(x, Scalar) else literal(x, a.dtype) for x in (b, c))
    return intrinsic("fmuladd")(a, *others)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Lowest power first, by Estrin's scheme, whose chain of dependent steps is short."""
    terms = [literal(c, x.dtype) for c in coefficients]
    while len(terms) > 1:
        pairs = [_fused(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], multiply(x, x)
    return terms[0]


def _bits(x: Scalar | float, dtype: DType) -> Scalar:
    x = x if isinstance(x, Scalar) else literal(x, dtype)
    return apply(ops.bitcast, x, dtype=np.dtype(f"i{dtype.itemsize}"))


def _power_of_two(k: Scalar, dtype: DType) -> Scalar:
    info = np.finfo(dtype)
    return apply(
        ops.bitcast, apply(ops.shift_left, add(k, info.maxexp - 1), info.nmant), dtype=dtype
    )


def _reduced(x: Scalar) -> tuple[Scalar, Scalar]:
    """The whole `k` and the small `p` for which `exp(x)` is `2**k * (1 + p)`."""
    size, shifter = x.dtype.itemsize, 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = _fused(x, 1 / math.log(2), shifter)  # which leaves `k` in the lowest bits
    k = subtract(shifted, shifter)
    r = _fused(k, -_LN2_TAIL[size], _fused(k, -_LN2_HEAD[size], x))
    series = _polynomial(r, [1 / math.factorial(n + 2) for n in range(_EXP_TERMS[size])])
    return subtract(_bits(shifted, x.dtype), _bits(shifter, x.dtype)), _fused(
        multiply(r, r), series, r
    )


def _at_least(x: Scalar, low: float) -> Scalar:
    return select(less(x, low), low, x)


def _exp(x: Scalar) -> Scalar:
    far = float(np.finfo(x.dtype).maxexp)
    k, p = _reduced(_at_least(select(less(far, x), far, x), -far))
    half = apply(ops.shift_right_arithmetic, k, 1)  # `2**k` itself may be out of range
    first, second = (_power_of_two(part, x.dtype) for part in (half, subtract(k, half)))
    return multiply(_fused(p, first, first), second)


def _tanh(x: Scalar) -> Scalar:
    k, p = _reduced(_at_least(multiply(absolute(x), -2), -50))
    scale = _power_of_two(k, x.dtype)
    decay = _fused(p, scale, subtract(scale, 1))  # exp(-2|x|) - 1, without cancellation
    return intrinsic("copysign")(divide(decay, add(decay, 2)), x)


def _log(x: Scalar) -> Scalar:
    """With `x = 2**k * (1 + f)` and `s = f / (2 + f)`, the rest is the series of `2 atanh(s)`."""
    dtype, size, info = x.dtype, x.dtype.itemsize, np.finfo(x.dtype)
    is_subnormal = less(x, float(info.tiny))
    bits = _bits(select(is_subnormal, multiply(x, 2.0**info.nmant), x), dtype)
    k = apply(ops.shift_right_arithmetic, subtract(bits, _bits(0.5**0.5, dtype)), info.nmant)
    mantissa = apply(ops.bitcast, subtract(bits, apply(ops.shift_left, k, info.nmant)), dtype=dtype)
    power = convert(
        convert(select(is_subnormal, subtract(k, info.nmant), k), np.dtype("i4")), dtype
    )
    f = subtract(mantissa, 1)
    s = divide(f, add(f, 2))
    square = multiply(s, s)
    series = _polynomial(square, [2 / (2 * n + 3) for n in range(_LOG_TERMS[size])])
    small = _fused(s, _fused(square, series, negate(f)), multiply(power, _LN2_TAIL[size]))
    found = _fused(power, _LN2_HEAD[size], add(f, small))
    special = select(equal(x, 0), -math.inf, select(less(x, 0), math.nan, x))
    return select(less(0, x), select(less(x, math.inf), found, x), special)


rule(ops.exp, "f", _exp)
rule(ops.tanh, "f", _tanh)
rule(ops.log, "f", _log)
