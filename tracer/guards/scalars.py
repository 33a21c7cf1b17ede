"""The part of a footprint that leads to the user's numbers, flags and strings."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.base.places import UNBOUND
from tracer.guards.guard import Getter
from tracer.guards.matchers import Matcher
from tracer.guards.observer import Observer
from tracer.guards.paths import Key, Root

_ERRORS = AttributeError, LookupError, TypeError, ValueError


def _is_named(key: Any, observer: Observer) -> bool:
    """A footprint also has the items and attributes that the code may have got, but not by name."""
    if type(key) is Key:
        return key.value in observer.strings or type(key.value) is not str
    uses = observer.footprint.uses
    return type(key) is int or any((root, key) in uses for root in Root)


class Scalars:
    def __init__(self, observer: Observer, roots: Any, passed: Sequence[Any]) -> None:
        """It leaves out what the run itself has changed, such as a counter, or was `passed`."""
        values, floats = [roots], {id(x) for x in passed if isinstance(x, (float, np.generic))}
        reads, keys = dict(enumerate(observer.reads.all, 1)), observer.reads.keys
        wanted, needed = set(), {0}
        for number, read in reads.items():
            values.append(UNBOUND)
            with contextlib.suppress(*_ERRORS):
                values[number] = read.get(values[read.source])
            x = values[number]
            is_captured = floats.isdisjoint(map(id, x if type(x) is tuple else [x]))
            if (
                number in keys
                and _is_named(keys[number], observer)
                and is_captured
                and read.matches(x)
            ):
                wanted.add(number)
                while number not in needed:
                    needed.add(number)
                    number = reads[number].source
        order = {old: new for new, old in enumerate(sorted(needed))}
        self._reads: list[tuple[int, Getter, Matcher | None, str]] = [
            (order[read.source], read.get, read.matches if number in wanted else None, read.name)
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
