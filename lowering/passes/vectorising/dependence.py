"""The dependence test: whether any trip of a loop touches what another one writes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lowering.passes.sums import Addend, addends
from lowering.passes.vectorising.trips import Index, Trips
from tracer import ops
from tracer.ir import Node, Region, Shape, Value
from tracer.ir.ranges import Affine


class Access(NamedTuple):
    """A read or a write of one window on each trip."""

    node: Node
    corner: Sequence[Index | None]
    """None where the window may be anywhere along its axis."""
    sizes: Shape
    addends: Sequence[Addend] = ()
    """For a write that only adds to its window. That read is then no access of its own."""

    @property
    def is_write(self) -> bool:
        return self.node.op is ops.dynamic_update_slice


def access_of(node: Node, trips: Trips) -> Access | None:
    match node:
        case Node(ops.static_slice, _, {"start_indices": starts, "limit_indices": limits}):
            sizes = tuple(limit - start for start, limit in zip(starts, limits, strict=True))
            return Access(node, [Index(Affine(start, {}), 0) for start in starts], sizes)
        case Node(ops.dynamic_slice, [x, *starts], {"slice_sizes": sizes}):
            pass
        case Node(ops.dynamic_update_slice, [x, Value(shape=sizes), *starts]):
            pass
        case _:
            return None
    spans = zip(starts, x.shape, sizes, strict=True)
    return Access(node, [trips.index_of(start, n - size) for start, n, size in spans], sizes)


def _unreshaped(x: Value, uses: Counter[Value]) -> Value:
    is_reshape = x.producer is not None and x.producer.op is ops.reshape and uses[x] == 1
    return x.producer.operands[0] if x.producer and is_reshape else x


def _increment(write: Node, uses: Counter[Value]) -> tuple[Node | None, Sequence[Addend]]:
    """If `write` only adds to its window, the read of that window and the terms."""
    x, update, *starts = write.operands

    def is_old(part: Value) -> bool:
        window = _unreshaped(part, uses)
        is_private = uses[window] == 1 and window.shape == update.shape
        return is_private and ops.is_window(window, x, starts)

    old, terms = addends(_unreshaped(update, uses), is_old, uses) or (None, ())
    return (_unreshaped(old, uses).producer, terms) if old is not None and terms else (None, ())


def accesses(body: Region, place: int, trips: Trips, uses: Counter[Value]) -> list[Access] | None:
    """All that `body` does with one array of its state, if it only reads and writes windows."""
    versions = [body.results[place]]
    while (write := versions[-1].producer) and write.op is ops.dynamic_update_slice:
        versions.append(write.operands[0])
    if versions[-1] is not body.parameters[place]:
        return None
    found: dict[Node | None, Access] = {}
    for node in body.nodes:
        if node.operands and node.operands[0] in versions and (access := access_of(node, trips)):
            if access.is_write and node.results[0] not in versions:
                return None
            found[node] = access
    if sum(uses[x] for x in versions) != len(found) + 1:
        return None
    for access in [access for access in found.values() if access.is_write]:
        read, terms = _increment(access.node, uses)
        found.pop(read, None)
        found[access.node] = access._replace(addends=terms)
    return list(found.values())


def _are_apart(trips: Trips, a: Access, b: Access, axis: int) -> bool:
    """Whether `a` on one trip and `b` on any other miss each other along this axis."""
    i, j = a.corner[axis], b.corner[axis]
    if i is None or j is None:
        return False
    if i == j and abs(i.step) >= max(a.sizes[axis], b.sizes[axis], 1):
        return True  # each trip keeps to its own part
    return any(
        trips.ranges.bounds(trips.ends(upper)[0].plus(trips.ends(lower)[1], -1)).low >= size
        for lower, size, upper in ((i, a.sizes[axis], j), (j, b.sizes[axis], i))
    )


def _only_trip_to_meet(moving: Access, fixed: Access) -> Affine | None:
    """The one trip on which `moving` can touch `fixed`, if that stays in a row that it crosses."""
    for i, j, *sizes in zip(moving.corner, fixed.corner, moving.sizes, fixed.sizes, strict=True):
        if i and j and (abs(i.step), j.step, *sizes) == (1, 0, 1, 1):
            return j.base.plus(i.base, -1).times(i.step)
    return None


def _miss_on_other_trips(trips: Trips, a: Access, b: Access) -> bool:
    if any(_are_apart(trips, a, b, axis) for axis in range(len(a.sizes))):
        return True
    trip = _only_trip_to_meet(a, b)  # as `x[i, j]` and `x[j, i]` do, on the diagonal
    return trip is not None and trip == _only_trip_to_meet(b, a)


def are_independent(trips: Trips, all_accesses: Sequence[Access]) -> bool:
    """Whether the accesses of one array may each run for all trips, in the order of the body."""
    return all(
        _miss_on_other_trips(trips, a, b)
        for a, b in itertools.combinations_with_replacement(all_accesses, 2)
        if (a.is_write or b.is_write) and not (a.addends and b.addends)  # additions commute
    )
