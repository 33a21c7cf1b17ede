"""Guards against what XLA computes unlike NumPy, on every platform. They work on spelled ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import ml_dtypes

from lowering.writing.spelling.registry import combiner, raw_op
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Op, Peephole, Tensor, Value


def _opaque(x: Value, *producers: Op) -> Value:
    """`x`, behind a `select` that changes nothing if it comes from one of `producers`."""
    if x.kind != "f" or not x.producer or x.producer.op.name not in [op.name for op in producers]:
        return x
    return ops.select(ops.is_nan(x), math.nan, x)


def _constant_operand(x: Value) -> Any:
    elements = map(ops.uniform_element, x.producer.operands if x.producer else ())
    return next((element for element in elements if element is not None), None)


def _sum(op: Op, a: Value, b: Value) -> Value:
    """XLA would add up the constants in `(x + c) - c` first."""

    def term(x: Value, other: Value) -> Value:
        has_two = ops.uniform_element(other) is not None and _constant_operand(x) is not None
        return _opaque(x, ops.add, ops.subtract) if has_two else x

    return op(term(a, b), term(b, a))


def _product(a: Value, b: Value) -> Value:
    """XLA would merge two constant factors, even if they overflow, and two exponentials."""

    def factor(x: Value, other: Value) -> Value:
        outer, inner = ops.uniform_element(other), _constant_operand(x)
        if outer is not None and inner is not None and x.kind == "f":
            limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
            fits = float(limits.tiny) <= abs(float(outer) * float(inner)) <= float(limits.max)
            return x if fits else _opaque(x, ops.multiply)
        return _opaque(x, ops.exp) if other.producer and other.producer.op is ops.exp else x

    return factor(a, b) * factor(b, a)


def _quotient(a: Value, b: Value) -> Value | None:
    """XLA multiplies by the reciprocal of a repeated divisor, and 49 / 49 then falls short of 1.

    A divisor that seems to depend on the dividend stops that, and unlike a barrier it fuses.
    """
    element = ops.uniform_element(b)
    if a.kind != "f" or (element is not None and abs(math.frexp(element)[0]) == 0.5):
        return None  # the reciprocal of a power of two is exact
    divisor = ops.select(ops.is_nan(a), a, b)
    return _opaque(a, ops.divide) / divisor


class BlockUnsafeAlgebra(Peephole):
    """XLA merges `a / b / c`, `log(exp(a))` and their kin, which moves where they overflow."""

    rules: ClassVar = {
        ops.add: functools.partial(_sum, ops.add),
        ops.subtract: functools.partial(_sum, ops.subtract),
        ops.multiply: _product,
        ops.divide: _quotient,
        ops.log: lambda x: ops.log(_opaque(x, ops.exp, ops.power)),
    }


def _square_and_multiply(base: Value, exponent: Value) -> Value | None:
    if base.kind not in "iu":
        return None
    element = ops.uniform_element(exponent)
    bits = 8 * base.dtype.itemsize if element is None else int(element).bit_length()
    result = ops.full_like(base, 1)
    for bit in range(bits):
        is_set = ops.equal(ops.shift_right_logical(exponent, bit) & 1, 1)
        result, base = ops.select(is_set, result * base, result), base * base
    return result


class ExpandIntegerPowers(Peephole):
    """XLA reads only six bits of an integer exponent."""

    rules: ClassVar = {ops.power: _square_and_multiply}


def _reduce_keeping_nan(*inputs: Any, **attrs: Any) -> Sequence[Value] | None:
    *operands, body = inputs
    match body.nodes:
        case [Node(ops.maximum | ops.minimum as extremum)] if operands[0].kind == "f":
            direction = "GT" if extremum is ops.maximum else "LT"

            def combine(a: Value, b: Value) -> Value:
                wins = ops.compare(a, b, comparison_direction=direction)
                return ops.select(wins | ops.is_nan(a), a, b)

            return _REDUCE.emit(
                *operands, regions=(combiner([operands[0].dtype], combine),), **attrs
            )
    return None


_REDUCE = raw_op("stablehlo.reduce")


class KeepNanInExtrema(Peephole):
    """XLA's vectorised max and min lose NaN in arrays of 4096 elements or more."""

    rules: ClassVar = {_REDUCE: _reduce_keeping_nan}


def _reduce_and_find_nan(*inputs: Any, **attrs: Any) -> Value | None:
    x, *starts, body = inputs
    match body.nodes:
        case [Node(ops.maximum | ops.minimum)] if x.kind == "f":
            (extremum,) = _REDUCE.emit(x, *starts, regions=(body,), **attrs)
            flags = ops.is_nan(x), ops.constant(False, dtypes.bool_)
            attrs["types"] = (Tensor(extremum.shape, dtypes.bool_),)
            either = combiner([dtypes.bool_], ops.bit_or)
            return ops.select(*_REDUCE.emit(*flags, regions=(either,), **attrs), math.nan, extremum)
    return None


class KeepNanInShardedExtrema(Peephole):
    """The same by a second reduction, since an all-reduce can only have a body of one op."""

    rules: ClassVar = {_REDUCE: _reduce_and_find_nan}
