"""Let SciPy find a solution on the host, where it calls traced functions on real arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.api.host import can_call_now
from autodiff.solvers.functions import Callback, array_of
from lowering.passes.optimiser import DropRules, optimise
from lowering.runtime.program import run_region
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.frontend.interception import suspended
from tracer.frontend.registry import Array, Function
from tracer.ir import Region, Tensor, Value, closed, evaluate, outside_builders
from tracer.recording.trace import current_scope
from tracer.recording.values import MOST_WORK_IN_NUMPY


class _OnTheHost:
    def __init__(self, callback: Callback) -> None:
        region = callback.region
        region = Region(region.parameters, region.nodes, callback.results).without_dead_code()
        self.captures, self._closed = region.captures, closed(region)

    @functools.cached_property
    def _region(self) -> Region:
        return DropRules().run(optimise(self._closed))

    def given(self, captured: Sequence[NDArray], may_compile: bool) -> Callable[..., Any]:
        """It may not compile while XLA is running, since that must not be entered again."""
        is_long = may_compile and ops.work_in(self._closed.nodes) > MOST_WORK_IN_NUMPY

        def call(*arguments: Any) -> Any:
            pairs = zip(arguments, self._closed.parameters, strict=False)
            arrays = [*(np.array(x, p.dtype).reshape(p.shape) for x, p in pairs), *captured]
            ys = run_region(self._closed, arrays) if is_long else evaluate(self._region, arrays)
            results = tuple(np.array(y)[()] for y in ys)
            return results if len(results) > 1 else results[0]

        return call


def on_the_host(
    solve: Function, callbacks: Sequence[Callback], arrays: Sequence[Array], like: Sequence[Array]
) -> list[Array]:
    """`solve(*functions, *ndarrays)`, which has no effects. Its results have no derivative.

    It runs at once if it can, so that an `except` around the call sees its errors.
    """
    trace, functions = current_scope().trace, list(map(_OnTheHost, callbacks))
    operands = [*(x for f in functions for x in f.captures), *map(as_value, arrays)]
    types = tuple(Tensor(np.shape(x), np.result_type(x)) for x in like)

    def call(*contents: NDArray, may_compile: bool = False) -> list[NDArray]:
        rest = map(np.array, contents)  # XLA's memory is only lent
        given = [f.given([next(rest) for _ in f.captures], may_compile) for f in functions]
        with outside_builders():
            results = solve(*given, *(x[()] for x in rest))
        return [np.array(y, t.dtype).reshape(t.shape) for y, t in zip(results, types, strict=True)]

    if can_call_now(trace, operands):
        trace.run_all_checks()
        for x in operands:
            trace.note_needed(x, "a solver", may_warn=False)
        with suspended():
            results = trace.values.derive(functools.partial(call, may_compile=True), operands)
        return list(map(array_of, results))
    handle = trace.inputs.add(ops.handle_for(call))
    return list(map(array_of, ops.host_function.emit(handle, *map(_held, operands), types=types)))


def _held(x: Value) -> Value:
    return ops.stop_gradient(x) if dtypes.is_inexact(x.dtype) else x
