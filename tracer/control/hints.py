"""What a loop carried when it was last traced, so that one round suffices the next time.

Without this, each round of an outer loop would cost all the rounds of an inner one, and tracing
would be exponential in the depth. The objects are new each time, so a hint names them by a path.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from tracer.arrays.buffer import Buffer
from tracer.arrays.stacking import is_numeric
from tracer.base.places import Attribute, Item, Place, attributes_of
from tracer.control.merging import Pattern, is_plain_class
from tracer.control.state import Variables, buffer_of, cells_of
from tracer.recording.trace import current_scope

_MOST_PLACES, _WIDEST = 400, 64


def _places_in(x: Any) -> Iterator[Place]:
    if type(x) in (dict, list, tuple) and len(x) <= _WIDEST:
        yield from (Item(x, key) for key in (x if type(x) is dict else range(len(x))))
    elif not is_numeric(x) and is_plain_class(type(x)):
        yield from (Attribute(x, name) for name in attributes_of(x))


def _by_path(body: Callable[..., Any], variables: Variables) -> dict[Hashable, Place | Buffer]:
    found: dict[Hashable, Place | Buffer] = {}
    pending: deque[tuple[Hashable, Place]]
    pending = deque((cell.key, cell) for cell in (*cells_of(body), *variables.cells))
    while pending and len(found) < _MOST_PLACES:
        path, place = pending.popleft()
        found[path] = place
        if buffer := buffer_of(x := place.get()):
            found[path, Buffer] = buffer
        pending += (((path, inner.key), inner) for inner in _places_in(x))
    tables = (construct.tables.items() for construct in current_scope().trace.constructs)
    for key, table in itertools.chain(*tables):
        found[key, Place] = table.length
        found.update(((key, Buffer, name), column) for name, column in table.columns.items())
    return found


class Hint(NamedTuple):
    places: list[tuple[Hashable, Pattern, int | None]]
    """Each with its step, if it is an induction variable."""
    buffers: list[Hashable]
    """A path, or a buffer that is older than the outermost construct."""


class Hints:
    def __init__(self, body: Callable[..., Any], variables: Variables) -> None:
        trace, site = current_scope().trace, body.__code__
        self._body, self._variables, self._outermost = body, variables, trace.constructs[0]
        self._key = (
            trace.trials[-1].position_of(site, trace.constructs[-1]) if trace.trials else site
        )

    def recall(self) -> tuple[list[tuple[Place, Pattern, int | None]], list[Buffer]]:
        hint: Hint | None = self._outermost.hints.get(self._key)
        if hint is None:
            return [], []
        found: dict[Any, Any] = _by_path(self._body, self._variables)
        places = [
            (found[path], pattern, step) for path, pattern, step in hint.places if path in found
        ]
        buffers = (x if isinstance(x, Buffer) else found.get(x) for x in hint.buffers)
        return places, list(dict.fromkeys(filter(None, buffers)))

    def remember(
        self, patterns: dict[Place, Pattern], steps: dict[Place, int], buffers: Sequence[Buffer]
    ) -> None:
        paths = {x: path for path, x in _by_path(self._body, self._variables).items()}
        self._outermost.hints[self._key] = Hint(
            [(paths[x], pattern, steps.get(x)) for x, pattern in patterns.items() if x in paths],
            [b if b.serial <= self._outermost.serial else paths.get(b) for b in buffers],
        )
