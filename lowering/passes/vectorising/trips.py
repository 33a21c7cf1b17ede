"""The iteration space of a loop, and the indices that are affine in its counter."""

from __future__ import annotations

from typing import NamedTuple

from tracer import ops
from tracer.ir import Node, Ranges, Value
from tracer.ir.ranges import Affine, Interval


class Index(NamedTuple):
    """`base + step * counter`, where `base` is the same on every trip."""

    base: Affine
    step: int


class Trips(NamedTuple):
    """The trips of a loop whose count is affine in the counters around it, as over a triangle.

    Such a count is mostly near its bound. One that depends on data may be far below it.
    """

    ranges: Ranges
    counter: Value
    number: Affine
    """How many there are. Where it is negative there are none."""

    @classmethod
    def assume(cls, ranges: Ranges, counter: Value, count: Value) -> Trips | None:
        """If the count is affine, also tell `ranges` about the counter."""
        match count.producer:
            case Node(ops.maximum, [distance, floor]) if ops.uniform_element(floor) == 0:
                count = distance
        form = ranges.affine(count)
        is_exact = ranges.bounds(form).lies_within(-ops.UNLIMITED, ops.UNLIMITED)
        if not (is_exact and all(map(ranges.is_counter, form.factors))):
            return None
        ranges.assume_counter(counter, count, None)
        return cls(ranges, counter, form)

    @property
    def most(self) -> int:
        return self.ranges.bounds(self.number).high

    @property
    def is_fixed(self) -> bool:
        return not self.number.factors

    def index_of(self, start: Value, last: int) -> Index | None:
        """The start of a window, if it is affine and never clamped, since it is in `[0, last]`."""
        form = self.ranges.affine(start)
        step = form.factors.get(self.counter, 0)
        base = form.plus(Affine(0, {self.counter: step}), -1)
        is_invariant = all(atom.scope is not self.counter.scope for atom in base.factors)
        is_inside = self.ranges.bounds(form).lies_within(0, last)
        return Index(base, step) if is_invariant and is_inside else None

    def ends(self, index: Index) -> tuple[Affine, Affine]:
        """The least and the greatest value of `index` in one run of the loop."""
        final = index.base.plus(self.number.plus(Affine(-1, {})), index.step)
        return (index.base, final) if index.step > 0 else (final, index.base)

    def interval(self, index: Index) -> Interval:
        """Its values over all runs."""
        return self.ranges.bounds(index.base.plus(Affine(0, {self.counter: index.step})))
