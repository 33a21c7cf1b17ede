"""The numbers, flags and strings that a run has read by name.

A footprint has all that the run could have read. A warning must not be about any of the rest.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.base.places import UNBOUND
from tracer.base.reach import CACHE
from tracer.guards import kinds, matchers
from tracer.guards.guard import Getter, Read
from tracer.guards.matchers import ATOMS, Matcher
from tracer.guards.observer import Observer
from tracer.guards.paths import Key, Path, Root, Use
from tracer.guards.reads import lookup

_ERRORS = AttributeError, LookupError, TypeError, ValueError


def _holders_by_name(paths: Iterable[Path]) -> dict[str, set[str | None]]:
    """For each name that is loaded, the attributes that come just before it; None for any."""
    holders: dict[str, set[str | None]] = {}
    for root, name, steps, use in paths:
        if use is not Use.OTHER and root is not Root.IMPORT:
            holders.setdefault(name, set()).add(None)
            for before, step in zip((name, *steps), steps, strict=False):
                if type(step) is str:
                    is_known = type(before) is str and (root is Root.ATTRIBUTE or before != name)
                    holders.setdefault(step, set()).add(str(before) if is_known else None)
    return holders


def _add_reads(observer: Observer, names: Iterable[str]) -> None:
    """Of each field of a named tuple, and of what would hide a class's attribute."""
    reads = observer.reads
    for found in list(reads.objects.values()):
        cls = type(found.value)
        for name in set(names).intersection(vars(cls).get("_fields", ())):
            reads.read(found, name, operator.attrgetter(name), f"{found.name}.{name}")
        if found.kind is kinds.Kind.OBJECT and (get := kinds.table_getter(cls)):
            for name in set(names).intersection(key for base in cls.__mro__ for key in vars(base)):
                x = inspect.getattr_static(cls, name)
                if type(x) in ATOMS and name not in get(found.value):
                    table, same = reads.table(found, get), matchers.same_atom(x)
                    number = reads.check(table, lookup(name), same, f"{found.name}.{name}")
                    reads.keys[number] = name


class _Selection:
    def __init__(self, observer: Observer, roots: Any) -> None:
        self._holders, self._strings = _holders_by_name(observer.paths), observer.strings
        _add_reads(observer, self._holders)
        self.reads, self._keys = dict(enumerate(observer.reads.all, 1)), observer.reads.keys
        self.values, self._in_caches = [roots], set[int]()
        for number, (source, get, *_) in self.reads.items():
            self.values.append(UNBOUND)
            with contextlib.suppress(*_ERRORS):
                self.values[number] = get(self.values[source])
            if source in self._in_caches or type(self.values[source]) is CACHE:
                self._in_caches.add(number)

    def _is_named(self, number: int, read: Read) -> bool:
        key, holder = self._keys[number], self.values[read.source]
        if type(key) is Key:  # a dictionary that no literal indexes is used whole
            literals = self._strings.intersection(holder)
            return key.value in literals or type(key.value) is not str or not literals
        if type(key) is not str:
            return type(holder) is list
        holders = self._holders.get(key, set())
        is_inherited = type(holder) is type(vars(type))
        return None in holders or any(
            is_inherited or read.name.endswith(f".{x}.{key}") for x in holders
        )

    def test_for(self, number: int) -> Matcher | None:
        """None unless it is wanted, and the run has left it as it was."""
        read, x = self.reads[number], self.values[number]
        if (
            number not in self._keys
            or number in self._in_caches
            or not self._is_named(number, read)
        ):
            return None
        if isinstance(x, enum.Enum):
            return matchers.same_object(x)
        is_tuple = type(x) is tuple
        if not ATOMS.issuperset(map(type, x if is_tuple else [x])):
            return None
        if x is not UNBOUND and not read.matches(x):
            return None
        # A list that grows is a log.
        is_list = type(self.values[read.source]) is list
        return (lambda new: len(new) != len(x) or read.matches(new)) if is_list else read.matches


class Scalars:
    def __init__(self, observer: Observer, roots: Any, passed: Sequence[Any]) -> None:
        """It leaves out what the run itself has changed, such as a counter, or was `passed`."""
        selection = _Selection(observer, roots)
        floats = {id(x) for x in passed if isinstance(x, (float, np.generic))}
        reads, tests, needed = selection.reads, {}, {0}
        for number in reads:
            x = selection.values[number]
            is_captured = floats.isdisjoint(map(id, x if type(x) is tuple else [x]))
            if is_captured and (test := selection.test_for(number)):
                tests[number] = test
                while number not in needed:
                    needed.add(number)
                    number = reads[number].source
        order = {old: new for new, old in enumerate(sorted(needed))}
        self._reads: list[tuple[int, Getter, Matcher | None, str]] = [
            (order[read.source], read.get, tests.get(number), read.name)
            for number, read in reads.items()
            if number in needed
        ]

    def __len__(self) -> int:
        return len(self._reads)

    def change(self, roots: Any) -> str | None:
        """The name of one that differs now."""
        values = [roots]
        for source, get, matches, name in self._reads:
            try:
                x = get(values[source])
            except _ERRORS:  # what held it is gone
                return None
            if matches and x is not UNBOUND and not matches(x):
                return name
            values.append(x)
        return None
