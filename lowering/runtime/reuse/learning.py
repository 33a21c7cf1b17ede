"""Trace a call under observation, and keep it if another could not be told from it."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any

from lowering.runtime.captures import Captures
from lowering.runtime.draws import DrawRecorder
from lowering.runtime.program import Program, Recording
from lowering.runtime.reuse import obstacles, store
from lowering.runtime.reuse.calls import Call
from lowering.runtime.reuse.prologue import Prologue
from lowering.runtime.reuse.replay import Replay
from tracer import ops
from tracer.base.errors import TracingError
from tracer.guards import building
from tracer.guards.guard import Guard
from tracer.guards.observer import TOO_COSTLY, Observer
from tracer.recording.log import Log, QuietLog

LEAST_ALLOWANCE = 1e-4
"""No trace takes less, in seconds."""
FIRST_EVENTS = 50_000
"""A call may never be repeated, so the first is observed for about as long as XLA compiles."""
_SLOWDOWN = 2
"""What observing does to the time of a trace."""


class Observation:
    """One traced call, with what it would take to reuse it."""

    recording: Recording

    def __init__(
        self, roots: tuple[Any, Any], site: store.Site, recorder: DrawRecorder | None = None
    ) -> None:
        """`recorder` has twins for the generators. Without it, any draw is an obstacle."""
        self._roots, self._site, self._has_twins = roots, site, recorder is not None
        self.recorder = recorder or DrawRecorder(())
        self.observer = Observer(
            roots,
            allowance=max(LEAST_ALLOWANCE, site.seconds or 0),
            most_events=FIRST_EVENTS if site.seconds is None else math.inf,
            twins=self.recorder.originals,
        )

    def trace(self, record: Callable[[], Recording], search: Callable[[], Any] = tuple) -> None:
        start = time.perf_counter()
        with self.recorder.recording(search), self.observer:
            self.recording = record()
        self._site.seconds = (time.perf_counter() - start - self.observer.own_seconds) / _SLOWDOWN

    def outcome(self, count: int) -> str | tuple[Guard, Prologue | None]:
        """An obstacle, or what to check in each call. Ask once all stand-ins have been released.

        The first `count` inputs are the arguments.
        """
        observer, recording = self.observer, self.recording
        prologue = None if observer.obstacle else Prologue.of(recording, count)
        functions = [*ops.functions_among(recording.captured.values())]
        functions += prologue.functions if prologue else ()
        if why := next(obstacles.of_the_run(observer, recording, functions), None):
            return why
        if observer.seconds > max(LEAST_ALLOWANCE, self._site.seconds or 0):
            return TOO_COSTLY
        if self.nbytes(count) > store.MOST_BYTES:
            return "the arrays that it captures are too large to keep a copy of"
        has_messages = bool(recording.output.shown or recording.output.pending)
        guard = building.guard_of(
            observer, has_messages=has_messages, calls_the_host=bool(functions)
        )
        if change := guard.change(self._roots) or building.replaced(observer, self._roots):
            return f"it changes `{change}`"
        draws = obstacles.of_the_draws(observer, recording, self.recorder, self._has_twins)
        return next(draws, None) or (guard, prologue)

    def nbytes(self, count: int) -> int:
        captured = itertools.islice(self.recording.captured.values(), count, None)
        return self.observer.held_bytes + sum(int(x.nbytes) for x in captured)

    def conclude(self, key: Hashable, call: Call, program: Program) -> None:
        site, outcome = self._site, self.outcome(count := len(call.inputs))
        site.obstacle = outcome if isinstance(outcome, str) else None
        site.has_draws = outcome is obstacles.DRAWS or (self._has_twins and not site.obstacle)
        if not isinstance(outcome, str):
            replay = Replay(call, self.recording, program, *outcome, self.recorder)
            store.keep(key, replay, self.nbytes(count), building.mortals(self.observer.footprint))


def observed(f: Any, call: Call, body: Callable[..., Any], site: store.Site) -> Observation:
    if site.has_draws:
        site.has_draws = False
        with contextlib.suppress(_NeedsRealDraws):
            return _with_recorded_draws(f, call, body, site)
    observation = Observation(call.roots(f), site)
    observation.trace(lambda: call.record(body))
    return observation


class _NeedsRealDraws(Exception):
    pass


def _with_recorded_draws(
    f: Any, call: Call, body: Callable[..., Any], site: store.Site
) -> Observation:
    """Its last run had no other effect, so it can be run again if our stand-ins make it fail."""
    with DrawRecorder.SWAPPING:
        captures = Captures(f, call)
        observation = Observation(call.roots(f), site, DrawRecorder(captures.found))
        log: Log = QuietLog()
        try:
            observation.trace(lambda: call.record(body, log), captures.search)
        except (TracingError, TypeError):
            observation.recorder.rewind()
            captures.roll_back()
            raise _NeedsRealDraws from None
    return observation
