"""Trace the user's function into a region whose parameters are its differentiable leaves."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from autodiff.api.arguments import Function, Variables, distinct
from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS
from tracer.arrays.conversion import as_array, as_value, python_kind_of
from tracer.arrays.kept import Exports
from tracer.arrays.labels import unlabelled
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced, scalar
from tracer.base import trees
from tracer.base.errors import TracingTypeError
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value, replay
from tracer.recording.trace import current_scope


class Body(NamedTuple):
    region: Region
    result_tree: ResultTree
    """Where the region's results go in what the function returned."""


def for_later_derivatives(f: Function) -> Function:
    """`f`, to be recorded with its custom rules, as its program may be differentiated any time."""

    @functools.wraps(f, updated=())
    def with_rules(*args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        escapes = scope.trace.escapes
        # Twice, since a rule is recorded in another way if it may itself be differentiated.
        with escapes.differentiating(tuple(scope.parameters)), escapes.differentiating(()):
            return run_traced(f, *args, **kwargs)

    return with_rules


def trace_with_exports(run: Function, variables: Variables) -> tuple[Body, Exports]:
    """Record `run(*arguments)` in a region of its own, whose last results are the exports."""
    with current_scope().nested() as scope:
        scope.passes_output_on = True
        parameters = [scope.stand_in(value, value.type) for value in variables.values]
        with current_scope().trace.escapes.differentiating(parameters):
            result_tree, results = ResultTree.of(run(*variables.arguments(parameters)))
        exports = Exports(run, variables.leaves, result_tree.leaves)
        return Body(scope.finish([*results, *exports.values]), result_tree), exports


def trace_body(run: Function, variables: Variables) -> Body:
    """The same with only the function's results. The exports are computed beside the transform."""
    (region, result_tree), exports = trace_with_exports(run, variables)
    if exports.values:
        count = len(region.results) - len(exports.values)
        region, rest = (
            Region(region.parameters, region.nodes, results)
            for results in (region.results[:count], region.results[count:])
        )
        rest = rest.only_for_results()
        ops.require_repeatable(rest.nodes, "keeping or printing a value")
        exports.replace_by(replay(rest, variables.values))
        region = region.without_dead_code()
    return Body(region, result_tree)


def tape_body(run: Function, variables: Variables) -> Body:
    """Run `run(*arguments)` in the current scope. The region is the stretch that it recorded."""
    parameters, nodes = list(map(distinct, variables.values)), current_scope().nodes
    start = len(nodes)
    with current_scope().trace.escapes.differentiating(parameters):
        result_tree, results = ResultTree.of(run(*variables.arguments(parameters)))
    return Body(Region(parameters, nodes[start:], results), result_tree)


def with_traced_floats(tree: Any) -> Any:
    """A plain float among the results has a derivative too: zero, unless it came from `float()`."""
    return trees.map_leaves(
        lambda x: scalar(as_value(x)) if type(x) in (float, complex) else x, tree
    )


def trace_function(f: Function, variables: Variables) -> Body:
    """Record `f`, all of whose results are differentiated."""
    body = trace_body(lambda *args: with_traced_floats(run_traced(f, *args)), variables)
    require_derivatives_kept(body.region.results)
    return body


def require_derivatives_kept(outputs: Sequence[Value]) -> None:
    current_scope().trace.escapes.require_none_reach(outputs)


def as_loss(f: Function, result: Any) -> Traced:
    result = unlabelled(result)
    if type(result) in PYTHON_NUMBERS or python_kind_of(result):
        loss = as_array(result)
        if loss.ndim:
            found = f"an array of shape {loss.shape}"
            way_out = "Reduce it, as with `np.sum`, or use `jacobian` or `pullback`."
        elif loss.type.kind == "c":
            found, way_out = "a complex number", "Return `np.real(z)` or `np.abs(z)`."
        else:
            return scalar(loss.read())
    elif isinstance(result, tuple):
        found, way_out = "a tuple", "`withgradient` differentiates the first item of a tuple."
    else:
        found = "None" if result is None else f"a `{type(result).__name__}`"
        way_out = "Return the loss; for several results, use `jacobian` or `pullback`."
    cause = f"the function must return a real scalar, but returns {found}."
    raise TracingTypeError.at_line(cause, way_out, definition_line(f))
