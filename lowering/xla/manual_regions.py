"""Put a manual region together again from the calls that stand for it without Shardy's dialect.

There its body is a function. Custom calls before the call of that function cut the operands into
shards, and others after it join the results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.xla import gspmd
from lowering.xla.syntax import Block, Operation

_ENTRIES = frozenset({"xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape"})
_EXITS = frozenset({"xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape"})
EDGES = _ENTRIES | _EXITS
_REGION_KEYS = "in_shardings", "out_shardings", "manual_axes"


def _target(op: Operation | None) -> str | None:
    return op.attrs.get("call_target_name") if op else None


class _Regrouper:
    def __init__(self, operations: Sequence[Operation], partitions: int) -> None:
        self._partitions = partitions
        self._producers = {y: op for op in operations for y in op.results}
        self._exits = {
            self._unannotated(x): op
            for op in operations
            if _target(op) in _EXITS
            for x in op.operands
        }
        self.replaced: dict[int, list[Operation]] = {}
        """What takes the place of each op that belongs to a region, by its identity."""

    def _unannotated(self, x: int) -> int:
        producer = self._producers.get(x)
        return producer.operands[0] if producer and _target(producer) == "Sharding" else x

    def visit(self, call: Operation) -> None:
        entries = _each_once([self._producers.get(x) for x in call.operands], _ENTRIES)
        exits = _each_once([self._exits.get(y) for y in call.results], _EXITS)
        if entries is None or exits is None or not (entries or exits):
            return
        shards = tuple([y for op in entries for y in op.results])
        returned = [x for op in exits for x in op.operands]
        types = tuple([type for op in entries for type in op.types])
        body = Block(shards, types, (call,), tuple(map(self._unannotated, returned)))
        annotations = [self._producers[x] for x in returned if x not in call.results]
        self.replaced.update((id(op), []) for op in (*entries, *annotations, *exits))
        self.replaced[id(call)] = [
            call._replace(
                name="sdy.manual_computation",
                operands=tuple([x for op in entries for x in op.operands]),
                results=tuple([y for op in exits for y in op.results]),
                types=tuple([type for op in exits for type in op.types]),
                attrs=self._attributes(call, entries, annotations, exits),
                regions=(body,),
            )
        ]

    def _attributes(
        self,
        call: Operation,
        entries: Sequence[Operation],
        annotations: Sequence[Operation],
        exits: Sequence[Operation],
    ) -> dict[str, Any]:
        if str(_target([*entries, *exits][0])).startswith("SPMD"):
            before = [self._producers.get(op.operands[0]) for op in entries]
            return gspmd.region_attributes(
                before, [*entries, *annotations], exits, self._partitions
            )
        # Older producers leave the attributes on the call itself.
        parts = call, *entries, *exits
        return {key: op.attrs[key] for op in parts for key in _REGION_KEYS if key in op.attrs}


def _each_once(ops: Sequence[Operation | None], targets: frozenset[str]) -> list[Operation] | None:
    """`ops` without repeats, if all of them are calls of `targets`."""
    calls = [op for op in ops if op and _target(op) in targets]
    return list({id(op): op for op in calls}.values()) if len(calls) == len(ops) else None


def regrouped(operations: Sequence[Operation], partitions: int) -> tuple[Operation, ...]:
    """The operations of one block. What fits no region stays, for the reader to refuse."""
    if not any(_target(op) in EDGES for op in operations):
        return tuple(operations)
    regrouper = _Regrouper(operations, partitions)
    for op in operations:
        if op.name == "func.call":
            regrouper.visit(op)
    return tuple([new for op in operations for new in regrouper.replaced.get(id(op), [op])])
