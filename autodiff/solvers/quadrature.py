"""`scipy.integrate.quad`. SciPy gives the value, and the derivatives are those of an ODE's solve.

That runs in a variable whose ends approach the limits double-exponentially, which tames an infinite
interval and a singularity at either end, also one that moves.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.solvers import staging
from autodiff.solvers.calls import Call, Result, solves
from autodiff.solvers.functions import Callback, array_of
from autodiff.solvers.implicit import is_differentiating
from autodiff.solvers.odes.jumps import may_jump
from autodiff.solvers.odes.methods import DOP853
from autodiff.solvers.odes.planning import Planner
from autodiff.solvers.odes.problem import Problem
from autodiff.solvers.odes.shadowing import followed, shadowed
from tracer.arrays.conversion import as_array, as_value
from tracer.frontend import dispatch
from tracer.frontend.registry import Array, Function, unsupported
from tracer.frontend.scipy.operands import doubles, held
from tracer.ir import Value, build_region
from tracer.recording.trace import prepared

_FARTHEST = 4.5
_PATIENCE = 400
_WAYPOINTS = -0.6, 0.1, 0.7
"""The integral up to these shows its scale, even if its parts cancel in the end."""
_WEIGHTS: dict[str | None, Function] = {
    None: lambda t, a, b, w: 1.0,
    "cos": lambda t, a, b, w: np.cos(w * t),
    "sin": lambda t, a, b, w: np.sin(w * t),
    "alg": lambda t, a, b, w: (t - a) ** w[0] * (b - t) ** w[1],
}
_DISAGREE = (
    "this integral has no reliable derivative, since two methods disagree on its value. Give "
    "`points` where the integrand has a peak or a singularity, or raise `limit`."
)


def _is_infinite(limit: Array) -> bool:
    return bool(limit.is_known and np.isinf(limit.known()))


def _point(u: Array, a: Array, b: Array) -> Array:
    """Which limits are infinite may be known only at run time, as in a loop over bins."""
    s, (to_a, to_b) = np.pi * np.sinh(u), (np.where(np.isinf(x), np.sign(x), 0) for x in (a, b))
    a, b = (np.where(np.isinf(x), 0, x) for x in (a, b))
    between = np.where(u < 0, a + (b - a) / (1 + np.exp(-s)), b - (b - a) / (1 + np.exp(s)))
    outwards = a + b + to_a * np.exp(-s) + to_b * np.exp(s)
    unbounded = np.where(to_a * to_b, (to_b - to_a) / 2 * np.sinh(s / 2), outwards)
    return np.where(abs(to_a) + abs(to_b), unbounded, between)


def _reach(limit: Array, length: Array) -> Array:
    """How far the variable can go before the point rounds to the limit.

    In an interval that is empty or nearly so, it goes on regardless: the slopes are not small.
    """
    gap = np.where(np.isfinite(limit), np.fmin(1e-14 * abs(limit) / length, 1e-10), 0)
    return held(np.minimum(np.arcsinh(-np.log(gap) / np.pi), _FARTHEST))


def _piece(f: Function, a: Array, b: Array, size: Array, jumps: bool) -> tuple[Array, Array]:
    """The integral up to some places, of which the last is `b`, and a status."""

    def slope(u: Value, _: Value) -> list[Value]:
        t, speed = staging.jvp(lambda u: _point(u, a, b), [array_of(u)], [1.0])
        term = f(t[()]) * speed
        return [as_value(np.where(np.isfinite(term), term, 0).ravel())]  # far out, it may overflow

    zero, length = np.zeros_like(size, shape=size.size), np.where(np.isfinite(b - a), abs(b - a), 1)
    start, end = -_reach(a, length), _reach(b, length)
    rate = Callback(build_region([as_value(start).type, as_value(zero).type], slope))
    problem = Problem(rate, start, end, zero, DOP853, None, None)
    planner = Planner(problem, lambda own: 1e-10 * (own + abs(size.ravel())) + 1e-100, _PATIENCE)
    planner.may_jump = jumps
    places = np.append(_WAYPOINTS, end)
    plan = planner.plan(places, len(places))
    return followed(problem, plan, places, len(places))[1].reshape(-1, *size.shape), plan.status


def _shadowed(call: Call, f: Callback, value: Array, error: Array) -> Array:
    a, b = (doubles(call[name]).reshape(())[()] for name in "ab")
    is_unbounded = any(_is_infinite(as_array(call[name])) for name in "ab")
    if call["weight"] not in _WEIGHTS or (call["weight"] and is_unbounded):
        raise unsupported("this `weight` of `quad`", "Put the weight into the integrand.")
    wvar = None if call["wvar"] is None else doubles(call["wvar"])

    def integrand(t: Array) -> Array:
        return f(t) * _WEIGHTS[call["weight"]](t, a, b, wvar)

    def add(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        sums, status = _piece(integrand, ends[i], ends[i + 1], value, may_jump(f.region))
        return state[0] + sums[-1], state[1] + held(np.max(abs(sums))), np.maximum(state[2], status)

    ends: Array = as_array(np.stack([a, b]))
    sign: Array = 1.0
    if call["points"] is not None:
        inner = np.clip(doubles(call["points"]).ravel(), np.minimum(a, b), np.maximum(a, b))
        ends, sign = np.sort(np.concatenate([ends, inner])), np.where(b < a, -1.0, 1.0)
    first = np.zeros_like(value), np.float64(0), np.int64(0)
    total, scale, status = staging.repeat(len(ends) - 1, add, first)
    tolerance = 1e-5 * abs(value) + 1e-7 * scale + np.minimum(1e3 * abs(error), 1e-6)
    is_off = ~(abs(sign * total - value) <= tolerance)
    value = shadowed(value, sign * total, status, f)
    return staging.without_slopes_if(is_off & (status == 0), value, _DISAGREE)


def _with_derivatives(call: Call, f: Callback, value: Array, error: Array) -> Array:
    with staging.unchecked():
        return _shadowed(call, f.unchecked(), value, error) if is_differentiating() else value


@solves(integrate.quad)
def quad(call: Call) -> tuple[Any, ...]:
    dtype = complex if call["complex_func"] else float

    def adapter(f: Function, t: Array) -> Array:
        return call.plainly(f, t).reshape(()).astype(dtype, casting="same_kind")

    f, like = call.trace("func", adapter, np.float64(0)), np.zeros((), dtype)
    value, error = call.run(lambda result: result[:2], [like, like])
    value = _with_derivatives(call, f, value, error)
    return (value, error, Result()) if call["full_output"] else (value, error)


@solves(integrate.quad_vec)
def quad_vec(call: Call) -> tuple[Array, Array]:
    call.refuse("full_output")
    f = call.trace("f", call.plainly, np.float64(0))
    like = np.zeros(f.results[0].shape, f.results[0].dtype)
    value, error = call.run(tuple, [like, np.float64(0)], workers=1)
    return _with_derivatives(call, f, value, error), error


def _nested(func: Function, ranges: Sequence[Function], options: Sequence[Any], *outer: Any) -> Any:
    """The innermost variable comes first, and each range is a function of those after it."""
    *inner, own = ranges

    def integrand(t: Array) -> Array:
        if inner:
            return _nested(func, inner, options[:-1], t, *outer)[0]
        return prepared(func)(t, *outer)

    return dispatch.call(integrate.quad, (integrand, *own(*outer)), options[-1])


def _at(x: Any, *variables: Array) -> Any:
    return prepared(x)(*variables) if callable(x) else x


@solves(integrate.nquad)
def nquad(call: Call) -> Any:
    call.refuse("full_output")
    ranges, options = [functools.partial(_at, x) for x in call["ranges"]], call["opts"] or {}
    options = [options] * len(ranges) if isinstance(options, dict) else options
    if any(map(callable, options)):
        raise unsupported("a function among `opts`", "Nest calls of `quad`.")
    return _nested(call["func"], ranges, options, *(() if call["args"] is None else call["args"]))


@solves(integrate.dblquad, integrate.tplquad)
def over_a_region(call: Call) -> Any:
    def limits(names: Sequence[str], depth: int, *outer: Array) -> list[Array]:
        return [_at(call[name], *reversed(outer[:depth])) for name in names]

    names = [("a", "b"), ("gfun", "hfun"), *[("qfun", "rfun")] * ("qfun" in call.given)]
    ranges = [functools.partial(limits, pair, depth) for depth, pair in enumerate(names)]
    options = {name: call[name] for name in ("epsabs", "epsrel")}
    return _nested(call["func"], ranges[::-1], [options] * len(ranges), *call["args"])
