"""A list of reads, each with a test of what it gives. If all pass, a run would go as it did."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.guards.matchers import Matcher

Getter = Callable[[Any], Any]


class Read(NamedTuple):
    source: int
    """The number of the read whose value `get` takes. The roots are number 0."""
    get: Getter
    matches: Matcher
    name: str
    """As the user would write it."""


def attributes(*names: str) -> tuple[Getter, ...]:
    return tuple(map(operator.attrgetter, names))


class Guard:
    """It compares objects by their contents, so a new closure or an equal array passes too."""

    def __init__(
        self,
        reads: Sequence[Read],
        contents: Sequence[tuple[int, Matcher]],
        distinct: Sequence[int],
        aliases: Sequence[tuple[int, int]],
        identities: dict[int, int],
    ) -> None:
        """All but `reads` refer to reads by number. `contents` are the slow tests."""
        self._reads: list[Any] = list(map(tuple, reads))  # plain tuples unpack faster
        self._contents = contents
        self._names = ["", *(read.name for read in reads)]
        self._distinct, self._count = operator.itemgetter(0, 0, *distinct), len(distinct) + 1
        self._aliases = aliases
        self._identities = list(identities.items())

    def __len__(self) -> int:
        return len(self._reads)

    def change(self, roots: Any, rejects: Matcher | None = None) -> str | None:
        """The name of something that differs, or that `rejects` is true of; None if all is well."""
        values = [roots]
        try:
            for source, get, matches, name in self._reads:
                if not matches(x := get(values[source])):
                    return str(name)
                values.append(x)
        except Exception:  # what held it is no longer of that kind
            return self._names[len(values)]
        if self._count > 2 and len(set(map(id, self._distinct(values)))) != self._count:
            return "which names share an object"
        for alias, original in self._aliases:
            if values[alias] is not values[original]:
                return self._names[alias]
        for number, identity in self._identities:
            if id(values[number]) != identity:
                return self._names[number]
        for number, matches in self._contents:
            try:
                if not matches(values[number]) or (rejects and rejects(values[number])):
                    return self._names[number]
            except Exception:  # it can no longer be pickled
                return self._names[number]
        return None
