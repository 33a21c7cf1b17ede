"""`solve_ivp` and `odeint`, with SciPy's arguments and results."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from autodiff.solvers.calls import Call, Result, solves
from autodiff.solvers.functions import Callback, traced
from autodiff.solvers.odes import methods
from autodiff.solvers.odes.integration import EDITED, FAILED, Record
from autodiff.solvers.odes.problem import Event, Problem, longest_step
from autodiff.solvers.odes.solution import solved
from autodiff.solvers.staging import as_reals
from tracer.arrays.bounded import as_new
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.extents import Run, fixed
from tracer.base.errors import TracingError
from tracer.base.settings import config
from tracer.frontend.registry import Array, Function, unsupported
from tracer.frontend.scipy.operands import doubles, held, reject

_METHODS = {"RK23": methods.RK23, "RK45": methods.RK45, "DOP853": methods.DOP853}
_METHODS |= dict.fromkeys(("Radau", "BDF", "LSODA"), methods.RODAS5P)
_METHODS |= {getattr(integrate, name): method for name, method in _METHODS.items()}
_MOST_OCCURRENCES = 1024
"""Of an event that is not terminal."""
_EDITS_THE_STATE = (
    "the function changes the state that it is given, which in SciPy moves the solution. Let it "
    "change a copy or, for a reset, stop with a terminal event and start again."
)


def _most_steps(y: Array) -> int:
    """That a solve can return. Each has its row from the start, however few are taken."""
    return int(np.clip(2**23 // y.size, 2**10, 2**14) * config().tape_budget_bytes // 2**30) + 2


class _System:
    """The user's functions of `(t, y)`. A stiff method gets a complex state as real numbers."""

    def __init__(self, y: Array, method: methods.Method, extras: Any) -> None:
        if y.ndim != 1:
            raise ValueError("`y0` must be 1-dimensional.")
        self._like, self._extras, self.method = y, extras, method
        self._is_split = y.dtype.kind == "c" and method is methods.RODAS5P
        self._edits_the_state = False

    def packed(self, y: Array) -> Array:
        return as_reals(y) if self._is_split else y

    def unpacked(self, y: Array) -> Array:
        """Also for states in columns."""
        return y[: len(y) // 2] + 1j * y[len(y) // 2 :] if self._is_split else y

    def slope(self, function: Function, order: int = 1, is_vectorised: bool = False) -> Any:
        def adapter(f: Function, t: Array, y: Array) -> Array:
            y = self.unpacked(y)
            arguments = (t, y[:, None] if is_vectorised else y)[::order]
            before = as_value(y)
            slope = as_array(f(*arguments, *self._extras)).astype(y.dtype)
            self._edits_the_state |= as_value(y) is not before
            return self.packed(
                np.broadcast_to(slope.ravel() if slope.size > 1 else slope.reshape(()), y.shape)
            )

        return traced(function, adapter, np.float64(0), self.packed(self._like))

    def edited(self, function: Function, is_vectorised: bool) -> Callback | None:
        """What the function leaves in its argument, if `slope` has seen it write there."""

        def adapter(f: Function, t: Array, y: Array) -> Array:
            y = self.unpacked(y)
            f(t, y[:, None] if is_vectorised else y, *self._extras)
            return self.packed(y)

        examples = np.float64(0), self.packed(self._like)
        return traced(function, adapter, *examples).unchecked() if self._edits_the_state else None

    def event(self, function: Function, start: Array) -> Event:
        def adapter(f: Function, t: Array, y: Array) -> Array:
            return doubles(f(t, self.unpacked(y), *self._extras)).reshape(())

        limit = getattr(function, "terminal", None) or None
        if limit is not None and (limit < 0 or limit != int(limit)):
            raise ValueError("The `terminal` attribute of an event must be a boolean or a count.")
        callback = traced(function, adapter, start, self.packed(self._like))
        limit = limit and int(limit)
        return Event(callback, getattr(function, "direction", 0), limit, limit or _MOST_OCCURRENCES)

    def problem(self, f: Any, span: Any, rtol: Any, atol: Any, **options: Any) -> Problem:
        start, end = (doubles(t).reshape(())[()] for t in span)
        rtol, atol = held(doubles(rtol)), held(doubles(atol))
        reject(atol < 0, "`atol` must be positive.")
        reject(~np.isfinite(self._like), "All components of the initial state must be finite.")
        options = {k: held(doubles(x)) for k, x in options.items() if x is not None}
        for name in options.keys() & {"max_step", "first_step"}:
            reject(options[name] <= 0, f"`{name}` must be positive.")
        if self.method is methods.RODAS5P:  # so that SciPy's error is nearly all of the difference
            longest = np.minimum(options.get("max_step", np.inf), longest_step(start, end))
            rtol, atol, options["max_step"] = rtol / 10, atol / 10, longest
        if self._is_split:
            rtol, atol = (np.tile(x, 2) if x.ndim else x for x in (rtol, atol))
        rtol = np.maximum(rtol, 100 * np.finfo(float).eps)
        return Problem(f, start, end, self.packed(self._like), self.method, rtol, atol, **options)


def _leading(array: Array, count: Array, axis: int) -> Array:
    """As many along `axis` as there turn out to be."""
    extents = list(map(fixed, array.shape))
    extents[axis] = Run(array.shape[axis], as_value(count))
    return as_new(array.copy(), extents)


def _require_room(record: Record, what: str, way_out: str) -> None:
    cause = f"the solve has more than {len(record.times):,} {what}, for which it has no room."
    reject(record.count > len(record.times), f"{cause} {way_out}", TracingError)


def _continuous(system: _System, p: Problem, end: Array) -> Function:
    """Steps do not depend on the times that are asked for, so each call simply solves again."""

    def sol(t: Any) -> Array:
        times = doubles(t)
        if times.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        order = np.argsort(times.ravel() * np.where(end < p.start, -1, 1))
        states = solved(p, times.ravel()[order], times.size, extrapolates=True).outputs.states
        y = system.unpacked(states[np.argsort(order)].T)
        return y if times.ndim else y[:, 0]

    vars(sol).update(t_min=np.minimum(p.start, end), t_max=np.maximum(p.start, end))
    return sol


@solves(integrate.solve_ivp, on_host=False)
def solve_ivp(call: Call) -> Result:
    if (method := _METHODS.get(call["method"])) is None:
        if isinstance(call["method"], str):
            raise ValueError(f"`method` must be one of SciPy's, not {call['method']!r}.")
        raise unsupported("a solver class of your own", "Use one of SciPy's methods.")
    system = _System(
        doubles(call["y0"]), method, () if call["args"] is None else tuple(call["args"])
    )
    f = system.slope(call["fun"], is_vectorised=call["vectorized"])
    tolerances = (call.given.get(*option) for option in (("rtol", 1e-3), ("atol", 1e-6)))
    p = system.problem(
        f, call["t_span"], *tolerances, max_step=call["max_step"], first_step=call["first_step"]
    )
    events = [call["events"]] if callable(call["events"]) else call["events"] or ()
    events = [system.event(event, p.start) for event in events]
    is_lsoda = call["method"] in ("LSODA", integrate.LSODA)  # its steps do not keep an edit
    edited = None if is_lsoda else system.edited(call["fun"], call["vectorized"])
    p = p._replace(events=events, may_be_explicit=is_lsoda, edited=edited)
    times = None if call["t_eval"] is None else _checked_times(doubles(call["t_eval"]), p)
    solution = solved(p, times, _most_steps(p.y) if times is None else len(times))
    if edited:
        reject(solution.status == EDITED, _EDITS_THE_STATE, TracingError)
    count, t, states = outputs = solution.outputs
    if f.workspaces:
        f.leave_at(t[count - 1], states[count - 1])
    y = system.unpacked(states.T)
    if times is None:
        _require_room(outputs, "steps", "Give `t_eval`, or raise `tape_budget_bytes`.")
    if times is None or any(event.limit for event in p.events):
        t, y = _leading(t, count, 0), _leading(y, count, 1)
    for record in solution.occurrences:
        _require_room(record, "occurrences of an event", "Set its `terminal` to their number.")
    t_events = [_leading(x.times, x.count, 0) for x in solution.occurrences]
    y_events = [_leading(system.unpacked(x.states.T).T, x.count, 0) for x in solution.occurrences]
    return Result(
        t=t,
        y=y,
        sol=_continuous(system, p, solution.end) if call["dense_output"] else None,
        t_events=None if call["events"] is None else t_events,
        y_events=None if call["events"] is None else y_events,
        nfev=solution.evaluations,
        status=solution.status,
        success=solution.status != FAILED,
        message=call.message,
    )


def _checked_times(times: Array, p: Problem) -> Array:
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    is_outside = (times < np.minimum(p.start, p.end)) | (times > np.maximum(p.start, p.end))
    reject(is_outside, "Values in `t_eval` are not within `t_span`.")
    reject(
        (np.diff(times) * np.sign(p.end - p.start) <= 0) & (p.end != p.start),
        "Values in `t_eval` are not properly sorted.",
    )
    return times


class _Outcome(str):
    """The message is all that tells whether `odeint` has succeeded, so it can be tested."""

    __slots__ = ("_success",)
    __hash__ = str.__hash__
    _success: Array
    _TEXTS = "Integration successful.", "The integration has failed."

    @staticmethod
    def of(success: Array) -> _Outcome:
        outcome = _Outcome(f"Compare this message with {_Outcome._TEXTS[0]!r}")
        outcome._success = success
        return outcome

    def _passes(self, test: Function) -> Any:
        return np.where(self._success, *map(test, self._TEXTS))[()]

    def __eq__(self, other: object) -> Any:
        return self._passes(lambda text: text == other)

    def __ne__(self, other: object) -> Any:
        return self._passes(lambda text: text != other)

    def __contains__(self, part: object) -> Any:
        return self._passes(lambda text: part in text)


@solves(integrate.odeint, on_host=False)
def odeint(call: Call) -> Any:
    times, y = doubles(call["t"]), np.atleast_1d(doubles(call["y0"]))
    if y.dtype.kind == "c" or not isinstance(call["args"], tuple):
        raise TypeError("`odeint` takes a real state, and its extra arguments in a tuple.")
    gaps = np.diff(times)
    reject(np.any(gaps < 0) & np.any(gaps > 0), "The values in t must be monotonic.")
    system = _System(y, methods.RODAS5P, call["args"])
    f = system.slope(call["func"], 1 if call["tfirst"] else -1)
    tolerances = (1.49012e-8 if call[name] is None else call[name] for name in ("rtol", "atol"))
    longest = np.where(doubles(call["hmax"]) > 0, call["hmax"], np.inf)
    p = system.problem(f, (times[0], times[-1]), *tolerances, max_step=longest, stops=call["tcrit"])
    solution = solved(p._replace(may_be_explicit=True), times, len(times))
    f.leave_at(times[-1], (states := solution.outputs.states)[-1])
    if not call["full_output"]:
        return states
    return states, Result(message=_Outcome.of(solution.status != FAILED))
