"""The last pass: leave only ops that StableHLO has, and turn checks into a status result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.writing.spelling import SPELLINGS
from lowering.writing.spelling.registry import Verbatim, raw
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Attributes, Builder, Op, Region, Value, build_region, closed, replay

_Emit = Callable[..., Sequence[Value]]
"""Given a function that builds ops and its arguments, puts those ops in line or in a kernel."""


class Legal(NamedTuple):
    region: Region
    failures: tuple[ops.Failure, ...]
    """If there are any, the region has one more result: a status, as a vector."""


class _Status(NamedTuple):
    number: Value
    """Of the first failure that occurred, counted from 1; 0 for none."""
    culprit: Value


def _all_well() -> _Status:
    return _Status(*[ops.integer(0)] * 2)


class Legaliser(Builder):
    """A region that can fail gets its status as two more results."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        outer = parent if isinstance(parent, Legaliser) else None
        self.failures: list[ops.Failure] = outer.failures if outer else []
        self._can_fail: set[Region] = outer._can_fail if outer else set()
        self._status: _Status | None = None

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op is ops.check:
            failed, culprit = operands
            self.failures.append(attrs["failure"])
            self._note(_Status(ops.select(failed, len(self.failures), _all_well().number), culprit))
            return ()
        if op is ops.loop or op is ops.case:
            can_fail = not self._can_fail.isdisjoint(regions)
            emit = _as_kernel if attrs.get("is_one_kernel") else _in_line
            if op is ops.case:
                results = self._case(operands, regions, can_fail, emit)
            else:
                marks = self.loop_attributes(attrs["bound"], attrs["schedule"])
                results = emit(_while, operands, regions[0], can_fail, marks, emit)
            if can_fail:
                self._note(_Status(*results[-2:]))
            return tuple(results[:-2] if can_fail else results)
        if op not in SPELLINGS:
            return super().emit(op, operands, attrs, regions)
        spelled = SPELLINGS[op](*operands, *regions, **attrs)
        return (spelled,) if isinstance(spelled, Value) else tuple(spelled)

    def loop_attributes(self, bound: int | None, schedule: ops.Schedule) -> Attributes:
        return {}

    def _note(self, later: _Status) -> None:
        if self._status is not None:
            was_well = ops.equal(self._status.number, 0)
            later = _Status(*map(ops.select, [was_well] * 2, later, self._status))
        self._status = later

    def finish(self, results: Sequence[Value]) -> Region:
        region = super().finish([*results, *(self._status or ())])
        if self._status is not None:
            self._can_fail.add(region)
        return region

    def _case(
        self, operands: Sequence[Value], branches: Sequence[Region], can_fail: bool, emit: _Emit
    ) -> Sequence[Value]:
        well = _all_well() if can_fail else ()
        branches = [
            b if b in self._can_fail else Region((), b.nodes, [*b.results, *well]) for b in branches
        ]
        if emit is _as_kernel:
            branches = [build_region([], functools.partial(emit, replay, b, [])) for b in branches]
        types = branches[0].result_types
        return raw(ops.case.name, operands, types, *branches) if types else ()


def _while(
    operands: Sequence[Value], body: Region, can_fail: bool, marks: Attributes, emit: _Emit
) -> Sequence[Value]:
    """A loop stops at its first failure, or a clamped index might keep it going for ever."""
    count, *state = operands
    flags = [ops.constant(True, dtypes.bool_)] if ops.may_stop_early(body) else []
    carried = [ops.integer(0), *state, *(_all_well() if can_fail else ()), *flags]
    types = [x.type for x in carried]

    def test(i: Value, *rest: Value) -> list[Value]:
        goes_on = i < count
        if can_fail:
            goes_on &= ops.equal(rest[len(state)], 0)
        return [goes_on & rest[-1] if flags else goes_on]

    def step(i: Value, *rest: Value) -> list[Value]:
        # `i + 1` stays out of a kernel. If a body is only a call, XLA takes `i` for a constant.
        goes_on, *after = emit(replay, body, [i, *rest[: len(state)]])
        return [i + 1, *after, *([goes_on] if flags else [])]

    results = raw(
        "stablehlo.while", carried, types, *(build_region(types, f) for f in (test, step)), **marks
    )
    return results[: len(carried) - len(flags)]


def _in_line(part: Callable[..., Sequence[Value]], *arguments: object) -> Sequence[Value]:
    return part(*arguments)


def _as_kernel(part: Callable[..., Sequence[Value]], *arguments: object) -> Sequence[Value]:
    """XLA marks a loop this way itself, but only if its body touches under a kilobyte.

    From jax 0.12.2 it ignores the mark if ops in a body or a branch could run side by side.
    So each of those is one kernel too.
    """
    outlined = build_region([], lambda: part(*arguments))
    as_kernel = Verbatim('{xla_cpu_small_call = "true", inlineable = "false"}')
    attrs = {"callee": closed(outlined), "mhlo.frontend_attributes": as_kernel}
    return raw("func.call", outlined.captures, outlined.result_types, **attrs)


def legalise(region: Region) -> Legal:
    builder, count = Legaliser(), len(region.results)
    legal = builder.rebuild(region)
    if len(legal.results) == count:
        return Legal(legal, ())
    with Builder() as ending:
        ending.adopt(legal)
        status = ops.concatenate(
            *(ops.reshaped(x, (1,)) for x in legal.results[count:]), dimension=0
        )
        return Legal(ending.finish([*legal.results[:count], status]), tuple(builder.failures))
