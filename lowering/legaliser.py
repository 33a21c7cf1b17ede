"""The last pass: leave only ops that StableHLO has, and turn checks into a status result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowering.spelling import SPELLINGS
from tracer import dtypes, ops
from tracer.ir import Attributes, Builder, Op, Region, Value, replay


class Legal(NamedTuple):
    region: Region
    failures: tuple[ops.Failure, ...]
    """If there are any, the region has one more result: the number of the first that occurred,
    counted from 1, and its culprit."""


class _Legaliser(Builder):
    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.checks: list[tuple[Value, Value, ops.Failure]] = []

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op is ops.check:
            self.checks.append((operands[0], operands[1], attrs["failure"]))
            return ()
        if op not in SPELLINGS:
            return super().emit(op, operands, attrs, regions)
        results = SPELLINGS[op](*operands, *regions, **attrs)
        return (results,) if isinstance(results, Value) else tuple(results)


def _status(checks: Sequence[tuple[Value, Value, ops.Failure]]) -> Value:
    number = culprit = ops.constant(0, dtypes.int64)
    for count, (failed, offender, _) in reversed(list(enumerate(checks, 1))):
        number, culprit = ops.select(failed, count, number), ops.select(failed, offender, culprit)
    return ops.concatenate(*(ops.reshaped(x, (1,)) for x in (number, culprit)), dimension=0)


def legalise(region: Region) -> Legal:
    builder = _Legaliser()

    def body(*arguments: Value) -> list[Value]:
        results = replay(region, arguments)
        return [*results, _status(builder.checks)] if builder.checks else results

    legal = builder.build(region.parameter_types, body)
    return Legal(legal, tuple(failure for _, _, failure in builder.checks))
