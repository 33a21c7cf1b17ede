"""Elementwise ops. Most are ours too; StableHLO defines some for more element types."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from lowering.reading.reader import Use, reads
from tracer import ops
from tracer.ir import REGISTRY, Axes, Node, Op, Trait, Value

Kernel = Callable[..., Value]

_CASTS = ops.bitcast.name, ops.convert.name
"""`bits.py` reads these."""


def _compare(a: Value, b: Value, direction: str) -> Value:
    """Complex numbers are ordered by their real, then by their imaginary parts."""
    if a.kind != "c" or direction in ("EQ", "NE"):
        return ops.compare(a, b, comparison_direction=direction)
    by_real, by_imaginary = (_compare(part(a), part(b), direction) for part in (ops.real, ops.imag))
    return ops.select(ops.equal(ops.real(a), ops.real(b)), by_imaginary, by_real)


def _integer_power(base: Value, exponent: Value) -> Value:
    """Integer power. With a negative exponent, every base but 1 and -1 gives 0."""
    unit = ops.select(ops.equal(exponent & 1, 0), 1, base)
    inverse = ops.select(ops.equal(base, 1) | ops.equal(base, -1), unit, 0)
    return ops.select(exponent < 0, inverse, ops.power(base, ops.maximum(exponent, 0)))


def _complex_atan2(y: Value, x: Value) -> Value:
    return -1j * ops.log((x + 1j * y) / ops.sqrt(x * x + y * y))


def _signed_shift(a: Value, b: Value) -> Value:
    signed = (ops.bitcast(x, dtype=np.dtype(f"i{a.dtype.itemsize}")) for x in (a, b))
    return ops.bitcast(ops.shift_right_arithmetic(*signed), dtype=a.dtype)


def _is_nan_test(condition: Value, x: Value) -> bool:
    match condition.producer:
        case Node(ops.compare, [a, b], {"comparison_direction": "NE"}):
            return a is x and b is x
    return False


def _unguarded_divide(a: Value, b: Value) -> Value:
    """Like `_unguarded_select`, strip the NaN guard that we write, so round trips add no more."""
    match b.producer:
        case Node(ops.select, [condition, first, divisor]) if first is a:
            return a / (divisor if _is_nan_test(condition, a) else b)
    return a / b


def _unguarded_select(condition: Value, a: Value, b: Value) -> Value:
    condition, element = ops.broadcast_to(condition, a.shape), ops.uniform_element(a)
    if element is not None and element != element and _is_nan_test(condition, b):
        return b
    return ops.select(condition, a, b)


_OTHER_KINDS: dict[Op, dict[str, Kernel]] = {
    ops.add: {"b": ops.bit_or},
    ops.multiply: {"b": ops.bit_and},
    ops.divide: {"f": _unguarded_divide},
    ops.maximum: {"c": lambda a, b: ops.select(_compare(a, b, "GE"), a, b)},
    ops.minimum: {"c": lambda a, b: ops.select(_compare(a, b, "LE"), a, b)},
    ops.absolute: {"c": ops.magnitude},
    ops.sign: {"c": ops.direction},
    ops.power: {"i": _integer_power},
    ops.logistic: {"c": lambda z: 1 / (1 + ops.exp(-z))},
    ops.cbrt: {"c": lambda z: z ** (1 / 3)},
    ops.atan2: {"c": _complex_atan2},
    ops.real: {"f": lambda x: x},
    ops.imag: {"f": ops.zeros_like},
    ops.shift_right_arithmetic: {"u": _signed_shift},
}


def _by_kind(op: Op, first: Value, *others: Value) -> Value:
    return _OTHER_KINDS.get(op, {}).get(first.kind, op)(first, *others)


KERNELS: dict[str, Kernel] = {
    op.name: functools.partial(_by_kind, op)
    for op in REGISTRY.values()
    if op.has(Trait.ELEMENTWISE) and not op.name.startswith("ad.") and op.name not in _CASTS
}
KERNELS |= {
    "stablehlo.select": _unguarded_select,
    "stablehlo.exp2": ops.exp2,
    "stablehlo.log2": ops.log2,
    "stablehlo.fma": lambda a, b, c: a * b + c,
    "chlo.tan": ops.tan,
    "chlo.square": lambda x: x * x,
    "chlo.conj": ops.conjugate,
    "chlo.is_inf": ops.is_inf,
    "chlo.is_pos_inf": lambda x: ops.equal(x, math.inf),
    "chlo.is_neg_inf": lambda x: ops.equal(x, -math.inf),
}


def _plain(kernel: Kernel, use: Use, *operands: Value) -> Value:
    return kernel(*operands)


def _broadcast(use: Use, operands: tuple[Value, ...], axes: Axes | None) -> list[Value]:
    shape = use.type.shape
    return [
        ops.broadcast_to(x, shape)
        if axes is None or x.ndim in (0, len(shape))
        else ops.broadcast_in_dim(x, shape=shape, broadcast_dimensions=axes)
        for x in operands
    ]


def _broadcasting(
    kernel: Kernel, use: Use, *operands: Value, broadcast_dimensions: Axes | None = None
) -> Value:
    return kernel(*_broadcast(use, operands, broadcast_dimensions))


for _name, _kernel in KERNELS.items():
    reads(_name)(functools.partial(_plain, _kernel))
    reads(f"chlo.broadcast_{_name.partition('.')[2]}")(functools.partial(_broadcasting, _kernel))


@reads("stablehlo.compare", "chlo.broadcast_compare")
def compare(
    use: Use,
    *operands: Value,
    comparison_direction: str,
    compare_type: str = "",
    broadcast_dimensions: Axes | None = None,
) -> Value:
    a, b = _broadcast(use, operands, broadcast_dimensions)
    if compare_type == "TOTALORDER" and a.kind == "f":
        a, b = ops.in_total_order(a), ops.in_total_order(b)
    return _compare(a, b, comparison_direction)


@reads("stablehlo.clamp")
def clamp(use: Use, *operands: Value) -> Value:
    low, x, high = _broadcast(use, operands, None)
    return _by_kind(ops.minimum, _by_kind(ops.maximum, x, low), high)


@reads("stablehlo.reduce_precision")
def reduce_precision(use: Use, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    y = ops.reduce_precision(x, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)
    # A type with no mantissa has no NaN. StableHLO's interpreter gives infinity, unlike XLA.
    return y if mantissa_bits else ops.select(ops.is_nan(x), math.inf, y)
