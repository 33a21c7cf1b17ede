"""The host objects that a compiled function can reach, as they were before it was traced."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from lowering.runtime.device_array import DeviceArray
from lowering.runtime.signature import Arguments, Dynamic, overlap
from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import TracedArray
from tracer.base.errors import TracingError
from tracer.base.places import UNBOUND, Attribute, Item, Place, attributes_of
from tracer.base.reach import ATOMS, CACHE, reachable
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


class Captures:
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        leaves, kinds = arguments.leaves, arguments.kinds
        self.found = [
            (place, x)
            for place, x in reachable(function, leaves, skip=frozenset())
            if not (place and place.owner is leaves and isinstance(kinds[place.key], Dynamic))
        ]
        """Each object, with a place that holds it."""
        objects = {id(x): x for _, x in self.found if type(x) not in ATOMS}.values()
        self._before = {place: x for place, x in self.found if place is not None}
        self._sequences = [(x, list(x)) for x in objects if type(x) in (list, deque)]
        self._tables = [(x, dict(x)) for x in objects if isinstance(x, dict)]
        self._caches = [(x, x.cache_info().misses) for x in objects if type(x) is CACHE]
        self._objects = [(x, attributes_of(x)) for x in objects if _is_instance(x)]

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
    is_ours = str(type(x).__module__).startswith(("tracer.", "lowering."))
    return not is_ours and not issubclass(type(x), (type, ModuleType))


def _are_same(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
