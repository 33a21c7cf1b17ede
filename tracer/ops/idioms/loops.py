"""Building loops, and reasoning about their state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tracer.base import dtypes
from tracer.ir import Node, Region, Value, build_region
from tracer.ops.constants import constant, integer, uniform_element
from tracer.ops.control import COUNTER, UNLIMITED, Schedule, loop
from tracer.ops.pointwise import select


def may_stop_early(body: Region) -> bool:
    return not uniform_element(body.results[0])


def work_in(nodes: Iterable[Node]) -> int:
    """At most how many ops run."""
    total = 0
    for node in nodes:
        inner = max((work_in(region.nodes) for region in node.regions), default=0)
        total += 1 + inner * ((node.attrs["bound"] or UNLIMITED) if node.op is loop else 1)
    return total


def state_fixed_point(
    places: Iterable[int], one_trip: Callable[[list[int]], Iterable[int]]
) -> list[int]:
    """The least fixed point of a dataflow property over the positions of a loop's state.

    The property starts at `places`, and `one_trip` maps positions to those they reach in one trip.
    A position indexes the loop's operands, its results and its body's results alike.
    """
    reached = set(places)
    while more := set(one_trip(sorted(reached))) - reached:
        reached |= more
    return sorted(reached)


def repeat(
    count: Value,
    state: Sequence[Value],
    step: Callable[..., Sequence[Value]],
    bound: int | None = None,
    schedule: Schedule = None,
) -> Sequence[Value]:
    """The state after `count` times `state = step(i, *state)`."""
    types = [COUNTER, *(x.type for x in state)]
    body = build_region(types, lambda *xs: [constant(True, dtypes.bool_), *step(*xs)])
    return loop.emit(count, *state, regions=(body,), bound=bound, schedule=schedule)[1:]


def repeat_while(
    test: Callable[..., Value], state: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    def tested_step(_: Value, *before: Value) -> list[Value]:
        after = step(*before)
        return [test(*after), *after]

    count = select(test(*state), UNLIMITED, integer(0))
    body = build_region([COUNTER, *(x.type for x in state)], tested_step)
    return loop.emit(count, *state, regions=(body,), bound=None, schedule=None)[1:]
