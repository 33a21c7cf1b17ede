"""Which array a variable holds after a loop. In Python it is an object with other names too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import Traced, TracedArray
from tracer.control.state import buffer_of, possible_buffers
from tracer.recording.journal import Trial
from tracer.recording.trace import active_trial


class Histories:
    """Of the leaves of a loop's state: as a trip gets them, at first, and as a trip leaves them."""

    def __init__(
        self, given: Sequence[Traced], initial: Sequence[Any], final: Sequence[Any], trial: Trial
    ) -> None:
        self._positions = {x.buffer: i for i, x in enumerate(given)}
        self._initial, self._final, self._trial = initial, final, trial
        self._earlier: dict[tuple[Buffer, int], Traced] = {}

    def candidates(self, i: int, does_run: bool) -> list[Any]:
        """A leaf may end as whatever any trip passes to it, as `b` does in `a, b = new, a`."""
        found, pending, seen = [] if does_run else [self._initial[i]], [i], {i}
        while pending:
            found.append(x := self._final[pending.pop()])
            for k in (self._positions[b] for b in possible_buffers(x) if b in self._positions):
                found.append(self._initial[k])
                pending += {k} - seen
                seen.add(k)
        return found

    def of(self, i: int) -> list[Any] | None:
        """What the leaf is after 0 trips, after 1, and so on. None unless that is certain."""
        history = [self._initial[i]]
        for age in range(0 if active_trial() else len(self._final)):
            buffer = buffer_of(x := self._final[i])
            if buffer is None or x.steps or buffer in self._trial.listed.buffers:
                return None
            if buffer.has_possible_aliases and (age or not self._trial.predates(buffer)):
                return None
            if buffer not in self._positions:
                is_remade = age and not self._trial.predates(buffer)
                return [*history, self._as_made_earlier(x, age) if is_remade else x]
            i = self._positions[buffer]
            history.append(self._initial[i])
        return None

    def _as_made_earlier(self, x: Traced, age: int) -> Traced:
        """Each trip makes another array, unless a construct in it has chosen a captured one."""
        twin = TracedArray(Buffer(x.buffer.contents, x.buffer.order), x.type)
        twin.buffer.inherit_host_aliases(x.buffer)
        return self._earlier.setdefault((x.buffer, age), twin)
