"""Legalisation: the two passes that leave only ops that StableHLO has."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from lowering.writing.spelling import SPELLINGS
from lowering.writing.spelling.host import on_the_host
from lowering.writing.spelling.registry import raw
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Attributes, Builder, Node, Op, Pass, Region, Trait, Value, build_region


class _Speller(Builder):
    """A spelling may emit other ops of ours, which are spelled in turn."""

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op.has(Trait.HOST):
            return tuple(on_the_host(op, *operands, **attrs))
        if op not in SPELLINGS:
            return super().emit(op, operands, attrs, regions)
        spelled = SPELLINGS[op](*operands, *regions, **attrs)
        return (spelled,) if isinstance(spelled, Value) else tuple(spelled)


class Spell(Pass):
    """Replace each op of ours by StableHLO's, but for loops and checks."""

    builder = _Speller


class _Status(NamedTuple):
    number: Value
    """Of the first check that failed; 0 for none."""
    culprit: Value
    """The offending number, such as an index."""


def _no_failure() -> _Status:
    return _Status(*[ops.integer(0)] * 2)


class LowerControlFlow(Pass):
    """Turn each loop into a `while`, and each check into a status.

    A region that can fail returns its status as two more results, and the program as one vector.
    """

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[ops.Failure] = []
        """What the program can report. A status is a place in this, counted from 1."""
        self._statuses: list[_Status | None] = []
        """So far in each region that is being copied, outer ones first."""

    def loop_attributes(self, bound: int | None, schedule: ops.Schedule) -> Attributes:
        return {}

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self._statuses.append(None)
        results = super().inline(region, arguments)
        status = self._statuses.pop()
        if status is None or self._statuses:
            return [*results, *(status or ())]
        return [*results, ops.concatenate(*(ops.reshaped(x, (1,)) for x in status), dimension=0)]

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is ops.check:
            failed, culprit = self.copies_of(node.operands)
            self.failures.append(node.attrs["failure"])
            self._note(_Status(ops.select(failed, len(self.failures), ops.integer(0)), culprit))
            return ()
        lower = {ops.loop: self._while, ops.case: self._case}.get(node.op)
        if lower is None:
            return self.copy(node)
        can_fail = any(inner.op is ops.check for inner in node.walk())
        results = lower(node, can_fail)
        if can_fail:
            self._note(_Status(*results[-2:]))
        return results[: len(node.results)]

    def _note(self, later: _Status) -> None:
        if (earlier := self._statuses[-1]) is not None:
            is_first = ops.equal(earlier.number, 0)
            later = _Status(*map(functools.partial(ops.select, is_first), later, earlier))
        self._statuses[-1] = later

    def _case(self, node: Node, can_fail: bool) -> Sequence[Value]:
        def with_status(branch: Region) -> list[Value]:
            results = self.inline(branch, ())
            lacks_one = can_fail and len(results) == len(node.results)
            return [*results, *(_no_failure() if lacks_one else ())]

        branches = [build_region([], functools.partial(with_status, b)) for b in node.regions]
        types = branches[0].result_types
        if not (types or any(branch.nodes for branch in branches)):  # which may call the host
            return ()
        return raw(ops.case.name, self.copies_of(node.operands), types, *branches)

    def _while(self, node: Node, can_fail: bool) -> Sequence[Value]:
        """A loop stops at its first failure, or a clamped index might keep it going for ever."""
        (count, *state), (body,) = self.copies_of(node.operands), node.regions
        flags = [ops.constant(True, dtypes.bool_)] if ops.may_stop_early(body) else []
        carried = [ops.integer(0), *state, *(_no_failure() if can_fail else ()), *flags]
        types = [x.type for x in carried]

        def test(i: Value, *rest: Value) -> list[Value]:
            goes_on = i < count
            if can_fail:
                goes_on &= ops.equal(rest[len(state)], 0)
            return [goes_on & rest[-1] if flags else goes_on]

        def step(i: Value, *rest: Value) -> list[Value]:
            goes_on, *after = self.inline(body, [i, *rest[: len(state)]])
            return [i + 1, *after, *([goes_on] if flags else [])]

        regions = build_region(types, test), build_region(types, step)
        results = raw(
            "stablehlo.while", carried, types, *regions, **self.loop_attributes(**node.attrs)
        )
        return results[: len(carried) - len(flags)]
