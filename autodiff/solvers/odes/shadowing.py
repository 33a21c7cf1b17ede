"""The solve that gives the derivatives. Its steps are constants, chosen so that those are accurate.

It carries one tangent, the *probe*, in a direction that moves everything that is differentiated.
All tangents obey the same linear equation, so steps that suit the probe suit the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.functions import array_of, may_carry_derivative
from autodiff.solvers.odes.jumps import has_moving_jump, may_jump
from autodiff.solvers.odes.problem import FEWEST_STEPS, Event, Problem, shortest_step
from autodiff.solvers.staging import held
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.errors import DifferentiationError
from tracer.frontend.registry import Array

_FINE, _STALLED, _JUMPED = range(3)
_MOST_FORCED_STEPS = 1000
_NUDGE = 1e-6
_CAUSES = {
    _STALLED: "this solution has no derivative, since the solver fails on its way there.",
    _JUMPED: "the function jumps at a place that depends on differentiated values, and the "
    "derivative would miss that. Split the interval there, with a terminal event or `points`, "
    "or make the switch smooth.",
}


def _direction(x: Array, phase: int) -> Array:
    """Irregular, and in proportion to each element that is not zero."""
    x = held(x)
    wave = np.sin(np.sqrt(2.0) * (array_of(ops.positions((x.size,), 0)) + phase + 1.0) ** 2)
    size = np.where(x == 0, 1, np.where(np.isfinite(x), x, 0))
    return (size * (np.copysign(0.5, wave) + wave / 2).reshape(x.shape)).astype(x.dtype)


class _State(NamedTuple):
    t: Array
    y: Array
    probe: Array
    h: Array
    steps: Array
    forced: Array
    """How many steps were taken despite their error, as they could be no shorter."""
    status: Array


class _Attempt(NamedTuple):
    proposed: Array
    taken: Array
    probe: Array
    error: Array
    status: Array


class Shadow:
    def __init__(
        self, problem: Problem, tolerance: Callable[[Array], Array], patience: int | None = None
    ) -> None:
        """`tolerance` is for a state or a probe of some magnitude. After `patience` steps, noise in
        the function can no longer make them short.
        """
        self._p, self._tolerance, self._patience = problem, tolerance, patience
        self._f, self._span = problem.f.unchecked(), held(abs(problem.end - problem.start))
        self.may_jump = may_jump(self._f.region)
        self._variables = {x: held(array_of(x)) for x in self._f.variables}
        self._tangents = [_direction(x, i + 1) for i, x in enumerate(self._variables.values())]

    def _probed(self, t: Array, y: Array, probe: Array, h: Array) -> tuple[Array, Array]:
        """The probe after a step, and the greater of its error and the state's."""
        method = self._p.method

        def stages(y: Array, *variables: Array) -> Array:
            f = self._f.using(dict(zip(self._variables, variables, strict=True)))
            return method.stages(f, t, y, h, method.weights, method.errors)

        def judged(x: Array, k: Array) -> tuple[Array, Array]:
            new = method.end_of(x, h, k)
            return new, method.error(h, k, self._tolerance(np.maximum(np.abs(x), np.abs(new))))

        k, dk = staging.jvp(stages, [y, *self._variables.values()], [probe, *self._tangents])
        (_, error), (probe, own) = judged(y, k), judged(probe, dk)
        # The probe may move what no real tangent does, such as the 0 in `sqrt(0)`.
        is_finite = np.isfinite(own)
        return np.where(is_finite, probe, 0), np.maximum(error, np.where(is_finite, own, 0))

    def _meets_a_jump(self, t: Array, y: Array, probe: Array, h: Array) -> Array:
        nudges = zip(self._variables.items(), self._tangents, strict=True)
        nudged, slope = self._f.using({k: x + _NUDGE * w for (k, x), w in nudges}), self._f(t, y)
        return has_moving_jump(
            lambda s: self._f(t + s * h, y + s * h * slope),
            lambda s: nudged(t + s * h, y + s * h * slope + _NUDGE * probe),
            np.min(self._tolerance(np.abs(y))) / self._span,
        )

    def _chosen_step(self, now: _State, distance: Array) -> _Attempt:
        t, y, shortest = held(now.t), held(now.y), shortest_step(now.t)
        direction = np.where(distance < 0, -1.0, 1.0)
        if self._patience is not None:
            shortest = np.where(now.steps > self._patience, self._span / 2000, shortest)

        def attempt(last: _Attempt) -> tuple[Array, _Attempt]:
            h = direction * np.minimum(np.maximum(last.proposed, shortest), abs(distance))
            probe, error = self._probed(t, y, now.probe, h)
            is_rejected, is_jump = ~(error < 1), np.False_
            if self.may_jump:
                test = lambda _: self._meets_a_jump(t, y, now.probe, h)  # noqa: E731
                is_jump = staging.only_if(is_rejected, test, is_jump)
            proposed = abs(h) * self._p.method.step_factor(error, ~(last.error < 1))
            status = np.where(is_jump, _JUMPED, np.where(np.isfinite(error), _FINE, _STALLED))
            goes_on = is_rejected & (abs(h) > shortest) & ~is_jump
            return goes_on, _Attempt(proposed, h, probe, error, status)

        longest = np.minimum(self._p.room(t, direction), self._span / FEWEST_STEPS)
        first = _Attempt(np.minimum(now.h, longest), 0.0, now.probe, 0.0, now.status)
        return _Attempt(*map(held, staging.iterate(attempt, first)))

    def _advanced(self, state: _State, target: Array) -> _State:
        """The last step ends on `target`. Even an empty one gives the derivative in time."""

        def step(now: _State) -> tuple[Array, _State]:
            chosen = self._chosen_step(now, held(distance := target - now.t))
            is_last = chosen.taken == distance
            h, forced = np.where(is_last, distance, chosen.taken)[()], now.forced
            if self._patience is None:
                forced += chosen.error >= 1
            status = np.maximum(np.maximum(now.status, chosen.status), forced > _MOST_FORCED_STEPS)
            was_cut_short = is_last & (chosen.proposed >= abs(chosen.taken))
            return ~is_last & (status == _FINE), _State(
                t=np.where(is_last, target, now.t + h),
                y=self._p.method.advance(self._f, now.t, now.y, h),
                probe=chosen.probe,
                h=np.where(was_cut_short, np.maximum(now.h, chosen.proposed), chosen.proposed),
                steps=now.steps + 1,
                forced=forced,
                status=status,
            )

        return staging.iterate(step, state)

    def _at_event(self, event: Event, now: _State) -> _State:
        """`now` is about where it happens. The root of its function tells how that time moves."""
        function, start = event.function.unchecked(), held(now.t)

        def state_at(t: Array) -> Array:
            return self._p.method.advance(self._f, start, now.y, t - start)

        def level(t: Array) -> Array:
            return function(t, state_at(t))

        def newton(_: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
            value, slope = map(held, staging.jvp(level, [last[0]], [1.0]))
            return last[0] - value / slope, slope

        time, slope = map(held, staging.repeat(3, newton, (start, 1.0)))
        t = staging.as_root(time, level, lambda v, _: v / slope)
        is_lost = ~(abs(time - start) <= self._span / 10)  # as when the solution only grazes it
        return now._replace(t=t, y=state_at(t), status=np.maximum(now.status, is_lost))

    def at(
        self, times: Array, count: Array, event: Event | None = None
    ) -> tuple[Array, Array, Array]:
        """The times and states for the first `count` of `times`, and a status."""

        def output(i: Array, state: tuple[_State, Array, Array, Array]) -> Any:
            now, found, states, status = state
            now = self._advanced(now, times[i])
            there = self._at_event(event, now) if event else now
            found[i], states[i] = there.t, there.y
            return now, found, states, np.maximum(status, there.status)

        p, zero = self._p, np.int64(0)
        probe = _direction(p.y, 0) * may_carry_derivative(as_value(p.y))
        first = _State(p.start, p.y, probe, self._span * 1e-3, zero, zero, np.int64(_FINE))
        blanks = np.zeros_like(times), np.zeros_like(p.y, shape=(len(times), len(p.y)))
        return staging.repeat(count, output, (first, *blanks, first.status), len(times))[1:]


def shadowed(value: Array, surrogate: Array, status: Array) -> Array:
    """`value`, with the derivatives of its shadow, unless that has failed."""
    x = staging.with_slopes_of(surrogate, value)
    for code, cause in _CAUSES.items():
        x = staging.without_slopes_if(status == code, x, DifferentiationError, cause)
    return x
