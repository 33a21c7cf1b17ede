"""Lay the trips of a loop out as the lanes of a batch.

Lanes follow the rows of an array and not the counter. In `for i in range(k, n)` lane `i` has row
`i` whatever `k` is, so the rows of all trips are one plain slice. The lanes before `k` are dead.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowering.passes.vectorising.dependence import Access
from lowering.passes.vectorising.trips import Index, Trips
from tracer import ops
from tracer.ir import Shape, Value
from tracer.ir.ranges import Affine

_MOST_LANES_PER_TRIP = 2
NEARLY_ALL = 0.8
"""It pays to work on a whole array in place of a part this large, which would be copied."""


def _emitted(form: Affine) -> Value:
    return sum((atom * k for atom, k in form.factors.items()), ops.integer(form.offset))


def _moving_axis(access: Access) -> tuple[int, Index] | None:
    """The axis along which a window one element thick moves by one on each trip."""
    for axis, index in enumerate(access.corner):
        if index and abs(index.step) == 1 == access.sizes[axis]:
            return axis, index
    return None


class Box(NamedTuple):
    """The windows of consecutive lanes, which lie side by side along `axis`."""

    axis: int
    start: Affine
    lanes: range
    """Those whose windows are inside the array. The others are dead."""
    size: int
    """Of the whole batch."""
    window: Shape

    def corner(self, starts: Sequence[Value]) -> list[Value]:
        return [_emitted(self.start) if i == self.axis else x for i, x in enumerate(starts)]

    def read(self, x: Value, starts: Sequence[Value]) -> Value:
        sizes = ops.replaced(self.window, self.axis, len(self.lanes))
        return ops.dynamic_slice(x, *self.corner(starts), slice_sizes=sizes)

    def as_batch(self, box: Value) -> Value:
        whole = ops.pad_axis(box, self.axis, self.lanes.start, self.size - self.lanes.stop)
        return ops.reshaped(ops.moved_axis(whole, self.axis, 0), (self.size, *self.window))

    def of_batch(self, batch: Value) -> Value:
        others = (n for axis, n in enumerate(self.window) if axis != self.axis)
        whole = ops.moved_axis(ops.reshaped(batch, (self.size, *others)), 0, self.axis)
        return ops.slice_axis(whole, self.axis, self.lanes.start, self.lanes.stop)

    def of_flags(self, flags: Value) -> Value:
        inside = ops.slice_axis(flags, 0, self.lanes.start, self.lanes.stop)
        shape = ops.replaced(self.window, self.axis, len(self.lanes))
        return ops.broadcast_in_dim(inside, shape=shape, broadcast_dimensions=(self.axis,))


class Lanes(NamedTuple):
    """Lane `l` runs the trip whose counter is `first + step * l`, if there is one."""

    trips: Trips
    size: int
    first: Affine
    step: int

    @classmethod
    def following(cls, trips: Trips, accesses: Iterable[Access]) -> Lanes:
        """The lanes that line up with the first of `accesses` that moves."""
        for access in accesses:
            if moving := _moving_axis(access):
                return cls._along(trips, moving[1], access.node.operands[0].shape[moving[0]])
        return cls(trips, trips.most, Affine(0, {}), 1)

    @classmethod
    def _along(cls, trips: Trips, index: Index, length: int) -> Lanes:
        low, high = trips.interval(index)
        if trips.is_fixed or high - low >= _MOST_LANES_PER_TRIP * trips.most:
            first = 0 if index.step > 0 else trips.most - 1
            return cls(trips, trips.most, Affine(first, {}), index.step)
        if high - low + 1 >= NEARLY_ALL * length:
            low, high = 0, length - 1
        first_trip = Affine(low, {}).plus(index.base, -1).times(index.step)
        return cls(trips, high - low + 1, first_trip, index.step)

    def counters(self) -> Value:
        first = ops.broadcast_to(_emitted(self.first), (self.size,))
        return first + ops.positions((self.size,), 0) * self.step

    def live(self) -> Value | None:
        """Which lanes have a trip. None if all do."""
        if self.trips.is_fixed:
            return None
        counters = self.counters()
        return (counters >= 0) & (
            counters < ops.broadcast_to(_emitted(self.trips.number), (self.size,))
        )

    def box(self, access: Access) -> Box | None:
        """None unless the window moves with the lanes. The caller checks the other axes."""
        moving = _moving_axis(access)
        if moving is None or moving[1].step != self.step:
            return None
        axis, index = moving
        start, length = index.base.plus(self.first, index.step), access.node.operands[0].shape[axis]
        if start.factors:
            fits = self.trips.ranges.bounds(start).lies_within(0, length - self.size)
            lanes = range(self.size if fits else 0)
        else:
            lanes = range(max(-start.offset, 0), min(length - start.offset, self.size))
            start = Affine(max(start.offset, 0), {})
        return Box(axis, start, lanes, self.size, access.sizes) if lanes else None
