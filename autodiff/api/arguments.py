"""Trace the user's function into a region whose parameters are its differentiable leaves."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from autodiff.api.markers import Const
from lowering.runtime.device_array import is_on_device
from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS
from tracer.arrays.conversion import argument, as_array, as_value, python_kind_of
from tracer.arrays.layout import C_ORDER
from tracer.arrays.result_tree import ResultTree, Slot
from tracer.arrays.traced import Traced, scalar, stand_in_for
from tracer.base import dtypes, trees
from tracer.base.errors import TracingTypeError, explain
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value
from tracer.recording.trace import current_scope

Function = Callable[..., Any]


def any_on_device(tree: Any) -> bool:
    return any(map(is_on_device, trees.flatten(tree)[0]))


def is_float(leaf: Any) -> bool:
    """Whether a leaf, traced or not, can have a gradient."""
    return bool(python_kind_of(leaf)) and dtypes.is_inexact(
        dtypes.native(getattr(leaf, "dtype", dtypes.float64))
    )


def is_differentiable(leaf: Any) -> bool:
    return isinstance(leaf, Traced) and dtypes.is_inexact(leaf.dtype)


def private_copy(tree: Any) -> Any:
    """`tree` as run-time values that the function may write into, with every `Const` unwrapped."""
    leaves, structure = trees.flatten(tree, stop_at=Const)
    copies = (private_copy(x.val) if isinstance(x, Const) else argument(x) for x in leaves)
    return trees.unflatten(structure, copies)


def distinct(x: Value) -> Value:
    """A new value equal to `x`, which can be told from other uses of `x`."""
    return ops.reshape(x, shape=x.shape)


class Variables:
    """Private copies of a call's arguments, and which of their leaves are differentiated."""

    def __init__(self, args: tuple[Any, ...], *, may_be_empty: bool = False) -> None:
        leaves, self.structure = trees.flatten(args, stop_at=Const)
        self.leaves = [private_copy(x) if isinstance(x, Const) else argument(x) for x in leaves]
        self.places = [
            i
            for i, (given, copy) in enumerate(zip(leaves, self.leaves, strict=True))
            if not isinstance(given, Const) and is_differentiable(copy)
        ]
        if not self.places and not may_be_empty:
            raise TracingTypeError.at_line(
                "there is nothing to differentiate: no argument holds a float or a float array.",
                "Write `5.0` for `5`, or `x.astype(float)`; keep parameters in tuples, lists, "
                "dictionaries or dataclasses, and leave out `Const`.",
            )
        self.values = [self.leaves[i].read() for i in self.places]

    def arguments(self, values: Sequence[Value]) -> Any:
        """The arguments, with `values` for the variables."""
        leaves = list(self.leaves)
        for i, value in zip(self.places, values, strict=True):
            leaves[i] = stand_in_for(value, leaves[i].python_kind, leaves[i].order)
        return trees.unflatten(self.structure, leaves)

    def result_tree(self) -> ResultTree:
        """The arguments' containers, with a slot for each variable and None for all else."""
        leaves: list[Any] = [None] * len(self.leaves)
        for i in self.places:
            leaves[i] = Slot(self.leaves[i].python_kind, C_ORDER[self.leaves[i].ndim])
        return ResultTree(self.structure, leaves).for_derivatives(self.values)


class Body(NamedTuple):
    region: Region
    result_tree: ResultTree
    """Where the region's results go in what the function returned."""


@contextlib.contextmanager
def _differentiating(parameters: Sequence[Value]) -> Iterator[None]:
    trace = current_scope().trace
    trace.escapes.add_variables(parameters)
    trace.derivatives_open += 1
    try:
        yield
    finally:
        trace.derivatives_open -= 1
        trace.escapes.drop_variables(parameters)


def for_later_derivatives(f: Function) -> Function:
    """`f`, to be recorded with its custom rules, as its program may be differentiated any time."""

    @functools.wraps(f, updated=())
    def with_rules(*args: Any, **kwargs: Any) -> Any:
        with _differentiating(tuple(current_scope().parameters)), _differentiating(()):
            return run_traced(f, *args, **kwargs)

    return with_rules


def trace_body(run: Function, variables: Variables) -> Body:
    """Record `run(*arguments)` in a region of its own."""
    with current_scope().nested() as scope:
        parameters = [scope.stand_in(value, value.type) for value in variables.values]
        with _differentiating(parameters):
            result_tree, results = ResultTree.of(run(*variables.arguments(parameters)))
        return Body(scope.finish(results), result_tree)


def tape_body(run: Function, variables: Variables) -> Body:
    """Run `run(*arguments)` in the current scope. The region is the stretch that it recorded."""
    parameters, nodes = list(map(distinct, variables.values)), current_scope().nodes
    start = len(nodes)
    with _differentiating(parameters):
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


def matched(
    given: Any,
    result_tree: ResultTree,
    like: Sequence[Value],
    what: str,
    *,
    real_part_suffices: bool = True,
) -> list[Value | None]:
    """What `given` holds for each slot of `result_tree`, in the type of its value in `like`."""
    try:
        leaves = trees.leaves_like(result_tree.structure, given)
    except ValueError as error:
        raise ValueError(explain(f"{what} has the wrong structure: {error}.", "")) from None
    found = [d for d, place in zip(leaves, result_tree.leaves, strict=True) if type(place) is Slot]
    values: list[Value | None] = []
    for d, x in zip(found, like, strict=True):
        if d is None or not dtypes.is_inexact(x.dtype):
            values.append(None)
            continue
        value = as_array(argument(d)).read()
        if value.shape != x.shape:
            raise ValueError(explain(f"{what} has the shape {value.shape}, not {x.shape}.", ""))
        if value.kind == "c" and x.kind != "c" and not real_part_suffices:
            raise ValueError(explain(f"{what} is complex, but belongs to a real value.", ""))
        values.append(ops.cast(value, x.dtype))
    return values


def or_zeros(given: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    return [ops.zeros_like(x) if d is None else d for d, x in zip(given, like, strict=True)]
