"""The host objects that a compiled function can reach, as they were before it was traced."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from lowering.runtime.device_array import DeviceArray
from lowering.runtime.signature import Arguments, Dynamic, overlap
from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import TracedArray
from tracer.base.errors import TracingError
from tracer.base.places import UNBOUND, Attribute, Item, Place, attributes_of
from tracer.base.reach import ATOMS, CACHE, is_a_librarys, reachable
from tracer.base.source import Source
from tracer.ir import Tensor, Value
from tracer.recording.inputs import owner_of


def written_and_captured(source: Source | None = None) -> TracingError:
    return TracingError.at_line(
        "the function writes into an argument, and also reads that array by another name, which "
        "would not see the write.",
        "Use only the argument inside the function, or pass a copy.",
        source,
    )


class _Forbidden(Buffer):
    def read(self) -> NoReturn:
        raise written_and_captured()

    def write(self, value: Value) -> NoReturn:
        raise written_and_captured()


def memory_of(array: Any) -> object:
    """What an array and all its views have in common."""
    return array.storage if isinstance(array, DeviceArray) else owner_of(array)


class WeakPlace:
    """Holds the owner weakly if it can, so that a compiled function keeps no model alive."""

    def __init__(self, place: Place) -> None:
        self._cls, self._owner, self._key = type(place), _reference(place.owner), place.key

    def __call__(self) -> Place | None:
        owner = self._owner()
        return None if owner is None else self._cls(owner, self._key)


def _reference(x: Any) -> Callable[[], Any]:
    with contextlib.suppress(TypeError):
        return weakref.ref(x)
    return lambda: x


class Guard:
    """Tells whether the function still reaches some objects, by the places that led to them."""

    def __init__(self, links: dict[Place, Any]) -> None:
        self._links = [(WeakPlace(place), _reference(x)) for place, x in links.items()]

    def holds(self) -> bool:
        return all((place := link()) and place.get() is x() for link, x in self._links)


class Captures:
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self._function, self._arguments = function, arguments
        self.found = self.search()
        """Each object, with a place that holds it."""
        own = self.search(enters_libraries=False)
        objects = {id(x): x for _, x in own if type(x) not in ATOMS}.values()
        self._before = {place: x for place, x in own if place is not None}
        self._sequences = [(x, list(x)) for x in objects if type(x) in (list, deque)]
        self._tables = [(x, dict(x)) for x in objects if isinstance(x, dict)]
        self._caches = [(x, x.cache_info().misses) for x in objects if type(x) is CACHE]
        self._objects = [(x, attributes_of(x)) for x in objects if _is_instance(x)]

    def search(self, *, enters_libraries: bool = True) -> list[tuple[Place | None, Any]]:
        leaves, kinds = self._arguments.leaves, self._arguments.kinds
        found = reachable(
            self._function, leaves, skip=frozenset(), enters_libraries=enters_libraries
        )
        return [
            (place, x)
            for place, x in found
            if not (place and place.owner is leaves and isinstance(kinds[place.key], Dynamic))
        ]

    def guard(self, objects: Iterable[Any]) -> Guard:
        holders = defaultdict(list)
        for place, x in self.found:
            if place is not None and place.owner is not self._arguments.leaves:
                holders[id(x)].append(place)
        links: dict[Place, Any] = {}
        pending = list(objects)
        while pending:
            for place in holders.pop(id(x := pending.pop()), ()):
                links[place] = x
                pending.append(place.owner)
        return Guard(links)

    def changed(self) -> dict[Place, Any]:
        """Each place that now holds another object, with what it held."""
        before = dict(self._before)
        for table, old in self._tables:
            if not _are_same(dict.values(table), old.values()):
                before |= {Item(table, key): old.get(key, UNBOUND) for key in {**old, **table}}
        for sequence, items in self._sequences:
            if not _are_same(sequence, items):
                before |= {Item(sequence, i): x for i, x in enumerate(items)}
        for x, old in self._objects:
            before |= {Attribute(x, name): UNBOUND for name in attributes_of(x).keys() - old}
        return {place: x for place, x in before.items() if place.get() is not x}

    def has_resized_a_list(self) -> bool:
        return any(len(sequence) != len(items) for sequence, items in self._sequences)

    def roll_back(self) -> None:
        """So that the function can be run once more, and seem to have run only then."""
        for sequence, items in self._sequences:
            if not _are_same(sequence, items):
                sequence.clear()
                sequence.extend(items)
        for place, x in self.changed().items():
            place.set(x)
        for cache, misses in self._caches:
            if cache.cache_info().misses != misses:
                cache.cache_clear()

    def memories(self) -> weakref.WeakValueDictionary[int, Any]:
        """Those of the arrays, by identity."""
        arrays = (x for _, x in self.found if type(x) in (np.ndarray, DeviceArray))
        return weakref.WeakValueDictionary({id(m): m for m in map(memory_of, arrays)})

    @contextlib.contextmanager
    def forbidding(self, array: Any) -> Iterator[None]:
        """Make it an error to use the contents of any captured array that overlaps `array`."""
        for place, x in self.found:
            if place is not None and type(x) is type(array) and overlap(x, array):
                tensor = Tensor(x.shape, x.dtype)
                place.set(TracedArray(_Forbidden(Value(tensor, None, None), None), tensor))
        try:
            yield
        finally:
            self.roll_back()


def _is_instance(x: object) -> bool:
    """Of a class whose attributes are the user's state, and not ours."""
    cls: Any = type(x)
    is_ours = str(cls.__module__).startswith(("tracer.", "lowering."))
    return not (is_ours or issubclass(cls, type) or is_a_librarys(cls))


def _are_same(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
