"""Lists and deques from outside a compiled construct, which it appends to or stores into.

Such a list becomes a table. Meanwhile the list itself would be stale, so it has another class,
whose methods read the table or end the trial. Afterwards it gets the table's rows.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.bounded import for_the_user, is_bounded
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.provenance import note_listing, note_stack
from tracer.arrays.rows import Stack
from tracer.arrays.stacking import samples
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.base.errors import MergeError
from tracer.base.places import WORD_BYTES, Item, Place, Word
from tracer.control import list_reads, tables
from tracer.control.deferred import Deferred
from tracer.control.items import Columns, Layout, is_immutable, stacks_of, unlike
from tracer.control.merging import Same, always
from tracer.control.repeats import note_listed
from tracer.control.state import buffer_of, note_aliases
from tracer.control.stores import consumed, is_borrowed, is_local, is_queue, require_not_borrowed
from tracer.ir import Value
from tracer.recording.journal import (
    CannotRoll,
    Construct,
    FillingUp,
    Restart,
    Trial,
    UnstableState,
    changed_while_listed,
)
from tracer.recording.trace import active_scope, active_trial, current_scope, is_policed, raise_if

_FEW = 4
"""So many earlier items go into the table at once, as the construct is apt to read them."""
_LONGEST_WINDOW = 64
_LONGEST_LIST = 2**24
_GROWTH = 8
_MOST_BYTES_GUESSED = 2**27
"""A loop's bound may be far above its count, as in `for _ in range(10**9)` with a `break`."""
_NONE, _EARLIER, _STORED = range(3)
"""What a row holds, in the column `"state"`."""


class ListTable(tables.Table):
    def __init__(self, construct: Construct, items: Any) -> None:
        super().__init__(construct, len(items))
        self._items, self._cls, self._before = items, type(items), list(items)
        self._most: int | None = getattr(items, "maxlen", None)
        self._runs = tables.most_runs_within(construct)
        self._earlier: Columns | None = None
        """The items from before the construct that the table has too."""
        self._earlier_at: list[int] = []
        self._first = len(items)
        """The position in the list of the table's first row."""
        self._is_read = self._has_stores = False
        self._sources: dict[int, dict[int, Any]] = {}
        """For each leaf that is an array, those that were put in."""
        self._count, self._stored = 0, list[int]()
        self._latest: tuple[Any, Any, Any] = None, None, None
        """The item that was last appended, the trial that did so, and the length after that."""
        self._last_row: Any = None
        _class_of(items).set(_GUARDED[self._cls])

    def close(self) -> None:
        _class_of(self._items).set(self._cls)

    def append(self, item: Any) -> None:
        columns = self._taken_apart(item)
        self._require(Layout.of(columns))
        self.write(self._row(self.next_row()), columns)
        self._latest = item, active_trial(), self.length.get()

    def ends_with(self, item: Any, trial: Trial, result: Any) -> bool:
        """If each such trial ends by appending `item`, let `result`, its copy, be the last row."""
        if is_last := self._latest[0] is item and self._latest[1] is trial and not self._has_stores:
            self._last_row = result
        return is_last

    def store(self, key: Any, item: Any) -> None:
        if self._cls is deque or isinstance(key, slice):
            raise _unsupported("a store", self._cls)
        columns = self._taken_apart(item)
        self._require(Layout.of(columns), stores=True)
        row = list_reads.checked_position(key, self.size())
        self.write(tables.number(row), columns)
        self.write_into("state", tables.number(row), ops.constant(_STORED, dtypes.int32))

    def write(self, row: Any, item: Columns) -> None:
        super().write(row, item)
        assert self.layout is not None
        for i, kind in self.layout.numeric():
            if kind.python_kind is PythonKind.ARRAY:
                note_listing(self.columns[i, 0], tables.position(row), item.leaves[i][0])

    def size(self) -> Any:
        length = self.length.get()
        if self._most is None:
            return length
        if self._least_length() >= self._most:
            return self._most
        return (
            length if type(length) is int else tables.number(ops.minimum(length.read(), self._most))
        )

    def is_at_least(self, count: int) -> bool:
        """Raises if it may or may not be."""
        if type(size := self.size()) is int:
            return size >= count
        if self._least_length() < count:
            raise _still_short()
        return True

    def __iter__(self) -> Iterator[Any]:
        if type(size := self.size()) is not int and self._most:
            raise _still_short()
        if type(size) is not int or size > _LONGEST_WINDOW:
            raise _unsupported("a use of all items", self._cls)
        return iter([self[i] for i in range(size)])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._last(key)
        is_fixed = not list_reads.is_traced_index(key)
        if is_fixed and not (self._most or self._has_stores) and 0 <= key < len(self._before):
            return self._before[key]
        item, trial, length = self._latest
        is_latest = trial in current_scope().trace.trials and length is self.length.get()
        if is_fixed and key == -1 and is_latest and not self._has_stores:
            return item
        if is_fixed and key < 0 and self.is_at_least(-key):
            at, least = tables.position(self.size()) + int(key), self._least_length() + key
        else:
            at, least = list_reads.checked_position(key, self.size()), 0
        self._require(reads=True)
        self._require_alike(at, least)
        row = tables.position(self._row(self.length.get() - self.size() + tables.number(at)))
        assert self.layout is not None
        leaves = [list_reads.leaf_at(x, self.stacks(i), row) for i, x in self.layout.numeric()]
        fixed = {id(kind.value) for kind in self.layout.kinds if isinstance(kind, Same)}
        return list_reads.borrowed(self.layout.item(leaves), fixed)

    def _last(self, key: slice) -> list[Any]:
        ends = key.start, key.stop or -1
        if key.step or not all(type(end) is int and -_LONGEST_WINDOW <= end < 0 for end in ends):
            raise _unsupported("a slice", self._cls)
        start = key.start if self.is_at_least(-key.start) else -self.size()
        return [self[i] for i in range(start, key.stop or 0)] if key.stop != 0 else []

    def _least_length(self) -> int:
        low = current_scope().trace.ranges.of(tables.position(self.length.get())).low
        return max(low, len(self._before))

    def _row(self, position: Any) -> Any:
        return position % self._most if self._most else position - self._first

    def _taken_apart(self, item: Any) -> Columns:
        """Older containers stay whole, and so keep their identity."""
        trace = current_scope().trace
        trials = trace.trials[trace.constructs.index(self.construct) :]
        new = {id(x) for trial in trials for x in trial.carried}.union(*(t.created for t in trials))

        def opens(column: Any) -> bool:
            return is_immutable(x := column[0]) or (id(x) in new and type(x) is not Deferred)

        columns = Columns([item], opens)
        for (container,) in columns.mutable:
            note_listed(container)
        for i, (leaf,) in enumerate(columns.leaves):
            buffer = buffer_of(leaf)
            if is_borrowed(leaf) or id(leaf) in new or (buffer and buffer.may_be_borrowed_item):
                raise CannotRoll("it puts an object of one trip into a list", "Put in numbers.")
            if buffer:
                note_listed(buffer)
            if isinstance(leaf, np.ndarray):
                self._sources.setdefault(i, {})[id(leaf)] = leaf
        return columns

    def _require(
        self, layout: Layout | None = None, *, reads: bool = False, stores: bool = False
    ) -> None:
        """Make the table fit for this use, which may restart the construct."""
        layout_before, before = self.layout, (self._first, self._has_stores)
        self.layout = layout.joined(self.layout) if layout else self.layout
        self._is_read, self._has_stores = self._is_read or reads, self._has_stores or stores
        is_cheap = layout_before is None and len(self._before) <= _FEW
        if self._first and (reads or stores or is_cheap):
            self._take_earlier_items()
        if self.layout is None:
            raise _still_short()
        if self.layout is not layout_before or (self._first, self._has_stores) != before:
            self.capacity = max(self.capacity + before[0] - self._first, self._first_guess())
            self.reallocate()

    def _first_guess(self) -> int:
        if self._most:
            return self._most
        room = _MOST_BYTES_GUESSED if self._runs < ops.UNLIMITED else tables.SPARE_BYTES
        appends = 0 if self._has_stores else max(min(self._runs, room // self.row_bytes), 1)
        return len(self._before) - self._first + appends

    def _take_earlier_items(self) -> None:
        """Those that are like the new ones. The first, an initial value, is often not."""
        self._first = 0
        present = [i for i, x in enumerate(self._before) if x is not None]
        for positions in filter(None, (present, present[1:])):
            with contextlib.suppress(UnstableState):
                earlier = Columns([self._before[i] for i in positions])
                if not self._is_being_changed(earlier):
                    self.layout = Layout.of(earlier).joined(self.layout)
                    self._earlier, self._earlier_at = earlier, positions
                    return

    def _is_being_changed(self, earlier: Columns) -> bool:
        trace = current_scope().trace
        trials = trace.trials[trace.constructs.index(self.construct) :]
        return _writes_into(earlier, [place for trial in trials for place in trial.written])

    def _require_alike(self, at: Value, least: int) -> None:
        """For a read at that position, which is `least` or more."""
        if len(self._earlier_at) == len(self._before):
            return
        low, high = current_scope().trace.ranges.of(at)
        low, high = (0, len(self._before)) if self._most else (max(low, least), high)
        missing = set(range(len(self._before))[low : high + 1]).difference(self._earlier_at)
        if any(self._before[i] is not None for i in missing) or (missing and self._most):
            raise unlike()
        if missing:
            state = ops.item_of(self.columns["state"].read(), at)
            raise_if(ops.equal(state, _NONE), MergeError, "it reads an item that is still None.")

    def allocate(self) -> None:
        super().allocate()
        states = np.full(len(self._before) - self._first, _NONE, dtypes.int32)
        states[self._earlier_at] = _EARLIER
        self.set_column("state", ops.full((self.capacity,), _EARLIER, dtypes.int32))
        if len(self._earlier_at) < len(states):
            self._fill("state", range(len(states)), as_value(states))
        assert self.layout is not None
        for i, kind in self.layout.numeric():
            stacks = stacks_of(self._earlier.leaves[i], kind) if self._earlier else ()
            for k, stack in enumerate(stacks):
                self._fill((i, k), self._earlier_at, stack)

    def _fill(self, key: Any, rows: Any, values: Value) -> None:
        whole = self.columns[key].read()
        if rows[-1] - rows[0] + 1 == len(rows):
            corner = map(ops.integer, (rows[0], *(0 for _ in whole.shape[1:])))
            self.set_column(key, ops.dynamic_update_slice(whole, values, *corner))
        else:
            self.set_column(key, ops.scatter_set(whole, values, as_value(rows), axes=(0,)))

    def has_room(self) -> Value | None:
        """For a loop with no bound, which must stop before it reads what did not fit."""
        may_overflow = self._is_read and not self._most
        return tables.position(self.length.get()) <= self.capacity if may_overflow else None

    def settle(self, final: Mapping[Any, Any]) -> None:
        if self._earlier and self._is_read and _writes_into(self._earlier, final):
            raise changed_while_listed()
        count = self.final_length(final, "the length of a list")
        if count is None:
            way_out = "Store into an array of fixed size, and count the rows that are used."
            raise CannotRoll("the length of a list depends on a traced value", way_out)
        if count > _LONGEST_LIST and not self._most:
            raise tables.too_many(count)
        self._count, needed = count, count - self._first
        if self._is_read and needed > self.capacity and self._runs == ops.UNLIMITED:
            self.capacity *= _GROWTH
            raise Restart(self.construct, self.allocate)
        if not self._most and self.layout:
            self.fit(needed)
        if self._has_stores:
            self._stored = self._stored_positions(final)

    def _stored_positions(self, final: Mapping[Any, Any]) -> list[int]:
        assert self.layout is not None
        count, column = len(self._before), self.columns["state"]
        kinds = [kind.python_kind for _, kind in self.layout.numeric()]
        is_value = self.layout.structure is None and PythonKind.ARRAY not in kinds
        if is_value and len(self._earlier_at) == count:  # so a row is as good as the item
            return list(range(count))
        states = current_scope().trace.find_now(
            final.get(column, column.read()), "a position in a list"
        )
        if states is None:
            raise CannotRoll(
                "a traced value decides which items of a list it sets", "Use an array."
            )
        return np.flatnonzero(states[:count] == _STORED).tolist()

    def commit(self) -> None:
        start = max(len(self._before), self._count - (self._most or self._count))
        positions = [*self._stored, *range(start, self._count)]
        if not positions:
            return
        if self._most or self._first:
            rows = self._rows(self._row(np.array(positions)).tolist())
        else:
            rows = self._rows(positions)
        rows[-1] = rows[-1] if self._last_row is None else self._last_row
        ends = (rows[0], rows[-1]) if self.construct.listed.containers else ()
        copies = [x for row in ends for (x,) in Columns([row]).mutable]
        deque(map(self._items.__setitem__, self._stored, rows), 0)
        self._items.extend(rows[len(self._stored) :])
        for listed, copy in itertools.product(self.construct.listed.containers.values(), copies):
            if type(copy) is type(listed.container) and copy is not listed.container:
                current_scope().aliases.add(listed.container, copy, always())

    def _rows(self, positions: list[int]) -> list[Any]:
        assert self.layout is not None
        columns = []
        for i, kind in self.layout.numeric():
            stack = Stack(self.stacks(i), kind.python_kind, kind.order, kind.variants)
            note_aliases([stack.array], [list(self._sources.get(i, {}).values())])
            is_array = kind.python_kind is PythonKind.ARRAY
            stack.array.buffer.may_alias_itself = is_array and self.construct.lists_an_array_twice
            if is_array:
                note_stack(stack.array.buffer, self.columns[i, 0])
                for other in stack.array.buffer.possible_aliases():
                    stack.array.buffer.inherit_host_aliases(other)
            columns.append(stack.rows(positions))
        if self.layout.structure is None and columns:
            return columns[0]
        leaves = zip(*columns, strict=True) if columns else itertools.repeat((), len(positions))
        return list(map(self.layout.item, leaves))


def _writes_into(items: Columns, written: Iterable[Place | Buffer]) -> bool:
    owners = {id(x.owner if isinstance(x, Place) else x) for x in written}
    arrays = (x for column in items.leaves for x in samples(column) if isinstance(x, Traced))
    own = itertools.chain((x.buffer for x in arrays), *items.mutable)
    return not owners.isdisjoint(map(id, own))


def _still_short() -> FillingUp:
    return FillingUp("it reads a list that may be too short", "Start with the items that it reads.")


def _unsupported(what: str, cls: type) -> CannotRoll:
    return CannotRoll(
        f"it has {what} of a `{cls.__name__}` that it also fills",
        "Use only `append`, `extend`, `len` and single items, or keep a running total.",
    )


def _class_of(items: object) -> Word:
    return Word(items, object.__basicsize__ - WORD_BYTES)


def _guarded(cls: type) -> type:
    """A subclass of the same size, in which no method of `cls` can see the stale contents."""

    def refusal(name: str) -> Callable[..., Any]:
        def refuse(*_: Any, **__: Any) -> Any:
            raise _unsupported(f"a call of `{name}`", cls)

        refuse.__name__ = name
        return refuse

    def fixed_size(items: Any) -> int:
        size = table_for(items).size()
        return size if type(size) is int else refusal("__len__")()

    kept = ("__new__", "__getattribute__", "append", "extend")
    names = [name for name, x in vars(cls).items() if callable(x) and name not in kept]
    methods = {name: refusal(name) for name in (*names, "__radd__", "__reduce_ex__")} | {
        "__slots__": (),
        "__class__": property(lambda _: cls),
        "__len__": fixed_size,
        "__bool__": lambda items: table_for(items).is_at_least(1),
        "__iter__": lambda items: iter(table_for(items)),
        "__getitem__": lambda items, key: table_for(items)[key],
        "append": lambda items, item: table_for(items).append(item),
        "extend": extend,
    }
    return type(cls.__name__, (cls,), methods)


def extend(items: Any, more: Iterable[Any]) -> None:
    table, more = table_for(items), list(itertools.islice(consumed(more), _LONGEST_WINDOW + 1))
    if len(more) > _LONGEST_WINDOW:
        raise CannotRoll(
            "it extends a list by many items", "Append one array, and join them later."
        )
    for item in more:
        table.append(item)


_GUARDED = {cls: _guarded(cls) for cls in (list, deque)}
GUARDED = frozenset(_GUARDED.values())


def needs_table(items: object) -> bool:
    """Whether `items` is a list or a deque that the running trial cannot simply change."""
    if type(items) not in _GUARDED or getattr(items, "maxlen", None) == 0:
        return type(items) in GUARDED
    return is_policed() and not (is_local(items) or is_queue(items))


def outermost_after(items: object) -> Construct:
    """The outermost construct that `items` is older than."""
    trials = current_scope().trace.trials
    depth = max((i + 1 for i, trial in enumerate(trials) if id(items) in trial.created), default=0)
    return trials[depth].construct


def table_for(items: Any) -> ListTable:
    scope = active_scope()
    trials = scope.trace.trials if scope else []
    if type(items) in GUARDED and not any(id(items) in t.construct.tables for t in trials):
        raise MergeError.at_line("another thread is compiling a loop that fills this list.", "")
    if type(items) not in GUARDED:
        require_not_borrowed(items)
        places = (place for trial in trials for place in trial.written if type(place) is Item)
        if any(place.owner is items for place in places):
            raise _unsupported("a store at a fixed position", list)
        if any(x is items for trial in trials for x in trial.carried):
            raise UnstableState("it appends to a list, and also replaces that list")
    construct = outermost_after(items)
    return tables.table_of(construct, id(items), lambda: ListTable(construct, items))


def length(items: Any) -> Any:
    """`len`, which may give a traced number."""
    if is_bounded(items):
        return for_the_user(items.extents[0].length)
    return table_for(items).size() if type(items) in GUARDED else len(items)


def growing(function: Any, otherwise: Any) -> Any:
    """What to call for `append` and `extend`."""
    if type(function) is not BuiltinFunctionType or function.__name__ not in ("append", "extend"):
        return otherwise
    items: Any = function.__self__
    if not needs_table(items):
        return otherwise
    return functools.partial(getattr(_GUARDED[items.__class__], function.__name__), items)
