"""Each elementwise op on scalars. Results are IEEE's, and no input is undefined behaviour."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lowering.platforms.native.assembly import FALSE, TRUE, TYPES, Scalar, Variable, code, literal
from lowering.platforms.native.libraries import SPECIAL_FUNCTIONS
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import ANY, BITS, INEXACT, INTEGER, KINDS, DType, bool_, int64
from tracer.ir import Op

Rule = Callable[..., Scalar]

RULES: dict[tuple[Op, str], Rule] = {}
"""By the op, and the kind of its last operand."""
TRANSCENDENTAL: set[Op] = set()


def rule(op: Op, kinds: str, emit: Rule) -> None:
    RULES.update({(op, kind): emit for kind in kinds})


def apply(op: Op, *operands: Scalar | complex, **attrs: Any) -> Scalar:
    """A plain number takes the type of the last scalar."""
    like = [x for x in operands if isinstance(x, Scalar)][-1]
    scalars = [x if isinstance(x, Scalar) else literal(x, like.dtype) for x in operands]
    return RULES[op, like.kind](*scalars, **attrs)


def emitter(op: Op, **attrs: Any) -> Rule:
    return functools.partial(apply, op, **attrs)


add, subtract, multiply, divide = map(emitter, (ops.add, ops.subtract, ops.multiply, ops.divide))
both, either, select, absolute = map(emitter, (ops.bit_and, ops.bit_or, ops.select, ops.absolute))
minimum, maximum, negate, exp = map(emitter, (ops.minimum, ops.maximum, ops.negate, ops.exp))
equal, unequal, less, at_most = (
    emitter(ops.compare, comparison_direction=name) for name in ("EQ", "NE", "LT", "LE")
)


def instruction(name: str) -> Rule:
    return lambda a, *b: code().pure(a.dtype, ", ".join([f"{name} {a}", *(x.text for x in b)]))


def _suffix(dtype: DType) -> str:
    return f"f{8 * dtype.itemsize}" if KINDS[dtype] == "f" else TYPES[dtype]


def intrinsic(name: str, *flags: Scalar) -> Rule:
    return lambda a, *b: code().call(a.dtype, f"llvm.{name}.{_suffix(a.dtype)}", a, *b, *flags)


def _logical(name: str, neutral: Scalar) -> Rule:
    """Masks that are known to hold are folded here, which keeps the loops over boxes bare."""

    def emit(a: Scalar, b: Scalar) -> Scalar:
        if neutral.text in (a.text, b.text):
            return b if a.text == neutral.text else a
        return instruction(name)(a, b)

    return emit


def _select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if condition.text in (TRUE.text, FALSE.text):
        return a if condition.text == TRUE.text else b
    return code().pure(a.dtype, f"select {condition}, {a}, {b}")


def _compare(a: Scalar, b: Scalar, *, comparison_direction: str) -> Scalar:
    name = comparison_direction.lower()
    if a.kind == "f":
        return code().pure(bool_, f"fcmp {'u' if name == 'ne' else 'o'}{name} {a}, {b.text}")
    sign = "" if name in ("eq", "ne") else "s" if a.kind == "i" else "u"
    return code().pure(bool_, f"icmp {sign}{name} {a}, {b.text}")


def convert(x: Scalar, dtype: DType) -> Scalar:
    source, target = x.kind, KINDS[dtype]
    if x.dtype == dtype:
        return x
    if dtype == bool_:
        return unequal(x, 0)
    if source == "c":
        return _complex(*(convert(part, dtypes.real_part(dtype)) for part in _parts(x)))
    if source == "f" and target != "f":
        name = f"llvm.fpto{'s' if target == 'i' else 'u'}i.sat.{_suffix(dtype)}.{_suffix(x.dtype)}"
        return code().call(dtype, name, x)
    if TYPES[x.dtype] == TYPES[dtype]:
        return Scalar(x.text, dtype)
    if dtype.itemsize < x.dtype.itemsize and (source == "f") == (target == "f"):
        name = "fptrunc" if source == "f" else "trunc"
    elif target == "f":
        name = {"f": "fpext", "i": "sitofp"}.get(source, "uitofp")
    else:
        name = "sext" if source == "i" else "zext"
    return code().pure(dtype, f"{name} {x} to {TYPES[dtype]}")


def _signed(name: str, a: Scalar, b: Scalar) -> Scalar:
    return instruction(f"{'s' if a.kind == 'i' else 'u'}{name}")(a, b)


def _divide_integers(a: Scalar, b: Scalar) -> Scalar:
    """The processor would trap on a divisor of 0, and on the lowest number over -1."""
    is_negation = equal(b, -1) if a.kind == "i" else FALSE
    quotient = _signed("div", a, select(either(equal(b, 0), is_negation), 1, b))
    return select(equal(b, 0), _all_ones(a), select(is_negation, negate(a), quotient))


def _all_ones(like: Scalar) -> Scalar:
    return Scalar("-1", like.dtype)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    result, square, rest = map(Variable, (literal(1, base.dtype), base, maximum(exponent, 0)))
    with code().loop(literal(0, int64), literal(64, int64)):
        code().break_unless(unequal(bits := rest.get(), 0))
        factor = square.get()
        result.set(multiply(result.get(), select(equal(both(bits, 1), 1), factor, 1)))
        square.set(multiply(factor, factor))
        rest.set(apply(ops.shift_right_logical, bits, 1))
    return result.get()


def _shift(name: str, a: Scalar, b: Scalar) -> Scalar:
    last = literal(8 * a.dtype.itemsize - 1, a.dtype)
    shifted = instruction(name)(a, intrinsic("umin")(b, last))
    fits = code().pure(bool_, f"icmp ule {b}, {last.text}")
    return shifted if name == "ashr" else select(fits, shifted, 0)


def _is_infinite(x: Scalar) -> Scalar:
    if x.kind == "c":
        return either(*map(_is_infinite, _parts(x)))
    return equal(absolute(x), math.inf)


def lone_strong_product(a: Scalar, b: Scalar) -> Scalar:
    """Outside vector code, one branch that is never taken is faster than two selects."""
    product = Variable(plain := multiply(a, b))
    with code().when(unequal(plain, plain), is_rare=True):
        product.set(apply(ops.strong_multiply, a, b))
    return product.get()


def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    gap = select(equal(a, b), 0, absolute(subtract(a, b)))  # not inf - inf
    return add(maximum(a, b), apply(ops.log1p, exp(negate(gap))))


def _sech_squared(x: Scalar) -> Scalar:
    decay = exp(multiply(-2, select(less(_parts(x)[0], 0), negate(x), x)))
    return divide(multiply(4, decay), multiply(add(1, decay), add(1, decay)))


def _parts(x: Scalar) -> list[Scalar]:
    real = dtypes.real_part(x.dtype)
    return [code().pure(real, f"extractvalue {x}, {i}") for i in (0, 1)] if x.kind == "c" else [x]


def _complex(real: Scalar, imaginary: Scalar) -> Scalar:
    dtype = dtypes.with_imaginary_part(real.dtype)
    half = code().pure(dtype, f"insertvalue {TYPES[dtype]} poison, {real}, 0")
    return code().pure(dtype, f"insertvalue {half}, {imaginary}, 1")


def _partwise(emit: Rule) -> Rule:
    return lambda *operands: _complex(*map(emit, *map(_parts, operands)))


def _multiply_complex(x: Scalar, y: Scalar) -> Scalar:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _complex(subtract(multiply(a, c), multiply(b, d)), add(multiply(a, d), multiply(b, c)))


def _divide_complex(x: Scalar, y: Scalar) -> Scalar:
    """Smith's method: the ratio of the divisor's parts is at most 1, so nothing overflows early."""
    (a, b), (c, d) = _parts(x), _parts(y)
    is_steep = less(absolute(c), absolute(d))
    turned = zip((b, negate(a), d, negate(c)), (a, b, c, d), strict=True)  # both times -i
    a, b, c, d = (select(is_steep, *pair) for pair in turned)
    ratio = select(equal(d, 0), 0, divide(d, c))
    scale = add(c, multiply(d, ratio))
    real, imaginary = add(a, multiply(b, ratio)), subtract(b, multiply(a, ratio))
    return _complex(divide(real, scale), divide(imaginary, scale))


def _compare_complex(x: Scalar, y: Scalar, *, comparison_direction: str) -> Scalar:
    """By the real parts, and then the imaginary ones."""
    (a, b), (c, d) = _parts(x), _parts(y)
    test = functools.partial(_compare, comparison_direction=comparison_direction)
    is_ordered = both(equal(b, b), equal(d, d)) if comparison_direction != "NE" else TRUE
    return select(equal(a, c), test(b, d), both(test(a, c), is_ordered))


def _from_libm(name: str, *operands: Scalar) -> Scalar:
    dtype = operands[0].dtype
    if KINDS[dtype] == "f":
        return code().call(dtype, name + "f" * (dtype.itemsize == 4), *operands)
    # In double precision, C passes a complex number as its two parts on every platform of ours.
    parts = [part for x in operands for part in _parts(convert(x, dtypes.complex128))]
    return convert(code().call(dtypes.complex128, f"c{name}", *parts), dtype)


def _from_scipy(op: Op, x: Scalar) -> Scalar:
    arguments = convert(x, dtypes.float64), literal(0, dtypes.int32)  # Cython adds a flag
    return convert(code().call(dtypes.float64, SPECIAL_FUNCTIONS[op], *arguments), x.dtype)


for _op, _name in {ops.add: "add", ops.subtract: "sub", ops.multiply: "mul"}.items():
    rule(_op, INTEGER, instruction(_name))
    rule(_op, "f", instruction(f"f{_name}"))
    rule(_op, "c", _multiply_complex if _op is ops.multiply else _partwise(emitter(_op)))
for _op, _name, _rule_for_flags in ((ops.maximum, "max", either), (ops.minimum, "min", both)):
    rule(_op, "b", _rule_for_flags)
    rule(_op, "i", intrinsic(f"s{_name}"))
    rule(_op, "u", intrinsic(f"u{_name}"))
    rule(_op, "f", intrinsic(f"{_name}imum"))  # these keep NaN
for _op, _name in {
    ops.absolute: "fabs",
    ops.floor: "floor",
    ops.ceil: "ceil",
    ops.round_even: "rint",
    ops.round_away: "round",
    ops.sqrt: "sqrt",
}.items():
    rule(_op, "f", intrinsic(_name))
for _op, _name in {
    ops.shift_left: "shl",
    ops.shift_right_arithmetic: "ashr",
    ops.shift_right_logical: "lshr",
}.items():
    rule(_op, "i" if _name == "ashr" else INTEGER, functools.partial(_shift, _name))
for _kinds, _names in {
    "c": "exp log tanh",
    INEXACT: "sin cos tan asin acos atan sinh cosh asinh acosh atanh",
    "f": "cbrt hypot exp2 expm1 log2 log10 log1p atan2 erf erfc lgamma",
}.items():
    for _name in _names.split():
        rule(getattr(ops, _name), _kinds, functools.partial(_from_libm, _name))
        TRANSCENDENTAL.add(getattr(ops, _name))
for _op in SPECIAL_FUNCTIONS:
    rule(_op, "f", functools.partial(_from_scipy, _op))
TRANSCENDENTAL.update(SPECIAL_FUNCTIONS, (ops.power, ops.logaddexp, ops.logistic, ops.sech_squared))

rule(ops.negate, INTEGER, lambda x: subtract(0, x))
rule(ops.negate, "f", instruction("fneg"))
rule(ops.negate, "c", _partwise(negate))
rule(ops.divide, INTEGER, _divide_integers)
rule(ops.divide, "f", instruction("fdiv"))
rule(ops.divide, "c", _divide_complex)
rule(ops.remainder, INTEGER, lambda a, b: subtract(a, multiply(divide(a, b), b)))
rule(ops.remainder, "f", instruction("frem"))
rule(ops.power, INTEGER, _integer_power)
rule(ops.power, "f", intrinsic("pow"))
rule(ops.power, "c", lambda a, b: select(equal(b, 0), 1, _from_libm("pow", a, b)))
rule(ops.absolute, "i", intrinsic("abs", FALSE))
rule(ops.sign, "if", lambda x: select(less(x, 0), -1, select(less(0, x), 1, x)))
rule(ops.next_after, "f", functools.partial(_from_libm, "nextafter"))
rule(ops.sqrt, "c", functools.partial(_from_libm, "sqrt"))
rule(ops.rsqrt, INEXACT, lambda x: divide(1, apply(ops.sqrt, x)))
rule(ops.logaddexp, "f", _logaddexp)
rule(ops.logistic, "f", lambda x: divide(1, add(1, exp(negate(x)))))
rule(ops.sech_squared, INEXACT, _sech_squared)

rule(ops.real, "c", lambda x: _parts(x)[0])
rule(ops.imag, "c", lambda x: _parts(x)[1])
rule(ops.make_complex, "f", _complex)

rule(ops.compare, "biuf", _compare)
rule(ops.compare, "c", _compare_complex)
rule(ops.is_finite, "f", lambda x: less(absolute(x), np.inf))
rule(ops.bit_and, BITS, _logical("and", TRUE))
rule(ops.bit_or, BITS, _logical("or", FALSE))
rule(ops.bit_xor, BITS, instruction("xor"))
rule(ops.bit_not, BITS, lambda x: instruction("xor")(x, _all_ones(x)))
rule(ops.popcount, INTEGER, intrinsic("ctpop"))
rule(ops.leading_zeros, INTEGER, intrinsic("ctlz", FALSE))
rule(ops.select, ANY, _select)
rule(ops.convert, ANY, convert)
rule(ops.bitcast, "iuf", lambda x, dtype: code().pure(dtype, f"bitcast {x} to {TYPES[dtype]}"))

rule(ops.stop_gradient, ANY, lambda x: x)
rule(
    ops.strong_multiply,
    INEXACT,
    lambda a, b: select(either(equal(a, 0), equal(b, 0)), 0, multiply(a, b)),
)
rule(
    ops.strong_divide,
    INEXACT,
    lambda a, b: select(either(equal(a, 0), _is_infinite(b)), 0, divide(a, b)),
)
