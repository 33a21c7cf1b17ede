"""A solve's values, joined to the derivatives of its shadow."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.implicit import is_differentiating
from autodiff.solvers.odes.integration import FAILED, FINISHED, Record, integrated
from autodiff.solvers.odes.methods import RK23, RK45
from autodiff.solvers.odes.planning import Planner
from autodiff.solvers.odes.problem import Problem
from autodiff.solvers.odes.shadowing import followed, shadowed
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held

_LOOSEST, _TIGHTEST = 1e-6, 1e-12
"""The relative tolerance of a shadow."""
_MOST_FOR_A_STIFF_METHOD = 32
"""With so few unknowns, to try an explicit method first would not repay its compilation."""


class Solution(NamedTuple):
    outputs: Record
    """None of the records has a spare row."""
    occurrences: Sequence[Record]
    status: Array
    evaluations: Array
    end: Array


def _planner_for(p: Problem) -> Planner:
    rtol = np.clip(p.rtol, _TIGHTEST, _LOOSEST)

    def tolerance(size: Array) -> Array:
        largest = np.max(size)
        # One unknown in huge units must not loosen the control of the others beyond `atol`.
        noise = np.minimum(largest * 1e-14, np.maximum(p.atol, 1e-14))
        floor = np.maximum(np.clip(largest * 1e-7, p.atol * 1e-6, p.atol), noise)
        return rtol * size + floor + 1e-300

    return Planner(p, tolerance)


def _trimmed(record: Record) -> Record:
    return Record(record.count, held(record.times[:-1]), held(record.states[:-1]))


def solved(p: Problem, times: Array, capacity: int, *, extrapolates: bool = False) -> Solution:
    """The outputs are at `times`, or else at each step. Those that are not reached are NaN."""
    solve = functools.partial(
        _by_one_method, times=times, capacity=capacity, extrapolates=extrapolates
    )
    if not (p.may_be_explicit and len(p.y) > _MOST_FOR_A_STIFF_METHOD):
        return solve(p)
    # A stiff step takes a Jacobian. Give up once the explicit steps have cost as much.
    first = solve(p._replace(method=RK45, most_attempts=50 * len(p.y)))
    return staging.only_if(first.status == FAILED, lambda _: solve(p), first)


def _by_one_method(p: Problem, times: Array, capacity: int, extrapolates: bool) -> Solution:
    with staging.unchecked():
        final = integrated(p, times, capacity)
        outputs, occurrences = _trimmed(final.outputs), list(map(_trimmed, final.occurrences))
        rows = np.arange(capacity)
        if times is not None:
            is_set = (rows < outputs.count)[:, None]
            count = outputs.count if extrapolates else final.reached
            outputs = Record(count, times, np.where(is_set, outputs.states, np.nan))
        evaluations = final.attempts * p.method.evaluations + 1 + (p.first_step is None)
        solution = Solution(outputs, occurrences, final.status, evaluations, held(final.t))
        return _with_derivatives(p, solution, times is None) if is_differentiating() else solution


def _with_derivatives(p: Problem, solution: Solution, is_each_step: bool) -> Solution:
    shadow = p._replace(end=solution.end, method=RK45 if p.method is RK23 else p.method)
    planner, has_failed = _planner_for(shadow), solution.status == FAILED

    def joined(record: Record, times: Array, event: Any = None) -> Record:
        if not len(times):
            return record
        is_given_up = has_failed & (p.most_attempts is not None)
        count = np.where(is_given_up, 0, np.minimum(record.count, len(times)))[()]
        plan = planner.plan(times, count)
        surrogates = followed(shadow, plan, times, count, event)
        status = np.maximum(plan.status, has_failed)
        found, states = (
            shadowed(x, own, status, p.f) for x, own in zip(record[1:], surrogates, strict=True)
        )
        return Record(record.count, found if event else times, states)

    pairs = zip(solution.occurrences, p.events, strict=True)
    occurrences = [joined(record, record.times, event) for record, event in pairs]
    pairs = zip(occurrences, p.events, strict=True)
    endings = [(record.count == event.limit, record) for record, event in pairs if event.limit]
    end: Array = np.where(solution.status == FINISHED, p.end, solution.end)
    for has_ended, record in endings:
        end = np.where(has_ended, record.times[-1], end)
    solution = solution._replace(occurrences=occurrences, end=end[()])
    count, times, _ = solution.outputs
    if not is_each_step:
        return solution._replace(outputs=joined(solution.outputs, times))
    # The times between the ends are constants.
    is_first, is_last = np.arange(len(times)) == 0, np.arange(len(times)) == count - 1
    times = np.where(is_first, p.start, np.where(is_last, end, times))
    states = joined(solution.outputs, times).states
    for has_ended, record in endings:
        states = np.where((is_last & has_ended)[:, None], record.states[-1], states)
    return solution._replace(outputs=Record(count, times, states))
