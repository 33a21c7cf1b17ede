"""Like items of a list, taken apart into a column for each of their leaves."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tracer.arrays import stacking
from tracer.arrays.stacking import is_numeric
from tracer.base import trees
from tracer.base.places import Cell, attributes_of
from tracer.control.merging import Same, is_plain_class, is_same
from tracer.control.state import CarriedType
from tracer.ir import Value
from tracer.recording.journal import UnstableState

Column = Sequence[Any]

_DEEPEST = 8
_MOST_LEAVES = 256
_AN_ITEM = Cell(None, "item")


def unlike() -> UnstableState:
    way_out = "Give them one type and shape, with only numbers and arrays that differ."
    return UnstableState("the items of a list are not alike", way_out)


def is_immutable(container: Any) -> bool:
    options = getattr(type(container), "__dataclass_params__", None)
    return isinstance(container, tuple) or bool(options and options.frozen)


class Columns:
    def __init__(self, items: Column, opens: Callable[[Column], bool] = lambda _: True) -> None:
        """`opens` tells whether to take a column of containers apart."""
        self._opens = opens
        self.leaves: list[Column] = []
        self.mutable: list[Column] = []
        """The columns of containers that were opened, and that can change."""
        self.structure = self._split(items, 0)

    def _split(self, items: Column, depth: int) -> trees.Structure:
        parts = None if is_numeric(items[0]) or not self._opens(items) else _opened(items)
        if depth > _DEEPEST or len(self.leaves) > _MOST_LEAVES:
            raise UnstableState("an item of a list has too many parts", "Keep them in an array.")
        if parts is None:
            self.leaves.append(items)
            return None
        build, label, children = parts
        self.mutable += [] if is_immutable(items[0]) else [items]
        return trees.Branch(build, label, tuple([self._split(x, depth + 1) for x in children]))


def _opened(items: Column) -> tuple[Any, Any, Iterable[Column]] | None:
    """Like `trees.opened`, for all of them at once."""
    cls = type(first := items[0])
    is_object = is_plain_class(cls)
    parts = trees.opened_object(first) if is_object else trees.opened(first)
    if parts is None:
        return None
    build, label, children = parts
    if len(items) == 1:
        return build, label, ([x] for x in children)
    if len(set(map(type, items))) > 1:
        raise unlike()
    if is_object or cls is dict:
        has_slots = is_object and any("__slots__" in vars(base) for base in cls.__mro__)
        tables = list(map(attributes_of if has_slots else vars, items)) if is_object else items
        if len(set(map(tuple, tables))) > 1:
            raise unlike()
        return build, label, (list(map(operator.itemgetter(key), tables)) for key in tables[0])
    if not isinstance(first, (tuple, list)) or len(set(map(len, items))) > 1:
        raise unlike()
    return build, label, zip(*items, strict=True)


def _joined(a: CarriedType | Same, b: CarriedType | Same) -> CarriedType | Same:
    if isinstance(a, Same) and isinstance(b, Same) and is_same(a.value, b.value):
        return a
    if isinstance(a, Same) or isinstance(b, Same):
        raise unlike()
    try:
        return a.joined(b, _AN_ITEM)
    except UnstableState:
        raise unlike() from None


def kind_of(column: Column) -> CarriedType | Same:
    kinds: Iterable[CarriedType | Same]
    if not is_numeric(column[0]):
        kinds = map(Same, {id(x): x for x in column}.values())
    elif all(map(is_numeric, samples := stacking.samples(column))):
        kinds = map(CarriedType.of, samples)
    else:
        raise unlike()
    return functools.reduce(_joined, kinds)


def stacks_of(column: Column, kind: CarriedType) -> list[Value]:
    """For each IR value that stands for a leaf, all of those in the column."""
    values = stacking.stacked(column, kind.type.dtype)
    return [values, stacking.tags_of(column, kind.variants)] if kind.types[1:] else [values]


class Layout(NamedTuple):
    """What some like items have in common."""

    structure: trees.Structure
    kinds: tuple[CarriedType | Same, ...]

    @classmethod
    def of(cls, columns: Columns) -> Layout:
        return cls(columns.structure, tuple(map(kind_of, columns.leaves)))

    def joined(self, other: Layout | None) -> Layout:
        """`other` itself, if that covers this one."""
        if other is None:
            return self
        if self.structure != other.structure:
            raise unlike()
        kinds = tuple(map(_joined, other.kinds, self.kinds))
        pairs = zip(kinds, other.kinds, strict=True)
        is_covered = all(a is b or a == b for a, b in pairs)
        return other if is_covered else Layout(self.structure, kinds)

    def numeric(self) -> Iterator[tuple[int, CarriedType]]:
        return ((i, kind) for i, kind in enumerate(self.kinds) if isinstance(kind, CarriedType))

    def item(self, numeric_leaves: Iterable[Any]) -> Any:
        rest = iter(numeric_leaves)
        leaves = [kind.value if isinstance(kind, Same) else next(rest) for kind in self.kinds]
        return trees.unflatten(self.structure, leaves)
