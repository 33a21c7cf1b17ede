"""Ops that work element by element on operands of one shape."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from tracer.base import dtypes
from tracer.base.dtypes import (
    ANY,
    BITS,
    BOOL,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMBER,
    REAL,
    DType,
    NDArray,
)
from tracer.ir import Op, Tensor, Trait, Value, current, require
from tracer.ir.op import TypeRule
from tracer.ops.constants import full_like


class _Elementwise(Op):
    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Emit the op. A plain number takes the shape and dtype of the last IR operand."""
        for operand in operands:
            if not isinstance(operand, Value):
                like = [x for x in operands if isinstance(x, Value)][-1]
                operands = tuple(
                    x if isinstance(x, Value) else full_like(like, x) for x in operands
                )
                break
        return current().emit(self, operands, attrs)[0]


def _declare(name: str, evaluate: Callable[..., Any], *traits: Trait) -> Callable[[TypeRule], Op]:
    return lambda type_rule: _Elementwise(
        name, type_rule, evaluate, (Trait.ELEMENTWISE, *traits)
    ).register()


def _parameters(evaluate: Callable[..., Any]) -> tuple[int, list[str]]:
    """How many operands it takes, and the names of its attributes."""
    evaluate = inspect.unwrap(evaluate)  # SciPy may wrap its ufuncs
    if isinstance(evaluate, np.ufunc):
        return evaluate.nin, []
    arguments = inspect.getfullargspec(evaluate)
    return len(arguments.args), arguments.kwonlyargs


def elementwise(
    name: str,
    evaluate: Callable[..., Any],
    accepts: str,
    *traits: Trait,
    gives: Callable[[DType], DType] | None = None,
) -> Op:
    """Declare an op whose operands all have one type, of a kind in `accepts`."""
    parameters = _parameters(evaluate)

    def type_rule(first: Tensor, *others: Tensor, **attrs: object) -> Tensor:
        require((1 + len(others), [*attrs]) == parameters, "other operands or attributes")
        require(first.kind in accepts, "an element type that the op does not accept")
        require(others.count(first) == len(others), "the operands must have one type")
        return first if gives is None else Tensor(first.shape, gives(first.dtype))

    return _declare(name, evaluate, *traits)(type_rule)


def _boolean(_: DType) -> DType:
    return dtypes.bool_


def _divide(a: NDArray, b: NDArray) -> Any:
    if dtypes.is_inexact(a.dtype):
        return a / b
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _remainder(a: NDArray, b: NDArray) -> Any:
    return np.fmod(a, b) if dtypes.is_inexact(a.dtype) else np.where(b == 0, a, np.fmod(a, b))


def _power(a: NDArray, b: NDArray) -> Any:
    return np.power(a, b if dtypes.is_inexact(a.dtype) else np.maximum(b, 0))


def _make_complex(real: NDArray, imaginary: NDArray) -> NDArray:
    result = real.astype(dtypes.with_imaginary_part(real.dtype))
    result.imag = imaginary  # 1j * inf would have a NaN real part
    return result


def _shift_right_logical(a: NDArray, b: NDArray) -> Any:
    unsigned = f"u{a.itemsize}"
    return (a.astype(unsigned) >> b.astype(unsigned)).astype(a.dtype)


def _popcount(x: NDArray) -> Any:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


def _leading_zeros(x: NDArray) -> Any:
    smeared = x.astype(f"u{x.itemsize}")
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return _popcount(~smeared)


def _round_away(x: NDArray) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sech_squared(x: NDArray) -> Any:
    decay = np.exp(-2 * np.where(x.real < 0, -x, x))
    return 4 * decay / (1 + decay) ** 2


_COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _compare(a: NDArray, b: NDArray, *, comparison_direction: str) -> Any:
    return _COMPARISONS[comparison_direction](a, b)


add = elementwise("stablehlo.add", np.add, NUMBER)
subtract = elementwise("stablehlo.subtract", np.subtract, NUMBER)
multiply = elementwise("stablehlo.multiply", np.multiply, NUMBER)
divide = elementwise("stablehlo.divide", _divide, NUMBER)
remainder = elementwise("stablehlo.remainder", _remainder, REAL)
power = elementwise("stablehlo.power", _power, NUMBER, Trait.SLOW)
negate = elementwise("stablehlo.negate", np.negative, NUMBER)
maximum = elementwise("stablehlo.maximum", np.maximum, BOOL + REAL)
minimum = elementwise("stablehlo.minimum", np.minimum, BOOL + REAL)
absolute = elementwise("stablehlo.abs", np.abs, "if")
sign = elementwise("stablehlo.sign", lambda x: np.where(x == 0, x, np.sign(x)), "if")

floor = elementwise("stablehlo.floor", np.floor, FLOAT)
ceil = elementwise("stablehlo.ceil", np.ceil, FLOAT)
round_even = elementwise("stablehlo.round_nearest_even", np.rint, FLOAT)
round_away = elementwise("stablehlo.round_nearest_afz", _round_away, FLOAT)
next_after = elementwise("chlo.next_after", np.nextafter, FLOAT)

sqrt = elementwise("stablehlo.sqrt", np.sqrt, INEXACT)
rsqrt = elementwise("stablehlo.rsqrt", lambda x: 1 / np.sqrt(x), INEXACT)
cbrt = elementwise("stablehlo.cbrt", np.cbrt, FLOAT, Trait.SLOW)
hypot = elementwise("ad.hypot", np.hypot, FLOAT)
exp = elementwise("stablehlo.exponential", np.exp, INEXACT)
exp2 = elementwise("ad.exp2", np.exp2, INEXACT)
expm1 = elementwise("stablehlo.exponential_minus_one", np.expm1, INEXACT)
log = elementwise("stablehlo.log", np.log, INEXACT)
log2 = elementwise("ad.log2", np.log2, INEXACT, Trait.SLOW)
log10 = elementwise("ad.log10", np.log10, INEXACT, Trait.SLOW)
log1p = elementwise("stablehlo.log_plus_one", np.log1p, INEXACT, Trait.SLOW)
logaddexp = elementwise("ad.logaddexp", np.logaddexp, FLOAT, Trait.SLOW)
logistic = elementwise("stablehlo.logistic", special.expit, FLOAT)

sin = elementwise("stablehlo.sine", np.sin, INEXACT, Trait.SLOW)
cos = elementwise("stablehlo.cosine", np.cos, INEXACT, Trait.SLOW)
tan = elementwise("stablehlo.tan", np.tan, INEXACT, Trait.SLOW)
asin = elementwise("chlo.asin", np.arcsin, INEXACT, Trait.SLOW)
acos = elementwise("chlo.acos", np.arccos, INEXACT, Trait.SLOW)
atan = elementwise("chlo.atan", np.arctan, INEXACT, Trait.SLOW)
atan2 = elementwise("stablehlo.atan2", np.arctan2, FLOAT, Trait.SLOW)
sinh = elementwise("chlo.sinh", np.sinh, INEXACT)
cosh = elementwise("chlo.cosh", np.cosh, INEXACT)
tanh = elementwise("stablehlo.tanh", np.tanh, INEXACT)
asinh = elementwise("chlo.asinh", np.arcsinh, INEXACT, Trait.SLOW)
acosh = elementwise("chlo.acosh", np.arccosh, INEXACT, Trait.SLOW)
atanh = elementwise("chlo.atanh", np.arctanh, INEXACT, Trait.SLOW)
sech_squared = elementwise("ad.sech_squared", _sech_squared, INEXACT)

erf = elementwise("chlo.erf", special.erf, FLOAT, Trait.SLOW)
erfc = elementwise("chlo.erfc", special.erfc, FLOAT)
erf_inv = elementwise("chlo.erf_inv", special.erfinv, FLOAT, Trait.SLOW)
ndtri = elementwise("ad.ndtri", special.ndtri, FLOAT, Trait.SLOW)
ndtri_exp = elementwise("ad.ndtri_exp", special.ndtri_exp, FLOAT, Trait.SLOW)
lgamma = elementwise("chlo.lgamma", special.gammaln, FLOAT, Trait.SLOW)
digamma = elementwise("chlo.digamma", special.digamma, FLOAT, Trait.SLOW)
polygamma = elementwise("chlo.polygamma", special.polygamma, FLOAT, Trait.SLOW)
zeta = elementwise("chlo.zeta", lambda x, q: special.zeta(x, q), FLOAT, Trait.SLOW)
bessel_i0e = elementwise("ad.bessel_i0e", special.i0e, FLOAT, Trait.SLOW)
bessel_i1e = elementwise("chlo.bessel_i1e", special.i1e, FLOAT, Trait.SLOW)

real = elementwise("stablehlo.real", np.real, "c", gives=dtypes.real_part)
imag = elementwise("stablehlo.imag", np.imag, "c", gives=dtypes.real_part)
make_complex = elementwise(
    "stablehlo.complex", _make_complex, FLOAT, gives=dtypes.with_imaginary_part
)

compare = elementwise("stablehlo.compare", _compare, ANY, gives=_boolean)
is_finite = elementwise("stablehlo.is_finite", np.isfinite, FLOAT, gives=_boolean)
bit_and = elementwise("stablehlo.and", np.bitwise_and, BITS)
bit_or = elementwise("stablehlo.or", np.bitwise_or, BITS)
bit_xor = elementwise("stablehlo.xor", np.bitwise_xor, BITS)
bit_not = elementwise("stablehlo.not", np.invert, BITS)
shift_left = elementwise("stablehlo.shift_left", np.left_shift, INTEGER)
shift_right_arithmetic = elementwise("stablehlo.shift_right_arithmetic", np.right_shift, "i")
shift_right_logical = elementwise("stablehlo.shift_right_logical", _shift_right_logical, INTEGER)
popcount = elementwise("stablehlo.popcnt", _popcount, INTEGER)
leading_zeros = elementwise("stablehlo.count_leading_zeros", _leading_zeros, INTEGER)

stop_gradient = elementwise("ad.stop_gradient", lambda x: x, ANY)

# The chain rule's product and quotient, with strong zeros: 0 times infinity or NaN is 0.
strong_multiply = elementwise(
    "ad.strong_multiply", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), INEXACT
)
strong_divide = elementwise(
    "ad.strong_divide", lambda a, b: np.where((a == 0) | np.isinf(b), 0, a / b), INEXACT
)


@_declare("stablehlo.select", np.where)
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    require(condition == Tensor(if_true.shape, dtypes.bool_), "one boolean for each element")
    require(if_true == if_false, "the choices must have one type")
    return if_true


def _convert(x: NDArray, dtype: DType) -> Any:
    if not dtypes.is_inexact(x.dtype) or dtypes.KINDS[dtype] not in INTEGER:
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
    low, high = np.array([limits.min, limits.max], dtype)
    return np.where(wide >= high, high, np.where(wide <= low, low, wide.astype(dtype)))


@_declare("stablehlo.convert", _convert)
def convert(x: Tensor, *, dtype: DType) -> Tensor:
    """Floats that do not fit an integer type saturate, and NaN becomes 0."""
    require((x.kind == "c") == (dtypes.KINDS[dtype] == "c"), "real or complex on both sides")
    return Tensor(x.shape, dtype)


@_declare("stablehlo.bitcast_convert", lambda x, dtype: x.view(dtype))
def bitcast(x: Tensor, *, dtype: DType) -> Tensor:
    require(x.dtype.itemsize == dtype.itemsize, "the width must stay")
    return Tensor(x.shape, dtype)


def _reduce_precision(x: NDArray, exponent_bits: int, mantissa_bits: int) -> Any:
    wide, own = x.astype(np.float64), ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    fraction, exponent = np.frexp(wide)
    digits = min(mantissa_bits, own.nmant) + 1
    rounded = np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)
    if digits == 1:  # a tie goes to the even exponent
        rounded = np.where((abs(fraction) == 0.75) & (exponent % 2 == 0), rounded / 2, rounded)
    if exponent_bits >= own.nexp:
        return rounded
    top = 2 ** (exponent_bits - 1)
    scale = np.where(abs(rounded) >= 2.0**top, np.inf, abs(rounded) >= 2.0 ** (2 - top))
    return rounded * scale


@_declare("stablehlo.reduce_precision", _reduce_precision)
def reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Round as if through a narrower float type that has no subnormal numbers."""
    require(x.kind in FLOAT, "floats")
    return x
