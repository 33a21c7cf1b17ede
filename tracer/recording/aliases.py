"""Containers that may be one object in Python, though they are two in the trace.

After `p = a if c else {...}` with a traced `c`, `p` is a new container of merged items. That is
right only while neither `p` nor `a` changes, so the program checks that they are not one if
either did.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracer import ops
from tracer.base import trees
from tracer.base.errors import MergeError
from tracer.base.source import Source, user_line
from tracer.ir import Value

_CAUSE = (
    "a container was changed after this line, where a traced value decided whether it is the "
    "same object as another, which would miss the change. Copy it before you change it."
)


def _contents(container: Any) -> tuple[Any, list[Any]]:
    _, label, children = trees.opened(container) or trees.opened_object(container)
    return label, list(children)


class Snapshot:
    def __init__(self, container: Any) -> None:
        self.container = container
        self._label, self._items = _contents(container)

    def has_changed(self) -> bool:
        label, items = _contents(self.container)
        is_alike = label == self._label and len(items) == len(self._items)
        return not (is_alike and all(map(operator.is_, items, self._items)))


class _Watched(Snapshot):
    def __init__(self, container: Any) -> None:
        super().__init__(container)
        self.partners: dict[_Watched, tuple[Value, Source]] = {}
        """For each, whether it is the same object, and the line that decides that."""


class PossibleAliases:
    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}

    def __len__(self) -> int:
        return len(self._watched)

    def __contains__(self, container: Any) -> bool:
        return id(container) in self._watched

    def accept_changes(self, containers: Iterable[Any]) -> None:
        """Their partners have not missed the changes so far."""
        for x in filter(self.__contains__, containers):
            Snapshot.__init__(self._watched[id(x)], x)

    def add(self, a: Any, b: Any, are_one: Value) -> None:
        first, second = (self._watched.setdefault(id(x), _Watched(x)) for x in (a, b))
        if second in first.partners:
            are_one |= first.partners[second][0]
        first.partners[second] = second.partners[first] = are_one, user_line()

    def partners_of(self, container: Any) -> Iterator[Any]:
        if watched := self._watched.get(id(container)):
            yield from (partner.container for partner in watched.partners)

    def forget_unreachable(self) -> None:
        """A container that nobody else holds cannot show that it missed a change."""
        for key, watched in list(self._watched.items()):
            unshared = _Watched([])
            if sys.getrefcount(watched.container) > sys.getrefcount(unshared.container):
                continue
            if not any(x.has_changed() for x in (watched, *watched.partners)):
                del self._watched[key]
                for partner in watched.partners:
                    del partner.partners[watched]
                watched.partners.clear()

    @property
    def has_changes(self) -> bool:
        return any(x.partners and x.has_changed() for x in self._watched.values())

    def emit_checks(self, is_certain: Callable[[Value], bool] = lambda _: False) -> None:
        """Raise at once for a pair that `is_certain` to be one object."""
        for watched in filter(_Watched.has_changed, self._watched.values()):
            for are_one, source in watched.partners.values():
                failure = ops.Failure(MergeError, _CAUSE, source)
                if is_certain(are_one):
                    raise failure.exception(0)
                ops.check.emit(are_one, ops.integer(0), failure=failure)

    def clear(self) -> None:
        for watched in self._watched.values():
            watched.partners.clear()
        self._watched.clear()
