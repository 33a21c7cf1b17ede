"""The solve that gives the derivatives. It follows a plan, so its steps are constants."""

from __future__ import annotations

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.functions import Callback
from autodiff.solvers.odes.jumps import may_jump
from autodiff.solvers.odes.planning import JUMPED, STALLED, TOO_LONG, Plan
from autodiff.solvers.odes.problem import Event, Problem
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held

_CAUSES = {
    STALLED: "this solution has no derivative, since the solver fails on its way there.",
    JUMPED: "the function jumps at a place that depends on differentiated values, and the "
    "derivative would miss that. Split the interval there, with a terminal event or `points`, "
    "or make the switch smooth.",
    TOO_LONG: "the derivative takes more steps than there is room to record. If the problem is "
    "stiff, use `Radau`; otherwise raise `tape_budget_bytes`.",
}
_GRAZES = (
    "this occurrence of the event has no derivative, since its function only touches zero there, "
    "or jumps. Use a smooth function that changes sign, as `y[0] - level` does."
)


def _at_event(p: Problem, event: Event, start: Array, y: Array) -> tuple[Array, Array, Array]:
    """It happens at about `start`. The root of its function tells how that time moves."""
    function = event.function.unchecked()

    def state_at(t: Array) -> Array:
        return p.method.advance(p.f, start, y, t - start)

    def level(t: Array) -> Array:
        return function(t, state_at(t))

    def newton(_: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        value, slope = map(held, staging.jvp(level, [last[0]], [1.0]))
        return last[0] - value / slope, slope

    time, slope = map(held, staging.repeat(3, newton, (start, 1.0)))
    is_lost = ~(abs(time - start) <= abs(p.end - p.start) / 10)
    time, slope = np.where(is_lost, start, time)[()], np.where(is_lost, 1, slope)
    t = staging.as_root(time, level, lambda v, _: v / slope)
    return t, state_at(t), is_lost


def followed(
    p: Problem, plan: Plan, times: Array, count: Array, event: Event | None = None
) -> tuple[Array, ...]:
    """The times and states for the first `count` of `times`."""

    def output(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, y, first, found, states, is_lost = state

        def step(k: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            # The last ends on the target. Even if it is empty, it gives the derivative in time.
            # The others end at fixed times, or they would slide over a jump when the start moves.
            h = plan.lengths[first + k] - (now[0] - held(now[0]))
            h = np.where(first + k + 1 == end, target - now[0], h)[()]
            return now[0] + h, p.method.advance(p.f, *now, h)

        target, end = times[i], plan.ends[i]
        _, y = staging.repeat(end - first, step, (t, y))
        row = _at_event(p, event, target, y) if event else (target, y, False)
        found[i], states[i], is_lost[i] = row
        return target, y, end, found, states, is_lost

    p = p._replace(f=p.f.unchecked())
    blanks = np.zeros_like(times), np.zeros_like(p.y, shape=(len(times), len(p.y)))
    first = p.start, p.y, np.int64(0), *blanks, np.zeros_like(times, bool)
    found, states, is_lost = staging.repeat(count, output, first, len(times))[3:]
    if event:  # only those occurrences have no derivative, such as one at a start from rest
        found = staging.without_slopes_if(is_lost, found, _GRAZES)
        states = staging.without_slopes_if(is_lost[:, None], states, _GRAZES)
    return found, states


def shadowed(value: Array, surrogate: Array, status: Array, f: Callback) -> Array:
    """`value`, with the derivatives of its shadow, unless that has failed."""
    x = staging.with_slopes_of(surrogate, value)
    for code, cause in _CAUSES.items():
        switches = f.variables if code == JUMPED and may_jump(f.region) else ()
        x = staging.without_slopes_if(status == code, x, cause, switches)
    return x
