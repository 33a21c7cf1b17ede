"""`scipy.optimize.elementwise`, which solves a problem for each element of an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import elementwise

from autodiff.solvers import staging
from autodiff.solvers.calls import Call, Result, solves
from autodiff.solvers.functions import Callback
from autodiff.solvers.implicit import solution_of
from autodiff.solvers.root_finders import tolerance_for
from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function

_REPORT: dict[str, Any] = {"success": bool, "status": np.int32, "nit": np.int32, "nfev": np.int32}


def _on_whole_arrays(solver: Function) -> Function:
    """SciPy leaves out the elements that are done, but a compiled function has one shape."""

    def solve(f: Function, init: Any, **options: Any) -> Any:
        points = np.array(init[0])

        def some(x: Array, places: Array) -> Array:
            np.put(points, places, x)
            return np.take(f(points), places)

        return solver(some, init, args=(np.arange(points.size).reshape(points.shape),), **options)

    return solve


def _solve(call: Call) -> tuple[Callback, Result]:
    call.refuse("callback")
    named, ends = call["kwargs"] or {}, list(map(as_array, call["init"]))
    extras = list(map(as_array, (*call.extras, *named.values())))
    shape = np.broadcast_shapes(*(x.shape for x in ends + extras))

    def adapter(f: Function, x: Array) -> Array:
        spread, count = [np.broadcast_to(y, shape) for y in extras], len(call.extras)
        return as_array(f(x, *spread[:count], **dict(zip(named, spread[count:], strict=True))))

    dtype = np.result_type(*(x.dtype for x in ends), 1.0)
    f = call.trace("f", adapter, np.zeros(shape, dtype))
    if f.results[0].shape != shape:
        raise ValueError("the function must return an array of the shape of its argument")
    if (wider := np.result_type(dtype, f.results[0].dtype)) != dtype:
        f = call.trace("f", adapter, np.zeros(shape, dtype := wider))
    init = tuple(np.broadcast_to(x.astype(dtype), shape) for x in ends)
    call.solver = _on_whole_arrays(call.solver)
    fields = {"x": dtype, **_REPORT}
    like = [np.zeros(shape, kind)[()] for kind in fields.values()]
    found = call.run(lambda result: [result[name] for name in fields], like, init=init)
    return f, Result(zip(fields, found, strict=True))


def _at(f: Callback, result: Result, equation: Function) -> Result:
    x = solution_of(equation, result.x, tolerance_for(result.success))
    f.leave_at(x)
    return Result(result, x=x, f_x=f(x))


@solves(elementwise.find_root)
def find_root(call: Call) -> Result:
    f, result = _solve(call)
    return _at(f, result, f.unchecked())


@solves(elementwise.find_minimum)
def find_minimum(call: Call) -> Result:
    f, result = _solve(call)
    return _at(f, result, lambda x: staging.vjp(f.unchecked(), x, np.ones_like(x)))
