"""A compiled function that stores traced values into captured objects, as `self.u = step(self.u)`.

The places that it changes become hidden arguments and results, so that each call reads and sets
them as Python would.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.signature import Arguments
from tracer.base.places import Place
from tracer.frontend.interception import run_traced

Function = Callable[..., Any]


class _Integer(NamedTuple):
    """A Python `int` that is a run-time value, as a counter must be."""

    value: Any


def _reference(owner: Any) -> Callable[[], Any]:
    """A weak one if it can be, so that the compiled function keeps no model alive."""
    with contextlib.suppress(TypeError):
        return weakref.ref(owner)
    return lambda: owner


def _distinct(values: list[Any], known: list[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """Those not among `known`, and where each value is in `known` followed by those."""
    pool = list(known)
    positions = {id(x): i for i, x in enumerate(pool) if type(x) not in (int, float)}
    found = []
    for x in values:
        found.append(positions.get(id(x), len(pool)))
        if found[-1] == len(pool):
            pool.append(x)
            positions |= {} if type(x) in (int, float) else {id(x): found[-1]}
    return pool[len(known) :], tuple(found)


class WithState:
    def __init__(
        self, function: Function, places: Iterable[Place], compile: Callable[[Function], Function]
    ) -> None:
        self._places = [(type(place), _reference(place.owner), place.key) for place in places]
        current_places = self._current_places

        def stateless(*arguments: Any, **kwargs: Any) -> Any:
            *args, given, positions = arguments
            state = [x.value.item() if type(x) is _Integer else x for x in given]
            places = current_places()
            originals = [place.get() for place in places]
            try:
                for place, i in zip(places, positions, strict=True):
                    place.set(state[i])
                result = run_traced(function, *args, **kwargs)
                return result, *_distinct([place.get() for place in places], state)
            finally:
                for place, x in zip(places, originals, strict=True):
                    place.set(x)

        self._compiled = compile(stateless)

    def _current_places(self) -> list[Place]:
        return [cls(owner(), key) for cls, owner, key in self._places]

    def call(self, arguments: Arguments) -> Any:
        args, kwargs = arguments.tree
        places = self._current_places()
        state, positions = _distinct([place.get() for place in places], [])
        given = [_Integer(np.int64(x)) if type(x) is int else x for x in state]
        result, new, positions = self._compiled(*args, given, positions, **kwargs)
        for place, i in zip(places, positions, strict=True):
            place.set([*state, *new][i])
        return result
