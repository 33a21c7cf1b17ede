"""The root finders of `scipy.optimize`. SciPy finds the root, and the equation gives its slopes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from autodiff.solvers.calls import COUNT, FLAG, Call, Result, solves
from autodiff.solvers.functions import Callback
from autodiff.solvers.implicit import solution_of
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.operands import doubles


def tolerance_for(has_converged: Array) -> Array:
    """A solver that reports a failure has often only met rounding, so measure how far off it is."""
    return np.where(np.all(has_converged), 1e-2, 1e-5)


def _root(f: Callback, found: Array, has_converged: Array) -> Array:
    root = solution_of(f.unchecked(), found, tolerance_for(has_converged))
    f.leave_at(root)
    return root


def _equations(call: Call, example: Array, has_derivatives: bool = False) -> Callback:
    """With `has_derivatives`, the function returns those after its value."""

    def adapter(f: Function, x: Array) -> Any:
        y = f(x, *call.extras)
        value, *others = map(doubles, y if has_derivatives else [y])
        if value.size != x.size:
            raise ValueError(f"the function has {value.size} results for {x.size} unknowns")
        return value.reshape(x.shape)[()], *others

    return call.trace(call.first, adapter, example)


def _scalar(call: Call, example: Array, **changes: Any) -> Any:
    """For the solvers that can give a `RootResults`."""
    f = _equations(call, example, call["fprime"] is True or call["fprime2"] is True)
    call.trace_derivatives(["fprime", "fprime2"], example)

    def pick(result: Any) -> Any:
        report = result[1] if isinstance(result, tuple) else result
        return report.root, report.converged, report.iterations, report.function_calls

    found, converged, iterations, calls = call.run(pick, [example, FLAG, COUNT, COUNT], **changes)
    report = optimize.RootResults(_root(f, found, converged), iterations, calls, 0, call["method"])
    report.update(converged=converged, flag=call.message)
    return report


def _root_or_both(call: Call, example: Array) -> Any:
    report = _scalar(call, example, full_output=True)
    report.method = call.solver.__name__
    return (report.root, report) if call["full_output"] else report.root


@solves(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
def bracketing(call: Call) -> Any:
    return _root_or_both(call, doubles(call["a"]).reshape(())[()])


@solves(optimize.newton)
def newton(call: Call) -> Any:
    start = doubles(call["x0"])
    if start.size == 1:
        return _root_or_both(call, start[()])
    f = _equations(call, start)
    call.trace_derivatives(["fprime", "fprime2"], start)
    flags = np.zeros(start.shape, bool)
    found, converged, is_flat = call.run(tuple, [start, flags, flags], full_output=True)
    root = _root(f, found, converged)
    return Elements(root, converged, is_flat) if call["full_output"] else root


class Elements(NamedTuple):
    root: Array
    converged: Array
    zero_der: Array


@solves(optimize.root_scalar)
def root_scalar(call: Call) -> Any:
    start = call["x0"] if call["bracket"] is None else call["bracket"][0]
    return _scalar(call, doubles(0.0 if start is None else start)[()])


@solves(optimize.fixed_point)
def fixed_point(call: Call) -> Array:
    start = doubles(call["x0"])[()]
    f = _equations(call, start)
    (found,) = call.run(lambda x: [x], [start])
    root = solution_of(lambda x: f.unchecked()(x) - x, found, tolerance_for(True))
    f.leave_at(root)
    return root


@solves(optimize.newton_krylov, optimize.anderson, optimize.broyden1, optimize.broyden2)
@solves(optimize.diagbroyden, optimize.excitingmixing, optimize.linearmixing)
def large_scale(call: Call) -> Array:
    call.refuse("callback")
    f = _equations(call, start := doubles(call["xin"])[()])
    (found,) = call.run(lambda x: [x], [start])
    return _root(f, found, True)


@solves(optimize.fsolve)
def fsolve(call: Call) -> Any:
    start = doubles(call["x0"]).flatten()
    f = _equations(call, start)
    call.trace_derivatives(["fprime"], start)
    found, status, calls = call.run(
        lambda result: (result[0], result[2], result[1]["nfev"]),
        [start, COUNT, COUNT],
        full_output=True,
    )
    root = _root(f, found, status == 1)
    if call["full_output"]:
        return root, Result(nfev=calls, fvec=f(root)), status, call.message
    return root


@solves(optimize.root)
def root(call: Call) -> Result:
    call.refuse("callback")
    start = doubles(call["x0"])[()]
    start = start.flatten() if call["method"].lower() in ("hybr", "lm") else start
    f = _equations(call, start, call["jac"] is True)
    call.trace_derivatives(["jac"], start)
    found, success, status, calls = call.run(
        lambda result: (result.x, result.success, result.get("status", 0), result.get("nfev", 0)),
        [start, FLAG, COUNT, COUNT],
    )
    x = _root(f, found, success)
    return Result(x=x, fun=f(x), success=success, status=status, nfev=calls, message=call.message)
