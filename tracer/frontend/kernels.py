"""What each ufunc computes, on operands that are already broadcast and promoted."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Op, Value
from tracer.recording.trace import raise_if

Kernel = Callable[..., Any]


def _identity(x: Value) -> Value:
    return x


def _by_kind(default: Kernel, **special: Kernel) -> Kernel:
    """A kernel with other versions for some kinds of dtype, named by their letters."""
    table = {kind: kernel for kinds, kernel in special.items() for kind in kinds}
    return lambda x, *others: table.get(x.kind, default)(x, *others)


def _on_parts(kernel: Kernel) -> Kernel:
    return lambda z: ops.make_complex(kernel(ops.real(z)), kernel(ops.imag(z)))


def _always(answer: bool) -> Kernel:
    return lambda x: ops.full(x.shape, answer, dtypes.bool_)


def _comparison(direction: str) -> Kernel:
    compare = functools.partial(ops.compare, comparison_direction=direction)
    strictly = functools.partial(ops.compare, comparison_direction=f"{direction[0]}T")

    def kernel(a: Value, b: Value) -> Value:
        if a.dtype != b.dtype:  # int64 and uint64, which no one type holds
            signs = [ops.cast(ops.minimum(x, 0), dtypes.int64) for x in (a, b)]
            unsigned = [ops.cast(x, np.dtype(np.uint64)) for x in (a, b)]
            return ops.select(ops.equal(*signs), compare(*unsigned), compare(*signs))
        if a.kind == "c" and direction not in ("EQ", "NE"):  # by real, then by imaginary part
            first, second = strictly(ops.real(a), ops.real(b)), compare(ops.imag(a), ops.imag(b))
            ordered = first | (ops.equal(ops.real(a), ops.real(b)) & second)
            return ordered & ~(ops.is_nan(a) | ops.is_nan(b))
        return compare(a, b)

    return kernel


_less, _greater = _comparison("LT"), _comparison("GT")


def _extremum(op: Op, beats: Kernel) -> Kernel:
    return _by_kind(op, c=lambda a, b: ops.select(beats(b, a) | ops.is_nan(b), b, a))


_maximum, _minimum = _extremum(ops.maximum, _greater), _extremum(ops.minimum, _less)


def _skipping_nan(kernel: Kernel) -> Kernel:
    return lambda a, b: ops.select(ops.is_nan(a), b, ops.select(ops.is_nan(b), a, kernel(a, b)))


def _truncate(x: Value) -> Value:
    return ops.select(x < 0, ops.ceil(x), ops.floor(x))


def _copysign(x: Value, sign: Value) -> Value:
    return ops.select(ops.sign_bit(x) ^ ops.sign_bit(sign), -x, x)


def _fmod(a: Value, b: Value) -> Value:
    rest = ops.remainder(a, b)
    return rest if a.kind == "f" else ops.select(ops.equal(b, 0), 0, rest)


def _rounds_up(rest: Value, b: Value) -> Value:
    """Where XLA's division, which truncates, is one more than NumPy's, which floors."""
    return ops.not_equal(rest, 0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return rest + ops.select(_rounds_up(rest, b), b, 0)


def _floor_divide(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    excess = ops.cast(_rounds_up(rest, b), a.dtype)
    if a.kind != "f":
        return ops.select(ops.equal(b, 0), 0, a / b - excess)
    return ops.select(ops.equal(b, 0), ops.floor(a / b), ops.round_even((a - rest) / b - excess))


def _integer_power(base: Value, exponent: Value) -> Value:
    cause = "Integers to negative integer powers are not allowed."
    raise_if(exponent < 0, ValueError, cause)
    return base**exponent


def _reciprocal(x: Value) -> Value:
    return 1 / x if x.kind in dtypes.INEXACT else ops.select(ops.equal(x, 0), 0, 1 / x)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = _truncate(x)
    return ops.select(ops.is_inf(x), 0, x - whole), whole


def _ldexp(x: Value, exponent: Value) -> Value:
    # In two halves, since the factor alone may be out of range.
    wide = ops.cast(x, dtypes.float64)
    power = ops.cast(ops.minimum(ops.maximum(exponent, -2044), 2046), dtypes.float64)
    half = ops.floor(power * 0.5)
    return ops.cast(wide * ops.exp2(half) * ops.exp2(power - half), x.dtype)


def _frexp(x: Value) -> tuple[Value, Value]:
    is_special = ops.equal(x, 0) | ~ops.is_finite(x)
    bits = ops.bitcast(ops.cast(ops.absolute(x), dtypes.float64), dtype=dtypes.int64)
    exponent = ops.select(is_special, 0, ops.shift_right_logical(bits, 52) - 1022)
    return _ldexp(x, -exponent), ops.cast(exponent, dtypes.int32)


def _spacing(x: Value) -> Value:
    x = ops.stop_gradient(x)  # it is a step function
    is_signed = x.dtype != dtypes.float16  # in half precision, NumPy always steps upwards
    away = ops.select(x < 0, -math.inf, ops.full_like(x, math.inf)) if is_signed else math.inf
    return ops.select(ops.is_inf(x), math.nan, ops.next_after(x, away) - x)


def _unsigned_magnitude(x: Value) -> Value:
    return ops.cast(x if x.kind == "u" else ops.absolute(x), np.dtype(f"u{x.dtype.itemsize}"))


def _euclid(a: Value, b: Value) -> Value:
    def step(a: Value, b: Value) -> list[Value]:
        return [ops.select(ops.equal(b, 0), a, b), _fmod(a, b)]

    return ops.repeat_while(lambda _, b: ops.any_true(ops.not_equal(b, 0)), [a, b], step)[0]


def _gcd(a: Value, b: Value) -> Value:
    return ops.cast(_euclid(_unsigned_magnitude(a), _unsigned_magnitude(b)), a.dtype)


def _lcm(a: Value, b: Value) -> Value:
    first, second = _unsigned_magnitude(a), _unsigned_magnitude(b)
    return ops.cast(_floor_divide(first, _euclid(first, second)) * second, a.dtype)


def _heaviside(x: Value, at_zero: Value) -> Value:
    step = ops.select(ops.is_nan(x), math.nan, ops.cast(x > 0, x.dtype))
    return ops.select(ops.equal(x, 0), at_zero, step)


def _logical(op: Op) -> Kernel:
    return lambda *operands: op(*(ops.cast(x, dtypes.bool_) for x in operands))


def _is_finite_complex(z: Value) -> Value:
    return ops.is_finite(ops.real(z)) & ops.is_finite(ops.imag(z))


_LN2 = math.log(2)

KERNELS: dict[np.ufunc, Kernel] = {
    np.add: _by_kind(ops.add, b=ops.bit_or),
    np.subtract: ops.subtract,
    np.multiply: _by_kind(ops.multiply, b=ops.bit_and),
    np.true_divide: ops.divide,
    np.floor_divide: _floor_divide,
    np.remainder: _remainder,
    np.fmod: _fmod,
    np.divmod: lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    np.power: _by_kind(ops.power, i=_integer_power),
    np.float_power: ops.power,
    np.negative: ops.negate,
    np.positive: _identity,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.conjugate: ops.conjugate,
    np.absolute: _by_kind(ops.magnitude, bu=_identity),
    np.fabs: ops.absolute,
    np.sign: _by_kind(ops.direction, u=lambda x: ops.minimum(x, 1)),
    np.copysign: _copysign,
    np.heaviside: _heaviside,
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: _skipping_nan(_maximum),
    np.fmin: _skipping_nan(_minimum),
    np.floor: _by_kind(_identity, f=ops.floor),
    np.ceil: _by_kind(_identity, f=ops.ceil),
    np.trunc: _by_kind(_identity, f=_truncate),
    np.rint: _by_kind(ops.round_even, c=_on_parts(ops.round_even)),
    np.modf: _modf,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
    np.spacing: _spacing,
    np.gcd: _gcd,
    np.lcm: _lcm,
    np.nextafter: ops.next_after,
    np.sqrt: ops.sqrt,
    np.cbrt: ops.cbrt,
    np.hypot: ops.hypot,
    np.exp: ops.exp,
    np.exp2: ops.exp2,
    np.expm1: ops.expm1,
    np.log: ops.log,
    np.log2: ops.log2,
    np.log10: ops.log10,
    np.log1p: ops.log1p,
    np.logaddexp: ops.logaddexp,
    np.logaddexp2: lambda a, b: ops.logaddexp(a * _LN2, b * _LN2) / _LN2,
    np.sin: ops.sin,
    np.cos: ops.cos,
    np.tan: ops.tan,
    np.arcsin: ops.asin,
    np.arccos: ops.acos,
    np.arctan: ops.atan,
    np.arctan2: ops.atan2,
    np.sinh: ops.sinh,
    np.cosh: ops.cosh,
    np.tanh: ops.tanh,
    np.arcsinh: ops.asinh,
    np.arccosh: ops.acosh,
    np.arctanh: ops.atanh,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.equal: _comparison("EQ"),
    np.not_equal: _comparison("NE"),
    np.less: _less,
    np.less_equal: _comparison("LE"),
    np.greater: _greater,
    np.greater_equal: _comparison("GE"),
    np.isnan: ops.is_nan,
    np.isinf: ops.is_inf,
    np.isfinite: _by_kind(_always(True), f=ops.is_finite, c=_is_finite_complex),
    np.signbit: ops.sign_bit,
    np.logical_and: _logical(ops.bit_and),
    np.logical_or: _logical(ops.bit_or),
    np.logical_xor: _logical(ops.bit_xor),
    np.logical_not: _logical(ops.bit_not),
    np.bitwise_and: ops.bit_and,
    np.bitwise_or: ops.bit_or,
    np.bitwise_xor: ops.bit_xor,
    np.invert: ops.bit_not,
    np.bitwise_count: lambda x: ops.cast(ops.popcount(_unsigned_magnitude(x)), np.dtype(np.uint8)),
    np.left_shift: ops.shift_left,
    np.right_shift: _by_kind(ops.shift_right_arithmetic, u=ops.shift_right_logical),
}
