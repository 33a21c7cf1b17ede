"""Loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Builder, Region, Tensor, Value, build_region, evaluate, op, require
from tracer.ops.constants import constant, integer, uniform_element
from tracer.ops.pointwise import select

COUNTER = Tensor((), dtypes.int64)
UNLIMITED = 2**62


def _require_positive(name: str, number: object) -> None:
    if type(number) is not int or number < 1:
        raise ValueError(f"{name} must be a positive integer, not {number!r}")


@dataclass(frozen=True)
class Periodic:
    """Keep a loop's state every `period` steps, and run the steps between once more."""

    period: int

    def __post_init__(self) -> None:
        _require_positive("period", self.period)


@dataclass(frozen=True)
class Binomial:
    """Keep at most `slots` copies of a loop's state, placed so as to repeat the fewest steps."""

    slots: int

    def __post_init__(self) -> None:
        _require_positive("slots", self.slots)


Schedule = Periodic | Binomial | None


def _run_loop(count: NDArray, *inputs: Any, **_: object) -> Any:
    *state, body = inputs
    trips, goes_on = 0, True
    while goes_on and trips < count:
        goes_on, *state = evaluate(body, [trips, *state])  # type: ignore[assignment]
        trips += 1
    return [trips, *state] if state else trips


@op("ad.loop", _run_loop)
def loop(
    count: Tensor, *inputs: Any, bound: int | None, schedule: Schedule, is_one_kernel: bool = False
) -> list[Tensor]:
    """Run `goes_on, *state = body(i, *state)` at most `count` times; return trips and state.

    `count` is never negative, nor above `bound`. `schedule` matters only to reverse mode.
    `is_one_kernel` has a CPU compile the loop as one function.
    """
    *state, body = inputs
    require(count == COUNTER and body.parameter_types == [COUNTER, *state], "a counter, then state")
    require(body.result_types == [Tensor((), dtypes.bool_), *state], "a flag, then the same state")
    return [COUNTER, *state]


def may_stop_early(body: Region) -> bool:
    return not uniform_element(body.results[0])


def narrowed(result: Value) -> Value:
    """The same result of a loop, from one that carries only what it depends on."""
    node = result.producer
    assert node is not None
    (body,), kept = node.regions, {0, node.results.index(result)}
    while True:
        places = sorted(kept)
        parameters, results = (
            [values[i] for i in places] for values in (body.parameters, body.results)
        )
        part = Region(parameters, body.nodes, results).only_for_results()
        more = {i for i, x in enumerate(body.parameters) if x in part.captures}
        if not more:
            break
        kept |= more
    with Builder():
        found = loop.emit(*(node.operands[i] for i in places), regions=(part,), **node.attrs)
    return found[places.index(node.results.index(result))]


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


def _run_case(index: NDArray, *branches: Region) -> Any:
    results = evaluate(branches[index if 0 <= index < len(branches) else -1], [])
    return results[0] if len(results) == 1 else results


@op("stablehlo.case", _run_case)
def case(index: Tensor, *branches: Any, is_one_kernel: bool = False) -> list[Tensor]:
    """The results of one branch; of the last if `index` is out of range. An `if` has two.

    `is_one_kernel` has a CPU compile each branch as one function.
    """
    require(index == Tensor((), dtypes.int32), "one int32")
    types: list[Tensor] = branches[0].result_types
    require(all(not b.parameters and b.result_types == types for b in branches), "like branches")
    return types
