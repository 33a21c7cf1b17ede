"""Choose steps with which the derivatives of a solve are accurate too.

The solve carries one tangent, the *probe*, in a direction that moves all that is differentiated.
All tangents obey the same linear equation, so steps that suit the probe suit the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.functions import array_of, may_carry_derivative
from autodiff.solvers.odes.jumps import Jump, is_uneven, jump_in, may_jump
from autodiff.solvers.odes.problem import Problem, longest_step, shortest_step
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.settings import config
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.operands import held
from tracer.recording.trace import current_scope

FINE, STALLED, JUMPED, TOO_LONG = range(4)
_MOST_FORCED_STEPS = 1000
_MISJUDGED_AT_A_JUMP = 100
"""By up to this factor, a method underestimates the error of a step across one."""
_NUDGE, _ROUNDING = 1e-6, 1e-14


class Plan(NamedTuple):
    lengths: Array
    ends: Array
    """For each time, how many steps have been taken by then."""
    status: Array


def _most_steps() -> int:
    """Under `vmap` each item has room for that many."""
    is_batched = any(scope.is_batched for scope in current_scope().outwards())
    return max(config().tape_budget_bytes >> (15 if is_batched else 10), 2**12)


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
    lengths: Array
    forced: Array
    """How many steps were taken despite their error, as they could be no shorter."""
    status: Array


class _Attempt(NamedTuple):
    proposed: Array
    taken: Array
    y: Array
    probe: Array
    error: Array
    status: Array


class Planner:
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

    def _probed(self, t: Array, y: Array, probe: Array, h: Array) -> tuple[Array, ...]:
        """The state and the probe after a step, and the greater of their errors."""
        method = self._p.method

        def stages(y: Array, *variables: Array) -> Array:
            f = self._f.using(dict(zip(self._variables, variables, strict=True)))
            return method.stages(f, t, y, h, method.weights, method.errors)

        def judged(x: Array, k: Array) -> tuple[Array, Array]:
            new = method.end_of(x, h, k)
            tolerance = self._tolerance(np.maximum(np.abs(x), np.abs(new)))
            return new, method.error(h, k, tolerance + _ROUNDING * np.abs(y))

        k, dk = staging.jvp(stages, [y, *self._variables.values()], [probe, *self._tangents])
        (end, error), (probe, own) = judged(y, k), judged(probe, dk)
        # The probe may move what no real tangent does, such as the 0 in `sqrt(0)`.
        is_finite = np.isfinite(own)
        return end, np.where(is_finite, probe, 0), np.maximum(error, np.where(is_finite, own, 0))

    def _jump(self, now: _State, h: Array, end: Array, is_rejected: Array) -> Jump:
        """Search a step. The `end` of a rejected one cannot be trusted."""
        nudges = zip(self._variables.items(), self._tangents, strict=True)
        nudged = self._f.using({k: x + _NUDGE * w for (k, x), w in nudges})
        rise = np.where(is_rejected, h * self._f(now.t, now.y), end - now.y)
        least = np.min(tolerance := self._tolerance(np.abs(now.y)))
        weights = least / tolerance  # or an unknown in large units would hide the others' jumps

        def along(f: Function, y: Array) -> Function:
            return lambda s: weights * f(now.t + s * h, y + s * rise)

        lines = along(self._f, now.y), along(nudged, now.y + _NUDGE * now.probe)
        return staging.only_if(
            is_rejected | is_uneven(lines[0], negligible := least / self._span),
            lambda _: jump_in(*lines, negligible),
            Jump(np.False_, np.False_),
        )

    def _chosen_step(self, now: _State, distance: Array) -> _Attempt:
        t, y, shortest = now.t, now.y, shortest_step(now.t)
        direction = np.where(distance < 0, -1.0, 1.0)
        if self._patience is not None:
            shortest = np.where(now.steps > self._patience, self._span / 2000, shortest)

        def attempt(last: _Attempt) -> tuple[Array, _Attempt]:
            h = direction * np.minimum(np.maximum(last.proposed, shortest), abs(distance))
            new, probe, error = self._probed(t, y, now.probe, h)
            is_jump = np.False_
            if self.may_jump:
                crosses_one, is_jump = self._jump(now, h, new, ~(error < 1))
                error = np.where(crosses_one, error * _MISJUDGED_AT_A_JUMP, error)
            is_rejected = ~(error < 1)
            proposed = abs(h) * self._p.method.step_factor(error, ~(last.error < 1))
            status = np.where(is_jump, JUMPED, np.where(np.isfinite(error), FINE, STALLED))
            goes_on = is_rejected & (abs(h) > shortest) & ~is_jump
            return goes_on, _Attempt(proposed, h, new, probe, error, status)

        longest = np.minimum(self._p.room(t, direction), longest_step(self._p.start, self._p.end))
        first = _Attempt(np.minimum(now.h, longest), 0.0, y, now.probe, 0.0, now.status)
        return staging.iterate(attempt, first)

    def _planned_up_to(self, target: Array, state: _State) -> _State:
        def step(now: _State) -> tuple[Array, _State]:
            chosen = self._chosen_step(now, distance := target - now.t)
            is_last, capacity = chosen.taken == distance, len(now.lengths) - 1
            forced = now.forced + ((chosen.error >= 1) & (self._patience is None))
            status = np.maximum(np.maximum(now.status, chosen.status), forced > _MOST_FORCED_STEPS)
            status = np.where(now.steps == capacity, TOO_LONG, status)
            was_cut_short = is_last & (chosen.proposed >= abs(chosen.taken))
            now.lengths[now.steps] = chosen.taken
            return ~is_last & (status == FINE), _State(
                t=np.where(is_last, target, now.t + chosen.taken),
                y=chosen.y,
                probe=chosen.probe,
                h=np.where(was_cut_short, np.maximum(now.h, chosen.proposed), chosen.proposed),
                steps=np.minimum(now.steps + 1, capacity),
                lengths=now.lengths,
                forced=forced,
                status=status,
            )

        return staging.iterate(step, state)

    def plan(self, times: Array, count: Array) -> Plan:
        """The steps that lead to the first `count` of `times`, in turn."""

        def extended(i: Array, state: tuple[_State, Array]) -> tuple[_State, Array]:
            now, ends = self._planned_up_to(targets[i], state[0]), state[1]
            ends[i] = now.steps
            return now, ends

        p, zero, targets = self._p, np.int64(0), held(times)
        probe = _direction(p.y, 0) * may_carry_derivative(as_value(p.y))
        lengths = array_of(ops.empty(shape=(_most_steps() + len(times),), dtype=times.dtype))
        first = _State(
            held(p.start), held(p.y), probe, self._span / 1000, zero, lengths, zero, zero
        )
        last, ends = staging.repeat(count, extended, (first, np.zeros_like(times, int)), len(times))
        return Plan(held(last.lengths), ends, last.status)
