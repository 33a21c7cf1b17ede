"""A JAX function inside ours."""

from __future__ import annotations

import functools
from typing import Any

from autodiff.api.arguments import Function, any_on_device
from autodiff.interop import jax_rules  # noqa: F401  (registers how they are read)
from autodiff.interop.jax_callbacks import CallTheHost
from autodiff.interop.modules import call_region
from autodiff.interop.shardings import as_placed
from lowering.reading.loading import region_of
from lowering.runtime.staging import run_now
from lowering.xla import importing
from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import argument, as_value, python_kind_of
from tracer.base import dtypes, trees
from tracer.base.transformed import result_of
from tracer.control.watcher import unwatched
from tracer.ir import Builder, Constant, Tensor, Value, current
from tracer.recording.trace import current_scope, raise_if


def _narrowed(x: Value, type: Tensor) -> Value:
    narrow = ops.cast(x, type.dtype)
    if x.kind in dtypes.INTEGER and narrow is not x and x.size:
        cause = (
            f"an integer does not fit the {type.dtype} in which JAX takes it; enable its x64 mode."
        )
        raise_if(ops.not_equal(ops.cast(narrow, x.dtype), x), OverflowError, cause)
    return narrow


def _may_vary(x: Value) -> bool:
    """Only outside all regions is the answer final: a loop's later trips may bring a derivative."""
    trace = current_scope().trace
    if isinstance(x, Constant) or not (trace.escapes.derivatives_open and x.kind in dtypes.INEXACT):
        return False
    return x.scope is not trace or trace.escapes.carries_derivative(x)


def from_jax(fn: Function) -> Function:
    """A JAX function as one of ours: JAX traces it at each call, and our pass differentiates it.

    Its `stop_gradient`, `custom_jvp` and `custom_vjp` are honoured, and its callbacks become host
    calls.
    """

    @result_of(from_jax, fn)
    def imported(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if python_kind_of(leaf)]

        def on_arrays(*arrays: Any) -> Any:
            given = dict(zip(places, arrays, strict=True))
            args, kwargs = trees.unflatten(
                structure, [given.get(i, x) for i, x in enumerate(leaves)]
            )
            return fn(*args, **kwargs)

        def call() -> Any:
            values = [argument(leaves[i]).read() for i in places]
            arguments = [
                importing.Argument(
                    x.type, python_kind_of(leaves[i]) is PythonKind.NUMBER, _may_vary(x)
                )
                for i, x in zip(places, values, strict=True)
            ]
            function = as_placed(on_arrays, values)
            order = current_scope().trace.escapes.derivatives_open
            with Builder(current()), unwatched():  # outside our trace, NumPy is itself again
                lowered = importing.lower(function, arguments, order)
                region = region_of(lowered.bytecode, "main", "<JAX>", is_trusted=True)
            operands = [*map(as_value, lowered.constants), *values]
            cast = [_narrowed(x, t) for x, t in zip(operands, region.parameter_types, strict=True)]
            results = call_region(region, cast, functools.partial(CallTheHost, lowered.callbacks))
            return trees.map_leaves(
                lambda y: results[y] if type(y) is importing.Result else y, lowered.results
            )

        return run_now(call, any_on_device(leaves))

    return imported
