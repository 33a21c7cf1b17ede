"""Objects as a graph of reads from the roots. Each read comes with a test of what it gave."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from tracer.base.places import UNBOUND
from tracer.guards import kinds, matchers, trust
from tracer.guards.guard import Getter, Read
from tracer.guards.kinds import Kind
from tracer.guards.matchers import ATOMS, Matcher

BY_IDENTITY: dict[Kind, Callable[[Any], Matcher]] = {
    **dict.fromkeys((Kind.LIBRARY, Kind.GENERATOR), matchers.same_library_object),
    **dict.fromkeys((Kind.CONSTANT, Kind.MODULE, Kind.CLASS), matchers.same_object),
}
"""Of the other kinds we guard the type, and then the parts."""


@dataclass(eq=False, slots=True)
class Reached:
    number: int
    """Of the first read that gave it."""
    value: Any
    name: str
    kind: Kind
    is_expanded: bool = False
    """Whether the code may have got the object itself, and not only gone through it."""


def lookup(key: Hashable) -> Getter:
    return operator.methodcaller("get", key, UNBOUND)


def _anything(_: object) -> bool:
    return True


class Reads:
    def __init__(self, roots: Any, unpatched: Callable[[Any], Any]) -> None:
        """`unpatched` gives the user's own object for one that the tracer has put in its place."""
        self._unpatched = unpatched
        self.root = Reached(0, roots, "", Kind.TUPLE)
        self.all: list[Read] = []
        self.keys: dict[int, Hashable] = {}
        """For each read of what the user holds, its name, key or position."""
        self.new_strings: list[str] = []
        self.objects: dict[int, Reached] = {}
        """By identity."""
        self.aliases: list[tuple[int, int]] = []
        """Each later read of an object, with the first."""
        self.item_count = 0
        """Of the tuples that are compared whole."""
        self._results: dict[tuple[int, Hashable], Reached | None] = {}

    def check(self, source: Reached, get: Getter, matches: Matcher, name: str) -> int:
        """Add a read that leads no further, and return its number."""
        self.all.append(Read(source.number, get, matches, name))
        return len(self.all)

    def read(self, source: Reached, key: Hashable, get: Getter, name: str) -> Reached | None:
        """Once for each `key`. None for a plain value."""
        if (source.number, key) not in self._results:
            self._results[source.number, key] = self._first_read(source, key, get, name)
        return self._results[source.number, key]

    def _first_read(self, source: Reached, key: Hashable, get: Getter, name: str) -> Reached | None:
        x = self._unpatched(get(source.value))
        if x is not UNBOUND and source.kind is not Kind.LIBRARY:
            self.keys[len(self.all) + 1] = key
        is_plain_tuple = type(x) is tuple and ATOMS.issuperset(map(type, x))
        if is_plain_tuple or type(x) in ATOMS:
            same = matchers.same_atoms if is_plain_tuple else matchers.same_atom
            self.check(source, get, same(x), name)
            self.item_count += len(x) if is_plain_tuple else 0
            self.new_strings += (y for y in (x if is_plain_tuple else [x]) if type(y) is str)
            return None
        earlier = self.objects.get(id(x))
        kind = earlier.kind if earlier else kinds.kind_of(x)
        number = self.check(source, get, BY_IDENTITY.get(kind, matchers.same_type)(x), name)
        if earlier and kind not in BY_IDENTITY:
            self.aliases.append((number, earlier.number))
        return self.objects.setdefault(id(x), Reached(number, x, name, kind))

    def table(self, found: Reached, get: Getter = vars, key: str = "__dict__") -> Reached:
        """The dictionary of its attributes."""
        if (table := self._results.get((found.number, key))) is None:
            is_librarys = found.kind is Kind.MODULE and trust.is_library(vars(found.value))
            number = self.check(found, get, _anything, found.name)
            kind = Kind.LIBRARY if is_librarys else Kind.DICT
            table = self._results[found.number, key] = Reached(
                number, get(found.value), found.name, kind
            )
        return table

    def names_in(self, table: Reached) -> tuple[str, ...]:
        """Guard them, and so each absent attribute. Interception's own keys are no `str`."""
        names = tuple([key for key in table.value if type(key) is str])
        self.check(table, tuple, matchers.equal_to(names), f"vars({table.name})")
        self.item_count += len(names)
        return names
