"""Positions in arrays, boxes of them with run-time ends, and the loop nests that visit a box.

A box only ever saves work: code that visits a larger one must still be right.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lowering.platforms.native.arithmetic import at_most, both, instruction, less, maximum, minimum
from lowering.platforms.native.assembly import TRUE, Scalar, code, literal
from tracer.base.dtypes import int64
from tracer.ir import Shape

FEW = 16
"""An array of so many elements is kept in registers, and the work on it is unrolled."""
_SHORT_ROW = 4

_add, _multiply = instruction("add nsw"), instruction("mul nsw")


class Position(NamedTuple):
    """`offset + sum(factor * register)`. Each register lies within an array, so nothing wraps."""

    offset: int = 0
    factors: tuple[tuple[str, int], ...] = ()
    within: Span | None = None
    """What is known of a loop's counter."""

    @classmethod
    def of(cls, x: Scalar) -> Position:
        return cls(0, ((x.text, 1),)) if x.text.startswith("%") else cls(int(x.text))

    def plus(self, other: Position, scale: int = 1) -> Position:
        if not scale or other == ORIGIN:
            return self
        if scale == 1 and self == ORIGIN:
            return other
        factors = dict(self.factors)
        for name, factor in other.factors:
            factors[name] = factors.get(name, 0) + scale * factor
        kept = sorted(pair for pair in factors.items() if pair[1])
        return Position(self.offset + scale * other.offset, tuple(kept))

    def scalar(self) -> Scalar:
        terms = [
            Scalar(name, int64) if k == 1 else _multiply(Scalar(name, int64), literal(k, int64))
            for name, k in self.factors
        ]
        if self.offset or not terms:
            terms.append(literal(self.offset, int64))
        return functools.reduce(_add, terms)


ORIGIN = Position()
Index: TypeAlias = tuple[Position, ...]
Ends: TypeAlias = frozenset[Position]


def clamped(x: Scalar, last: int) -> Position:
    if not x.text.startswith("%"):
        return Position(min(max(int(x.text), 0), last))
    return Position.of(minimum(maximum(x, 0), last)) if last else ORIGIN


def _scalars(ends: Iterable[Position]) -> list[Scalar]:
    return [end.scalar() for end in sorted(ends, key=lambda end: end[:2])]


class Span(NamedTuple):
    """The part of an axis from all of the `starts`, and before all of the `stops`."""

    starts: Ends = frozenset()
    stops: Ends = frozenset()

    def meet(self, other: Span) -> Span:
        return Span(self.starts | other.starts, self.stops | other.stops)

    def hull(self, other: Span) -> Span:
        ends = []
        for a, b, inner, outer in zip(
            self, other, *[(maximum, minimum), (minimum, maximum)], strict=True
        ):
            if a <= b or b <= a:
                ends.append(a & b)
            else:
                pair = (functools.reduce(inner, _scalars(side)) for side in (a, b))
                ends.append(frozenset([Position.of(outer(*pair))]))
        return Span(*ends)

    def seen_from(self, origin: Position) -> Span:
        return Span(*(frozenset(end.plus(origin, -1) for end in ends) for ends in self))

    def holds(self, at: Position) -> Scalar:
        known = at.within or WHOLE
        tests = [at_most(start, at.scalar()) for start in _scalars(self.starts - known.starts)]
        tests += (less(at.scalar(), stop) for stop in _scalars(self.stops - known.stops))
        return functools.reduce(both, tests, TRUE)


WHOLE = Span()
Box: TypeAlias = tuple[Span, ...]


def whole(ndim: int) -> Box:
    return (WHOLE,) * ndim


def meet(a: Box, b: Box) -> Box:
    return tuple(map(Span.meet, a, b))


def hull(a: Box, b: Box) -> Box:
    return tuple(map(Span.hull, a, b))


def holds(box: Box, index: Index) -> Scalar:
    return functools.reduce(both, map(Span.holds, box, index), TRUE)


def counting(start: Scalar, stop: Scalar, span: Span = WHOLE) -> Iterator[Position]:
    with code().loop(start, stop) as counter:
        yield Position.of(counter)._replace(within=span)


def _along(size: int, span: Span, is_unrolled: bool) -> Iterator[Position]:
    if is_unrolled or size < 2:
        return map(Position, range(size))
    start = functools.reduce(maximum, _scalars(span.starts), literal(0, int64))
    return counting(
        start, functools.reduce(minimum, _scalars(span.stops), literal(size, int64)), span
    )


def points(
    shape: Shape, box: Box | None = None, order: Sequence[int] = (), *, unrolls: bool = True
) -> Iterator[Index]:
    """Emit a loop nest over the axes in `order`, outermost first, and yield in each body."""
    axes, spans = order or range(len(shape)), box or whole(len(shape))
    unrolled = (FEW if math.prod(shape) <= FEW else _SHORT_ROW) if unrolls else 1

    def nest(outer: dict[int, Position]) -> Iterator[Index]:
        if not (inner := axes[len(outer) :]):
            yield tuple([outer[axis] for axis in range(len(shape))])
            return
        axis, size = inner[0], math.prod(shape[i] for i in inner)
        for at in _along(shape[axis], spans[axis], size <= unrolled):
            yield from nest({**outer, axis: at})

    return nest({})
