"""A compiled function that stores traced values into captured objects, as `self.u = step(self.u)`.

The places that it changes become hidden arguments and results, so that each call reads and sets
them as Python would.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from lowering.runtime.captures import WeakPlace
from lowering.runtime.signature import Arguments
from tracer.base.places import Place
from tracer.frontend.interception import run_traced

Function = Callable[..., Any]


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


def _resolved(links: Iterable[WeakPlace]) -> list[Place]:
    return [place for link in links if (place := link())]


class WithState:
    def __init__(
        self, function: Function, places: Iterable[Place], compile: Callable[[Function], Function]
    ) -> None:
        self._links = links = list(map(WeakPlace, places))

        def stateless(*arguments: Any, **kwargs: Any) -> Any:
            *args, state, positions = arguments
            places = _resolved(links)
            originals = [place.get() for place in places]
            try:
                for place, i in zip(places, positions, strict=True):
                    place.set(state[i])
                result = run_traced(function, *args, **kwargs)
                return result, *_distinct([place.get() for place in places], state)
            finally:
                for place, x in zip(places, originals, strict=True):
                    place.set(x)

        self._compiled = compile(functools.wraps(function, updated=())(stateless))

    def call(self, arguments: Arguments) -> Any:
        (args, kwargs), places = arguments.tree, _resolved(self._links)
        state, positions = _distinct([place.get() for place in places], [])
        result, new, positions = self._compiled(*args, state, positions, **kwargs)
        for place, i in zip(places, positions, strict=True):
            place.set([*state, *new][i])
        return result
