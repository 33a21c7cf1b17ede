"""Tables: arrays with a row for each time that a compiled construct appends, prints or draws.

A table's columns and its length are ordinary places, which loops carry and branches merge. Its
capacity must be static, so it starts as a guess, and the construct is restarted if that was poor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CellType
from typing import Any, TypeVar

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import scalar
from tracer.base import dtypes
from tracer.base.places import Cell
from tracer.base.source import user_line
from tracer.control.items import Columns, Layout
from tracer.ir import Value
from tracer.recording.journal import CannotRoll, Construct, Restart
from tracer.recording.trace import active_trial, assign, current_scope

SPARE_BYTES = 2**22
"""So much unused room is cheaper than to trace the construct again."""
_MOST_BYTES = 2**32

T = TypeVar("T", bound="Table")


def most_runs_within(construct: Construct) -> int:
    """How often the current statement may run each time that `construct` does."""
    trace = current_scope().trace
    trials = trace.trials[trace.constructs.index(construct) :]
    return min(math.prod(trial.most_runs for trial in trials), ops.UNLIMITED)


def table_of(construct: Construct, key: Hashable, make: Callable[[], T]) -> T:
    for scope in current_scope().outwards():
        if scope is construct.scope:
            break
        if not scope.is_trial:
            raise CannotRoll("a transform inside it appends, prints or draws")
    if key not in construct.tables:
        construct.tables[key] = make()
    table: T = construct.tables[key]
    return table


def too_many(count: int) -> CannotRoll:
    cause = f"it appends, prints or draws {count:,} times, which takes too much memory"
    return CannotRoll(cause, "Keep a running total, or split the call into shorter ones.")


def position(index: Any) -> Value:
    return as_value(index, dtypes.int64)


class Table:
    def __init__(self, construct: Construct, length: int = 0) -> None:
        self.construct = construct
        self.length = Cell(CellType(length), "the length of a list")
        self.layout: Layout | None = None
        self.capacity = 0
        self.columns: dict[Hashable, Buffer] = {}
        trace = current_scope().trace
        if depth := trace.constructs.index(construct):
            trace.trials[depth - 1].created[id(self.length.owner)] = self.length.owner

    def settle(self, final: Mapping[Any, Any]) -> None:
        """Given what the construct leaves in its places, restart it, refuse it, or do nothing."""

    def close(self) -> None:
        """The construct's trials are over, whether they succeeded or not."""

    def commit(self) -> None:
        """Pass the rows on, now that the construct has been emitted."""

    def next_row(self) -> Any:
        row = self.length.get()
        assign(self.length, row + 1)
        return row

    def final_length(self, final: Mapping[Any, Any], purpose: str) -> int | None:
        length = final.get(self.length, self.length.get())
        if type(length) is int:
            return length
        count = current_scope().trace.find_now(position(length), purpose)
        return None if count is None else int(count)

    @property
    def row_bytes(self) -> int:
        kinds = self.layout.numeric() if self.layout else ()
        return 8 + sum(kind.type.size * kind.type.dtype.itemsize for _, kind in kinds)

    def fit(self, count: int) -> None:
        """Restart unless the capacity suits `count` rows."""
        if count * self.row_bytes > _MOST_BYTES:
            raise too_many(count)
        spare = self.capacity - max(count, 1)
        if spare < 0 or spare * self.row_bytes > SPARE_BYTES:
            self.capacity = max(count, 1)
            raise Restart(self.construct, self.allocate)

    def reallocate(self) -> None:
        """After a change of layout. What has been traced so far has used the old columns."""
        if self.columns:
            raise Restart(self.construct, self.allocate)
        with self.construct.scope.resumed():
            self.allocate()

    def allocate(self) -> None:
        assert self.layout is not None
        for i, kind in self.layout.numeric():
            for k, (shape, dtype) in enumerate(kind.types):
                self.set_column((i, k), ops.full((self.capacity, *shape), 0, dtype))

    def set_column(self, key: Hashable, contents: Value) -> None:
        column = self.columns.setdefault(key, Buffer(contents, None))
        column.contents, column.serial = contents, self.construct.serial

    def write(self, row: Any, item: Columns) -> None:
        assert self.layout is not None
        for i, kind in self.layout.numeric():
            for k, value in enumerate(kind.values_of(item.leaves[i][0])):
                self.write_into((i, k), row, value)

    def write_into(self, key: Hashable, row: Any, value: Value) -> None:
        column = self.columns[key]
        column.write(ops.with_item(column.read(), position(row), value))

    def stacks(self, leaf: int) -> Sequence[Value]:
        """The values of one leaf, and their tags if it has any."""
        return [self.columns[leaf, k].read() for k in range(2) if (leaf, k) in self.columns]


def number(value: Value) -> Any:
    return scalar(value, PythonKind.NUMBER)


def statement_key() -> Hashable:
    """Equal each time that the trials come to this visit of the current statement."""
    trial = active_trial()
    assert trial is not None
    return trial.position_of(user_line(), object())
