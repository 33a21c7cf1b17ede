"""The minimisers of `scipy.optimize`. A minimum is a root of the gradient, or lies on a bound."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from autodiff.solvers import staging
from autodiff.solvers.calls import COUNT, FLAG, Call, Result, solves
from autodiff.solvers.functions import Callback
from autodiff.solvers.implicit import is_differentiating, solution_of
from autodiff.solvers.refusals import refuse_to_trace
from autodiff.solvers.root_finders import tolerance_for
from tracer.frontend.registry import Array, Function, unsupported
from tracer.frontend.scipy.operands import doubles, held

_LOSSES: dict[str, Function] = {
    # Of the squared residual.
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (np.sqrt(1 + z) + 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}

refuse_to_trace(optimize.lsq_linear, "Use `least_squares` with `bounds`")
refuse_to_trace(optimize.fmin_cobyla, "Use `minimize` with `bounds` or a penalty")
refuse_to_trace(optimize.linprog, "Solve its active constraints with `np.linalg.solve`")


class Box(NamedTuple):
    low: Array
    high: Array

    @staticmethod
    def of(bounds: Any, *, are_pairs: bool = False) -> Box | None:
        """`bounds` are the two ends, or with `are_pairs` those of each unknown in turn."""
        if isinstance(bounds, optimize.Bounds):
            return Box(doubles(bounds.lb), doubles(bounds.ub))
        if bounds is None:
            return None
        if not are_pairs:
            return Box(*map(doubles, bounds))
        low, high = zip(*bounds, strict=True)
        return Box(
            doubles([-np.inf if x is None else x for x in low]),
            doubles([np.inf if x is None else x for x in high]),
        )

    def sides(self, gradient: Function, x: Array) -> Array:
        """-1 or 1 where a bound holds `x` back.

        A solver may stop short of it, by any amount in the user's units. So the test is whether
        Newton's step in that unknown alone would cross it.
        """

        def curvature(i: Array) -> Array:
            unit = (np.arange(x.size) == i).astype(x.dtype).reshape(x.shape)
            return np.sum(staging.jvp(gradient, [x], [unit])[1] * unit)

        def judged(i: Array, is_held: Array) -> Array:
            is_held[i] = staging.only_if(
                is_held[i] & (gaps[i] > 0),
                lambda _: abs(slopes[i]) >= held(curvature(i)) * gaps[i],
                is_held[i],
            )
            return is_held

        slopes, low, high, places = (np.ravel(held(y)) for y in (gradient(x), *self, x))
        is_low = np.where(slopes == 0, places - low <= high - places, slopes > 0)
        gaps = np.where(is_low, places - low, high - places)
        is_near = gaps <= tolerance_for(True) * (1 + np.max(np.abs(places)))
        is_held = staging.repeat(x.size, judged, is_near)
        return (np.where(is_low, -1, 1) * is_held).reshape(x.shape)


def _minimum(objective: Function, found: Array, success: Array, box: Box | None) -> Array:
    def gradient(x: Array) -> Array:
        return staging.vjp(objective, x, 1.0)

    if box is None or not is_differentiating():
        return solution_of(gradient, found, tolerance_for(success))
    sides = box.sides(gradient, held(found))
    ends = np.where(sides < 0, box.low, np.where(sides > 0, box.high, 0))
    return solution_of(
        lambda x: np.where(sides, x - ends, gradient(x)), found, tolerance_for(success)
    )


def _objective(call: Call, example: Array) -> Callback:
    call.refuse("callback", "constraints")

    def adapter(f: Function, x: Array) -> Any:
        y = f(x, *call.extras)
        value, *gradient = map(doubles, y if call["jac"] is True else [y])
        if value.size != 1:
            raise ValueError("the objective function must return a scalar")
        return value.reshape(())[()], *gradient

    f = call.trace(call.first, adapter, example)
    call.trace_derivatives(["jac", "fprime", "hess", "hessp"], example)
    return f


def _report(call: Call, start: Array, **changes: Any) -> tuple[Array, Result]:
    def pick(result: Any) -> Any:
        return result.x, result.success, *(result.get(name, 0) for name in _COUNTS)

    found, success, *counts = call.run(pick, [start, FLAG, *[COUNT] * len(_COUNTS)], **changes)
    return found, Result(zip(_COUNTS, counts, strict=True), success=success, message=call.message)


_COUNTS = "status", "nit", "nfev"


def _minimised(call: Call, start: Array, box: Box | None, **changes: Any) -> Result:
    f = _objective(call, start)
    found, result = _report(call, start, **changes)
    x = _minimum(f.unchecked(), found, result.success, box)
    f.leave_at(x)
    return Result(result, x=x, fun=f(x), jac=staging.vjp(f.unchecked(), x, 1.0))


def _only_the_minimum(call: Call, start: Array, box: Box | None) -> Array:
    f = _objective(call, start)
    (found,) = call.run(lambda x: [x], [start])
    x = _minimum(f.unchecked(), found, True, box)
    f.leave_at(x)
    return x


@solves(optimize.minimize)
def minimize(call: Call) -> Result:
    start, box = np.atleast_1d(doubles(call["x0"])), Box.of(call["bounds"], are_pairs=True)
    if box and str(call["method"]).lower() in ("bfgs", "cg", "newton-cg", "dogleg"):
        raise unsupported("`bounds` with a method that ignores them", "Omit one or the other.")
    pairs = box and np.stack([np.broadcast_to(end, start.shape) for end in box], 1)
    return _minimised(call, start, box, bounds=pairs)


@solves(optimize.minimize_scalar)
def minimize_scalar(call: Call) -> Result:
    guesses = next(x for x in (call["bracket"], call["bounds"], [0.0]) if x is not None)
    box, f = Box.of(call["bounds"]), _objective(call, start := doubles(guesses[0])[()])
    found, result = _report(call, start)
    x = _minimum(f.unchecked(), found, result.success, box)
    f.leave_at(x)
    return Result(result, x=x, fun=f(x))


@solves(optimize.differential_evolution, optimize.dual_annealing, optimize.shgo, optimize.direct)
def global_search(call: Call) -> Result:
    call.refuse("integrality", "vectorized")
    if call["workers"] not in (None, 1):
        raise unsupported("`workers`", "Omit it.")
    box = Box.of(call["bounds"], are_pairs=True)
    assert box is not None
    return _minimised(call, box.low, box, bounds=list(zip(*box, strict=True)))


@solves(optimize.brute)
def brute(call: Call) -> Array:
    call.refuse("full_output")
    if call["finish"] is not optimize.fmin or call["workers"] != 1:
        raise unsupported("`brute` with your own `finish` or `workers`", "Omit them.")
    return _only_the_minimum(call, doubles(np.zeros(len(call["ranges"]))), None)


@solves(optimize.basinhopping)
def basinhopping(call: Call) -> Result:
    call.refuse("take_step", "accept_test")
    local = dict(call["minimizer_kwargs"] or {})
    if local.get("constraints") or any(callable(x) or x is True for x in local.values()):
        raise unsupported("a function or a constraint among `minimizer_kwargs`", "Omit it.")
    call.given["args"] = local.pop("args", ())
    start, box = np.atleast_1d(doubles(call["x0"])), Box.of(local.get("bounds"), are_pairs=True)
    return _minimised(call, start, box, minimizer_kwargs=local)


@solves(optimize.fmin, optimize.fmin_bfgs, optimize.fmin_cg, optimize.fmin_ncg)
@solves(optimize.fmin_powell, optimize.fminbound, optimize.brent, optimize.golden)
def older_interface(call: Call) -> Array:
    call.refuse("full_output", "retall")
    box = Box.of((call["x1"], call["x2"])) if call.solver is optimize.fminbound else None
    start = doubles(box.low if box else 0.0)[()]
    start = start if call["x0"] is None else doubles(call["x0"]).flatten()
    return _only_the_minimum(call, start, box)


def _cost(call: Call, residuals: Function) -> Function:
    loss, scale = call["loss"] or "linear", 1.0 if call["f_scale"] is None else call["f_scale"]
    if callable(loss):
        raise unsupported("a function as `loss`", "Pass the whole objective to `minimize`.")
    return lambda x: np.sum(_LOSSES[loss]((residuals(x) / scale) ** 2)) * scale**2 / 2


def _residuals(call: Call, start: Array, derivative: str) -> Callback:
    call.refuse("callback", "workers")

    def adapter(f: Function, x: Array) -> Array:
        return np.atleast_1d(doubles(f(x, *call.extras, **(call["kwargs"] or {}))))

    if callable(call[derivative]):
        call.trace(derivative, adapter, start)
    return call.trace(call.first, adapter, start)


def _ends(call: Call) -> dict[str, Any]:
    return {"bounds": tuple(Box.of(call["bounds"]) or ())} if "bounds" in call.given else {}


@solves(optimize.least_squares)
def least_squares(call: Call) -> Result:
    start, box = np.atleast_1d(doubles(call["x0"])), Box.of(call.given.get("bounds"))
    f = _residuals(call, start, "jac")
    cost = _cost(call, f.unchecked())
    found, result = _report(call, start, **_ends(call))
    x = _minimum(cost, found, result.success, box)
    f.leave_at(x)
    result.update(x=x, cost=cost(x), fun=f(x), grad=staging.vjp(cost, x, 1.0))
    if call["loss"] == "linear":  # otherwise SciPy rescales it
        result.jac = staging.jacobian(f.unchecked(), x)
    return result


@solves(optimize.leastsq)
def leastsq(call: Call) -> tuple[Array, Array]:
    call.refuse("full_output")
    f = _residuals(call, start := doubles(call["x0"]).flatten(), "Dfun")
    found, status = call.run(tuple, [start, COUNT])
    x = _minimum(_cost(call, f.unchecked()), found, (status >= 1) & (status <= 4), None)
    f.leave_at(x)
    return x, status


@solves(optimize.curve_fit)
def curve_fit(call: Call) -> tuple[Array, Array]:
    call.refuse("full_output", "nan_policy")
    points, data, box = call["xdata"], doubles(call["ydata"]), Box.of(call.given.get("bounds"))
    points = doubles(points) if isinstance(points, (list, tuple, np.ndarray)) else points
    sigma = doubles(1.0 if call["sigma"] is None else call["sigma"])
    start = _first_guess(call, box)

    def adapter(f: Function, p: Array) -> Array:
        return doubles(f(points, *p))

    def residuals(p: Array) -> Array:
        r = model.unchecked()(p) - data
        return np.linalg.solve(np.linalg.cholesky(sigma), r) if sigma.ndim == 2 else r / sigma

    model = call.trace("f", adapter, start)
    if callable(call["jac"]):
        call.trace("jac", adapter, start)
    call.solver = _fit
    (found,) = call.run(
        lambda result: result[:1], [start], xdata=0, ydata=data, p0=start, **_ends(call)
    )
    p = _minimum(_cost(call, residuals), found, True, box)
    model.leave_at(p)
    if call["loss"] not in (None, "linear"):
        raise unsupported("`curve_fit` with a robust loss", "Use `least_squares`.")
    inverse, freedom = np.linalg.pinv(staging.jacobian(residuals, p)), data.size - start.size
    variance = np.sum(residuals(p) ** 2) / freedom if freedom > 0 else np.inf
    return p, inverse @ inverse.T * (1 if call["absolute_sigma"] else variance)


def _fit(f: Function, jac: Any = None, **options: Any) -> Any:
    """Our functions take the parameters as one array, and have the points in them."""

    def spread(function: Function) -> Function:
        return lambda _, *p: function(np.array(p))

    return optimize.curve_fit(spread(f), jac=spread(jac) if callable(jac) else jac, **options)


def _first_guess(call: Call, box: Box | None) -> Array:
    if call["p0"] is not None:
        return np.atleast_1d(doubles(call["p0"]))
    positional = (
        p
        for p in inspect.signature(call["f"]).parameters.values()
        if p.kind <= p.POSITIONAL_OR_KEYWORD
    )
    ones = doubles(np.ones(len(list(positional)) - 1))
    if box is None:
        return ones
    has_low, has_high = map(np.isfinite, box)
    low, high = np.where(has_low, box.low, 0), np.where(has_high, box.high, 0)
    beside_one = np.where(has_low, low + 1, np.where(has_high, high - 1, ones))
    return np.where(has_low & has_high, (low + high) / 2, beside_one)
