"""What can be proved about index arithmetic on loop counters."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Constant, Node, Value
from tracer.recording.trace import current_scope

_DEEPEST = 12
Interval = tuple[int, int]


class Affine(NamedTuple):
    """`offset + sum(factor * value)`."""

    offset: int
    factors: dict[Value, int]

    def plus(self, other: Affine, scale: int = 1) -> Affine:
        factors = dict(self.factors)
        for value, factor in other.factors.items():
            factors[value] = factors.get(value, 0) + scale * factor
        return Affine(self.offset + scale * other.offset, {x: k for x, k in factors.items() if k})


_ZERO = Affine(0, {})


def affine(x: Value, atoms: Container[Value] = (), depth: int = _DEEPEST) -> Affine:
    if isinstance(x, Constant):
        return Affine(int(x.array), {})
    is_opaque = not depth or x.dtype != dtypes.int64 or x in atoms
    match None if is_opaque else x.producer:
        case Node(ops.add | ops.subtract as op, [a, b]):
            return affine(a, atoms, depth - 1).plus(
                affine(b, atoms, depth - 1), 1 if op is ops.add else -1
            )
        case Node(ops.negate, [a]):
            return _ZERO.plus(affine(a, atoms, depth - 1), -1)
        case Node(ops.multiply, [a, b]):
            fixed, other = sorted(
                (affine(v, atoms, depth - 1) for v in (a, b)), key=lambda f: len(f.factors)
            )
            if not fixed.factors:
                return _ZERO.plus(other, fixed.offset)
    return Affine(0, {x: 1})


def interval(x: Value) -> Interval | None:
    """The least and the greatest value of an integer scalar, if they are known."""
    if x.ndim or x.kind not in dtypes.INTEGER:
        return None
    ranges = current_scope().trace.ranges
    form = affine(x, ranges)
    low = high = form.offset
    for value, factor in form.factors.items():
        if value not in ranges:
            return None
        least, most = sorted(factor * end for end in ranges[value])
        low, high = low + least, high + most
    return low, high


def lies_within(x: Value, low: int, high: int) -> bool:
    found = interval(x)
    return found is not None and low <= found[0] and found[1] <= high
