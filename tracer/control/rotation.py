"""Whole arrays that trade places in each trip of a loop, as in `u, v, w = v, w, u`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import Traced
from tracer.control.state import buffer_of, note_aliases
from tracer.ir import Value


def _cycle(takes: dict[int, int], start: int) -> list[int]:
    """The leaves whose arrays `start` holds after 0, 1, ... trips; empty if that is no cycle."""
    cycle = [start]
    while (at := takes.get(cycle[-1])) is not None and at not in cycle:
        cycle.append(at)
    return cycle if at == start else []


class Rotation:
    def __init__(self, takes: dict[int, int] | None = None, initial: Sequence[Any] = ()) -> None:
        self.takes = takes or {}
        """For each leaf of the state that takes part, the one whose array it gets."""
        self._initial = initial
        self.buffers: list[Buffer] = [initial[i].buffer for i in self.takes]

    @classmethod
    def of(cls, initial: Sequence[Any], given: Sequence[Traced], final: Sequence[Any]) -> Rotation:
        """From the leaves before the loop, at the start of a trip and at its end."""
        arrays = {id(x): i for i, x in enumerate(given) if x.python_kind is PythonKind.ARRAY}
        takes = {i: arrays[id(y)] for i, y in enumerate(final) if id(y) in arrays}
        buffers = list(map(buffer_of, initial))

        def is_whole(i: int) -> bool:
            x = initial[i]
            return isinstance(x, Traced) and not x.steps and buffers.count(x.buffer) == 1

        cycles = {i: _cycle(takes, i) for i in takes}
        rotating = (i for i, cycle in cycles.items() if cycle[1:] and all(map(is_whole, cycle)))
        return cls({i: takes[i] for i in rotating}, initial)

    def fill_with_markers(self) -> dict[Buffer, Value]:
        """Fill each buffer with a marker, so that a read of it by another name can be detected."""
        markers = {b: ops.barrier(ops.full(b.type.shape, 0, b.type.dtype)) for b in self.buffers}
        for buffer, marker in markers.items():
            buffer.write(marker)
        return markers

    def write_back(
        self, leaves: Sequence[Traced], trips: Value, known_trips: int | None
    ) -> dict[int, Traced]:
        """Write each final value into the buffer that holds it after `trips` rotations.

        Returns the original array that each leaf then is, if that is known.
        """
        cycles = {i: _cycle(self.takes, i) for i in self.takes}
        for i, cycle in cycles.items():
            contents = leaves[i].read()
            for turns in range(1, len(cycle)):
                is_there = ops.equal(ops.remainder(trips, len(cycle)), turns)
                moved = leaves[cycle[-turns]].read()
                contents = ops.select(ops.broadcast_to(is_there, moved.shape), moved, contents)
            self._initial[i].write(contents)
        if known_trips is not None:
            return {i: self._initial[c[known_trips % len(c)]] for i, c in cycles.items()}
        for i, cycle in cycles.items():
            note_aliases([leaves[i]], [[self._initial[k] for k in cycle]])
        return {}
