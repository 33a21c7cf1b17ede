"""Ways to steer differentiation from inside a function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from autodiff.api.arguments import Function, Variables, distinct, matched, or_zeros
from autodiff.api.regions import require_derivatives_kept, with_traced_floats
from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.arrays.base import ArrayLike
from tracer.arrays.bounded import is_bounded
from tracer.arrays.conversion import as_operand
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.base.errors import TracingError, TracingTypeError
from tracer.base.settings import current_settings, using
from tracer.base.source import definition_line
from tracer.base.transformed import result_of
from tracer.frontend.interception import run_traced
from tracer.ir import Builder, Region, Value, build_region, replay
from tracer.recording.trace import active_scope, current_scope, prepared

P = ParamSpec("P")
R = TypeVar("R")


def stop_gradient(tree: Any) -> Any:
    """A copy of `tree` through which no derivative flows."""

    def stop(leaf: Any) -> Any:
        x = as_operand(leaf) if type(leaf) is float else leaf  # which `float(traced)` may have made
        if is_bounded(x):
            return elementwise(ops.stop_gradient, x)
        if isinstance(x, Traced) and not x.is_known:
            return stand_in_for(ops.stop_gradient(x.read()), x.python_kind, x.order)
        return copy.copy(x) if isinstance(x, (ArrayLike, np.ndarray)) else x

    return trees.map_leaves(stop, tree)


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, whose intermediate values are recomputed in the reverse sweep instead of kept."""

    @result_of(checkpoint, f)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        scope, settings = active_scope(), current_settings()
        if scope is None:
            return f(*args, **kwargs)
        # Its ops are only tagged, so writes, closures and every other transform work as ever.
        checkpoints = (*settings.checkpoints, next(scope.trace.checkpoint_numbers))
        with using(settings._replace(checkpoints=checkpoints)):
            return run_traced(f, *args, **kwargs)

    return checkpointed


def custom_adjoint(f: Callable[P, tuple[R, Function]]) -> Callable[P, R]:
    """Give a function its own derivative. `f` returns `(y, back)`, and callers get `y`.

    `back(dy)` returns a tuple with a gradient, or None, for each positional argument. Forward
    mode uses its transpose, so it must be linear in `dy`.
    """

    @result_of(custom_adjoint, f)
    def with_own_rule(*args: Any, **kwargs: Any) -> Any:
        scope = active_scope()
        if scope is None or not scope.trace.escapes.derivatives_open:
            return _value_and_back(f, prepared(f)(*args, **kwargs))[0]
        variables = Variables(args, may_be_empty=True)
        # For a first derivative none flows inside, so `f` is free to call code that we cannot see.
        gate = ops.stop_gradient if scope.trace.escapes.derivatives_open == 1 else distinct
        gates = list(map(gate, variables.values))
        arguments = variables.arguments(gates)
        arrays = [x for x in trees.flatten(arguments)[0] if isinstance(x, Traced)]
        before = [x.buffer.contents for x in arrays]
        y, back = _value_and_back(f, run_traced(f, *arguments, **kwargs))
        if any(x.buffer.contents is not old for x, old in zip(arrays, before, strict=True)):
            cause = "a function with a custom adjoint writes into its argument."
            raise TracingError.at_line(
                cause, "Write into a copy, and return it.", definition_line(f)
            )
        result_tree, values = ResultTree.of(with_traced_floats(y))
        if scope.trace.escapes.derivative_bypasses(values, set(gates)):
            raise TracingError.at_line(
                "a function with a custom adjoint uses a differentiated value that is not among "
                "its positional arguments, so `back` cannot give its gradient.",
                "Pass the value as a positional argument, or wrap it in `ad.stop_gradient`.",
                definition_line(f),
            )
        return result_tree.unpack(_with_rule(f, back, variables, result_tree, values))

    return with_own_rule


def _value_and_back(f: Function, result: Any) -> tuple[Any, Function]:
    if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
        raise TracingTypeError.at_line(
            "a function with a custom adjoint must return `(y, back)`.",
            "Return the value and a function from its gradient to those of the arguments.",
            definition_line(f),
        )
    return result


def _with_rule(
    f: Function,
    back: Function,
    variables: Variables,
    result_tree: ResultTree,
    values: Sequence[Value],
) -> list[Value]:
    floats = [y for y in values if dtypes.is_inexact(y.dtype)]
    if not floats or not variables.values:
        return list(values)

    def call_back(*seeds: Value) -> list[Value]:
        gradients = run_traced(back, result_tree.for_derivatives(values).unpack(seeds))
        assert variables.structure is not None
        if not isinstance(gradients, tuple) or len(gradients) != len(variables.structure.children):
            raise TracingTypeError.at_line(
                "`back` must return a tuple with one gradient, or None, for each argument.",
                "For one argument, write `return (dx,)`.",
                definition_line(back),
            )
        found = matched(
            gradients, variables.result_tree(), variables.values, "a gradient from `back`"
        )
        return or_zeros(found, variables.values)

    types = [y.type for y in floats]
    traced = build_region(types, call_back)
    if current_scope().trace.escapes.derivatives_open > 1:
        require_derivatives_kept([*traced.results])
    ruled = iter(
        ops.custom_adjoint.emit(
            *map(ops.stop_gradient, floats),
            *variables.values,
            regions=(_taking_results(traced, floats),),
            count=len(floats),
        )
    )
    return [next(ruled) if dtypes.is_inexact(y.dtype) else y for y in values]


def _taking_results(back: Region, results: Sequence[Value]) -> Region:
    """Where `back` uses the results, a second derivative must again go by the user's rule."""

    def body(*parameters: Value) -> list[Value]:
        seeds, own = parameters[: len(results)], parameters[len(results) :]
        return replay(back, seeds, dict(zip(results, own, strict=True)))

    return Builder(current_scope()).build(back.parameter_types * 2, body)
