"""Read the item of a list or a tuple at a traced position."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.rows import is_row
from tracer.arrays.stacking import is_numeric, samples
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.control import tables
from tracer.control.deferred import Deferred
from tracer.control.items import Column, Columns, kind_of, stacks_of, unlike
from tracer.control.merging import is_same
from tracer.control.state import CarriedType, buffer_of
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_trial, current_scope, raise_if

_LARGEST_COPY = 2**14
"""Stacking larger traced arrays, such as the weights of layers, costs more than unrolling."""


def is_traced_index(key: Any) -> bool:
    is_traced = isinstance(key, ArrayLike) and not key.is_known
    return is_traced and not key.ndim and key.dtype.kind in "iu"


def checked_position(key: Any, length: Any) -> Value:
    """Where `key` is in a list of `length` items. Either may be traced."""
    at, size, ranges = tables.position(key), tables.position(length), current_scope().trace.ranges
    low, high = ranges.of(at)
    at = at if low >= 0 else size + at if high < 0 else ops.select(at < 0, size + at, at)
    if ranges.of(at).low < 0 or ranges.of(size - at).low < 1:
        raise_if((at < 0) | (at >= size), IndexError, "list index out of range")
    return at


def leaf_at(kind: CarriedType, stacks: Sequence[Value], at: Value) -> Traced:
    leaf = kind.holding(ops.item_of(stack, at) for stack in stacks)
    if kind.python_kind is PythonKind.ARRAY:
        _require_a_loop()
        leaf.writeable, leaf.buffer.is_borrowed_item = False, True
    return leaf


def borrowed(item: Any, is_ours: set[int]) -> Any:
    """Note that the containers of `item` are copies, but for the leaves that `is_ours` has."""
    for (container,) in Columns([item], lambda column: id(column[0]) not in is_ours).mutable:
        _require_a_loop()
        current_scope().trace.trials[-1].borrowed[id(container)] = container
    return item


def _require_a_loop() -> None:
    """It is a loop that keeps a copy from being taken for the item itself."""
    if not any(trial.is_loop for trial in current_scope().trace.trials):
        raise CannotRoll("a traced value chooses among the arrays or objects in a list")


def _is_one_object(column: Column) -> bool:
    return all(map(operator.is_, column, itertools.repeat(column[0])))


def _leaf(column: Column, at: Value, key: Any) -> Any:
    first = column[0]
    if _is_one_object(column):
        return first
    if is_numeric(first):
        kind = kind_of(column)
        assert isinstance(kind, CarriedType)
        is_large = kind.type.size * kind.type.dtype.itemsize > _LARGEST_COPY
        if is_large and any(isinstance(x, ArrayLike) and not is_row(x) for x in column[1:3]):
            raise CannotRoll("it runs over a list of large arrays", "Keep them in one array.")
        for buffer in filter(None, map(buffer_of, samples(column))):
            current_scope().trace.trials[-1].listed.add_buffer(buffer)
        return leaf_at(kind, stacks_of(column, kind), at)
    if len(set(map(type, column))) > 1:
        raise unlike()
    if all(is_same(first, x) for x in column):
        return first
    if callable(first) or type(first).__hash__ is None:
        raise unlike()
    # A name or a date, say, which the loop may well leave alone, or only print.
    known = current_scope().trace.constructs[0].columns
    if not all(map(operator.is_, column, known.setdefault(key, column))):
        known[key] = column
    chosen = Deferred(type(first), known[key].__getitem__, (tables.number(at),))
    current_scope().trace.trials[-1].borrowed[id(chosen)] = chosen
    return chosen


def item_at(items: Sequence[Any], key: Any) -> Any:
    """`items[key]`, in a trial."""
    assert active_trial()
    at = checked_position(key, len(items))
    if not items:
        raise CannotRoll("it indexes an empty list")
    columns = Columns(items, lambda column: not _is_one_object(column))
    leaves = [_leaf(x, at, (id(items), i)) for i, x in enumerate(columns.leaves)]
    return borrowed(trees.unflatten(columns.structure, leaves), set(map(id, leaves)))


def number_at(items: Sequence[Any], key: Any) -> Any:
    """`items[key]` outside a trial. Only a table of Python's floats needs no value of `key`."""
    classes = set(map(type, items))
    is_table = float in classes and classes <= {float, int}
    if not is_table or current_scope().trace.can_compute(tables.position(key)):
        return items[key]
    kind = kind_of(column := list(items))
    assert isinstance(kind, CarriedType)
    return leaf_at(kind, stacks_of(column, kind), checked_position(key, len(items)))
