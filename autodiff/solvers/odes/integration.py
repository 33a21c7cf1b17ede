"""The value of a solve, as one loop. For an explicit method it takes the steps that SciPy takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.odes.problem import Event, Problem, shortest_step
from tracer.frontend.registry import Array

FAILED, FINISHED, STOPPED_BY_EVENT, _RUNNING, EDITED = range(-1, 4)
_BISECTIONS = 60


class Record(NamedTuple):
    """Times and states. The last row is spare: it takes whatever is not to be kept."""

    count: Array
    times: Array
    states: Array

    @staticmethod
    def empty(capacity: int, y: Array) -> Record:
        times = np.zeros_like(y, float, shape=capacity + 1)
        return Record(np.int64(0), times, np.zeros_like(y, shape=(capacity + 1, len(y))))

    @property
    def capacity(self) -> int:
        return len(self.times) - 1

    def appended(self, t: Array, y: Array, is_kept: Array = True) -> Record:
        row = np.where(is_kept, np.minimum(self.count, self.capacity), self.capacity)[()]
        self.times[row], self.states[row] = t, y
        return self._replace(count=self.count + is_kept)


class Progress(NamedTuple):
    t: Array
    y: Array
    h: Array
    status: Array
    attempts: Array
    outputs: Record
    reached: Array
    """How many of the outputs lie within what was integrated. The rest are extrapolated."""
    levels: Sequence[Array]
    """The value of each event's function."""
    occurrences: Sequence[Record]


def _rms(x: Array) -> Array:
    return np.sqrt(np.mean(np.abs(x) ** 2))


def _first_step(p: Problem, direction: Array) -> Array:
    """By Hairer, Nørsett and Wanner's estimate, from one trial step of Euler's method."""
    scale, slope, span = p.atol + np.abs(p.y) * p.rtol, p.f(p.start, p.y), abs(p.end - p.start)
    size, speed = _rms(p.y / scale), _rms(slope / scale)
    trial = np.minimum(np.where(np.minimum(size, speed) < 1e-5, 1e-6, 0.01 * size / speed), span)
    later = p.f(p.start + trial * direction, p.y + trial * direction * slope)
    change = np.fmax(speed, _rms((later - slope) / scale) / trial)
    accurate = (0.01 / change) ** (1 / (p.method.order + 1))
    h = np.where(change <= 1e-15, np.maximum(1e-6, trial * 1e-3), accurate)
    return np.minimum(np.minimum(100 * trial, h), span)


class _Attempt(NamedTuple):
    h: Array
    """For the next one."""
    count: Array
    is_accepted: Array
    t: Array
    stages: Array


def _accepted_step(p: Problem, now: Progress, direction: Array) -> _Attempt:
    method, shortest = p.method, shortest_step(now.t)

    def attempt(last: _Attempt) -> tuple[Array, _Attempt]:
        t = now.t + last.h * direction
        t = np.where((t - p.end) * direction > 0, p.end, t)[()]
        k = method.stages(p.f, now.t, now.y, h := t - now.t, method.errors, method.interpolant)
        size = np.maximum(np.abs(now.y), np.abs(method.end_of(now.y, h, k)))
        error = method.error(h, k, p.atol + size * p.rtol)
        length = abs(h) * method.step_factor(error, last.count > 0)
        return ~(error < 1) & (length >= shortest), _Attempt(
            length, last.count + 1, error < 1, t, k
        )

    h = np.minimum(np.maximum(now.h, shortest), p.room(now.t, direction))
    blank = np.zeros_like(now.y, shape=(len(method.nodes), len(now.y)))
    return staging.iterate(attempt, _Attempt(h, np.int64(0), np.False_, now.t, blank))


def _crossing(
    event: Event, state_at: Callable[[Array], Array], ends: Array, before: Array
) -> Array:
    def level(t: Array) -> Array:
        return event.function(t, state_at(t))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        is_early = np.sign(level(middle)) == np.sign(before)
        return np.where(is_early, middle, bracket[0]), np.where(is_early, bracket[1], middle)

    return np.where(before == 0, ends[0], staging.repeat(_BISECTIONS, halve, ends)[1])


def _with_events(
    p: Problem, old: Progress, new: Progress, state_at: Callable[[Array], Array], direction: Array
) -> Progress:
    """Note those that happen between `old` and `new`, and go back to the first that is terminal."""
    levels, found, t, status = [], [], new.t, new.status
    for event, before, record in zip(p.events, old.levels, old.occurrences, strict=True):
        levels.append(after := event.function(new.t, new.y))
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        happens = (rises & (event.direction >= 0)) | (falls & (event.direction <= 0))
        happens &= new.status != FAILED
        locate = functools.partial(_crossing, event, state_at, (old.t, new.t))
        time = staging.only_if(happens, locate, before)
        found.append((time, happens))
        if event.limit:
            ends = happens & (record.count + 1 >= event.limit) & ((time - t) * direction <= 0)
            t, status = np.where(ends, time, t)[()], np.where(ends, STOPPED_BY_EVENT, status)
    occurrences = [
        record.appended(time, state_at(time), happens & ((time - t) * direction <= 0))
        for record, (time, happens) in zip(old.occurrences, found, strict=True)
    ]
    y = np.where(status == STOPPED_BY_EVENT, state_at(t), new.y)
    return new._replace(t=t, y=y, status=status, levels=levels, occurrences=occurrences)


def _with_outputs(
    now: Progress, times: Array, state_at: Callable[[Array], Array], direction: Array
) -> Progress:
    def time_of(record: Record) -> Array:
        return times[np.minimum(record.count, len(times) - 1)]

    def is_reached(record: Record) -> Array:
        return (time_of(record) - now.t) * direction <= 0

    def is_due(state: tuple[Record, Array]) -> Array:
        is_left = (state[0].count < len(times)) & (now.status != FAILED)
        return is_left & (is_reached(state[0]) | (now.status != _RUNNING))

    def output(state: tuple[Record, Array]) -> tuple[Record, Array]:
        record, t = state[0], time_of(state[0])
        return record.appended(t, state_at(t)), state[1] + is_reached(record)

    outputs, reached = staging.repeat_while(is_due, output, (now.outputs, now.reached))
    return now._replace(outputs=outputs, reached=reached)


def integrated(p: Problem, times: Array, capacity: int) -> Progress:
    """The outputs are at `times`, which are in order, or else at each step."""
    direction = np.where(p.end < p.start, -1.0, 1.0)[()]

    def step(old: Progress) -> tuple[Array, Progress]:
        h, attempts, is_accepted, t, k = _accepted_step(p, old, direction)
        # A check of a traced argument raises only after the loop, which must therefore end.
        is_accepted &= (p.max_step >= shortest_step(old.t)) & ~np.isnan(p.end)
        if p.most_attempts:
            is_accepted &= old.attempts < p.most_attempts
        state_at = p.method.between(old.t, old.y, t - old.t, k)
        new = old._replace(
            t=np.where(is_accepted, t, old.t),
            y=np.where(is_accepted, p.method.end_of(old.y, t - old.t, k), old.y),
            h=h,
            status=np.where(is_accepted, np.where(t == p.end, FINISHED, _RUNNING), FAILED),
            attempts=old.attempts + attempts,
        )
        new = _with_events(p, old, new, state_at, direction) if p.events else new
        if p.edited:
            change = np.abs(p.edited(new.t, new.y) - new.y)
            is_edited = np.any(change > 10 * (p.atol + p.rtol * np.abs(new.y)))
            new = new._replace(status=np.where(is_edited, EDITED, new.status))
        if times is None:
            outputs = new.outputs.appended(new.t, new.y, is_accepted)
            new = new._replace(outputs=outputs, reached=outputs.count)
        elif len(times):
            new = _with_outputs(new, times, state_at, direction)
        return new.status == _RUNNING, new

    outputs = Record.empty(capacity, p.y)
    first = Progress(
        t=p.start,
        y=p.y,
        h=_first_step(p, direction) if p.first_step is None else p.first_step,
        status=np.int64(_RUNNING),
        attempts=np.int64(0),
        outputs=outputs.appended(p.start, p.y) if times is None else outputs,
        reached=np.int64(0),
        levels=[event.function(p.start, p.y) for event in p.events],
        occurrences=[Record.empty(event.capacity, p.y) for event in p.events],
    )
    return staging.iterate(step, first)
