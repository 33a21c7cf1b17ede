"""Arrays whose length differs between trips or branches. They are carried padded, with lengths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracer.arrays import extents, lengths
from tracer.arrays.bounded import Bounded, extents_of, may_vary, padded_of, with_extents
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import Traced
from tracer.base.places import Place
from tracer.ir import Tensor, Value
from tracer.recording.journal import Resized
from tracer.recording.trace import active_trial, raise_if

_LONGEST = 2**24


class Room(NamedTuple):
    """What one axis must have room for."""

    needed: int
    """The greatest length that has been met."""
    varies: bool = False
    has_grown: bool = False
    growth: int = 0
    """What each trip may add, once the axis has grown twice."""
    spare: int = 0

    @property
    def capacity(self) -> int:
        return self.needed + self.spare

    def joined(self, other: Room, most_trips: int, place: Place) -> Room:
        excess = other.capacity - self.capacity
        if not self.varies:
            return Room(max(self.needed, other.capacity), other.varies or bool(excess))
        if self.growth and excess < 0:  # it stops growing, as a window of the last items does
            return Room(max(self.needed, other.capacity), True, True)
        if excess <= self.growth:
            return self
        if not self.has_grown:
            return Room(other.capacity, True, True)
        if self.growth or excess * most_trips > _LONGEST:
            way_out = "Store into an array of fixed size, and slice that."
            raise Resized(f"{place} grows with no useful bound", way_out)
        return Room(other.capacity, True, True, excess, excess * most_trips)


def rooms_for(array: Traced) -> tuple[Room, ...]:
    own = extents_of(array)
    return tuple(Room(lengths.interval(x.length).high, not extents.is_fixed(x)) for x in own)


def taken_apart(leaf: Any, type: Tensor, rooms: Sequence[Room]) -> list[Value]:
    """The padded contents, and the length of each axis that varies."""
    array, found = as_array(leaf), []
    value = as_value(padded_of(array), type.dtype)
    for axis, (own, room) in enumerate(zip(extents_of(array), rooms, strict=True)):
        if room.varies:
            found.append(length := lengths.as_ir(own.length))
            value = extents.moved(value, axis, own, extents.Run(room.capacity, length))
            if lengths.interval(length).high > room.capacity:
                cause = "an array outgrows its room in a compiled loop; store into a larger one"
                raise_if(length > room.capacity, OverflowError, cause)
    return [value, *found]


def put_together(padded: Traced, rooms: Sequence[Room], values: Iterator[Value]) -> Traced:
    sizes = [next(values) if room.varies else room.capacity for room in rooms]
    own = [extents.packed(size, room.capacity) for size, room in zip(sizes, rooms, strict=True)]
    return with_extents(padded, own)


def settle_if_foregone(leaf: Any) -> None:
    """A length that depends on no argument is as good as a constant."""
    if isinstance(leaf, Bounded) and not active_trial():
        sizes = (x.length for x in leaf.extents)
        if not any(may_vary(size) for size in sizes if isinstance(size, Value)):
            leaf.settled()
