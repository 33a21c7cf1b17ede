"""Arithmetic on lengths and positions, which stay Python integers as far as ranges can prove."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

from tracer import ops
from tracer.ir import Node, Value
from tracer.ir.ranges import Interval
from tracer.recording.trace import current_scope

Index: TypeAlias = int | Value


def as_ir(x: Index) -> Value:
    return x if isinstance(x, Value) else ops.integer(x)


def spread(x: Index, like: Value) -> Value:
    return ops.broadcast_to(as_ir(x), like.shape)


def interval(x: Index) -> Interval:
    return current_scope().trace.ranges.of(x) if isinstance(x, Value) else Interval(x, x)


def folded(x: Index) -> Index:
    low, high = interval(x)
    return low if low == high else x


def within(x: Index, low: int, high: int) -> Index:
    """`x`, of which the caller knows this range."""
    ranges = current_scope().trace.ranges
    if isinstance(x, Value) and not (ranges.is_tight(x) and ranges.of(x).lies_within(low, high)):
        known = ranges.of(x)
        ranges.assume(x, max(low, known.low), min(high, known.high))
    return folded(x)


def difference(a: Index, b: Index) -> int | None:
    """`a - b`, if that is the same whatever they are."""
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    return current_scope().trace.numbering.difference(as_ir(a), as_ir(b))


def are_equal(a: Index, b: Index) -> bool:
    return a is b or difference(a, b) == 0


def plus(a: Index, b: Index) -> Index:
    return b if _is(a, 0) else a if _is(b, 0) else folded(a + b)


def minus(a: Index, b: Index) -> Index:
    if (known := difference(a, b)) is not None:
        return known
    return a if _is(b, 0) else folded(a - b)


def times(a: Index, b: Index) -> Index:
    return b if _is(a, 1) else a if _is(b, 1) else folded(a * b)


def product(factors: Iterable[Index]) -> Index:
    one: Index = 1
    return functools.reduce(times, factors, one)


def divided_up(a: Index, b: Index) -> Index:
    """`a / b`, rounded up. `a` is not negative, and `b` is positive."""
    if isinstance(a, int) and isinstance(b, int):
        return -(-a // b)
    return a if _is(b, 1) else folded(ops.divide(as_ir(plus(a, minus(b, 1))), as_ir(b)))


def _is(x: Index, number: int) -> bool:
    return isinstance(x, int) and x == number


def is_at_most(a: Index, b: Index) -> bool:
    return interval(a).high <= interval(b).low or widest(b, a, depth=0) <= 0


def lesser(a: Index, b: Index) -> Index:
    return a if is_at_most(a, b) else b if is_at_most(b, a) else ops.minimum(a, b)


def greater(a: Index, b: Index) -> Index:
    return b if is_at_most(a, b) else a if is_at_most(b, a) else ops.maximum(a, b)


def widest(start: Index, stop: Index, depth: int = 4) -> int:
    """The most that `stop - start` can be. It sees through `max(t - 20, 0)` and the like."""
    most = interval(stop).high - interval(start).low
    ranges = current_scope().trace.ranges
    if all(interval(end).lies_within(-(2**61), 2**61) for end in (start, stop)):  # so no overflow
        form = ranges.affine(as_ir(stop)).plus(ranges.affine(as_ir(start)), -1)
        most = min(most, ranges.bounds(form).high)
    match start.producer if depth and isinstance(start, Value) else None:
        case Node(ops.maximum, parts):
            most = min(most, *(widest(part, stop, depth - 1) for part in parts))
    match stop.producer if depth and isinstance(stop, Value) else None:
        case Node(ops.minimum, parts):
            most = min(most, *(widest(start, part, depth - 1) for part in parts))
    return most
