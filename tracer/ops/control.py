"""Loops and branches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Region, Tensor, Trait, evaluate, op, require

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


@op("ad.loop", _run_loop, Trait.COSTLY)
def loop(count: Tensor, *inputs: Any, bound: int | None, schedule: Schedule) -> list[Tensor]:
    """Run `goes_on, *state = body(i, *state)` at most `count` times; return trips and state.

    `count` is never negative, nor above `bound`. `schedule` matters only to reverse mode.
    """
    *state, body = inputs
    require(count == COUNTER and body.parameter_types == [COUNTER, *state], "a counter, then state")
    require(body.result_types == [Tensor((), dtypes.bool_), *state], "a flag, then the same state")
    return [COUNTER, *state]


def _run_case(index: NDArray, *branches: Region) -> Any:
    results = evaluate(branches[index if 0 <= index < len(branches) else -1], [])
    return results[0] if len(results) == 1 else results


@op("stablehlo.case", _run_case, Trait.COSTLY)
def case(index: Tensor, *branches: Any) -> list[Tensor]:
    """Run branch number `index`, or the last one if that is out of range. An `if` has two."""
    require(index == Tensor((), dtypes.int32), "one int32")
    types: list[Tensor] = branches[0].result_types
    require(all(not b.parameters and b.result_types == types for b in branches), "like branches")
    return types
