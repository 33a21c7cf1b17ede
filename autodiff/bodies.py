"""Trace the user's function into a region whose parameters are its differentiable leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.markers import Const
from lowering.device_array import is_on_device
from tracer import dtypes, trees
from tracer.arrays.base import Form
from tracer.arrays.conversion import argument
from tracer.arrays.layout import C_ORDER
from tracer.arrays.packing import Package, Slot
from tracer.arrays.traced import Traced, in_form
from tracer.errors import TracingTypeError
from tracer.interception import run_traced
from tracer.ir import Region, Value
from tracer.tracing import current_scope


def any_on_device(tree: Any) -> bool:
    return any(map(is_on_device, trees.flatten(tree)[0]))


class Variables:
    """Private copies of a call's arguments, and which of their leaves are differentiated."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        leaves, self.structure = trees.flatten(args, stop_at=Const)
        self.leaves = list(map(_private_copy, leaves))
        self.places = [
            i
            for i, (given, copy) in enumerate(zip(leaves, self.leaves, strict=True))
            if not isinstance(given, Const) and _is_differentiable(copy)
        ]
        if not self.places:
            raise TracingTypeError.at_line(
                "there is nothing to differentiate: no argument holds a float or a float array.",
                "Write `5.0` for `5`, or `x.astype(float)`; keep parameters in tuples, lists, "
                "dictionaries or dataclasses, and leave out `Const`.",
            )
        self.values = [self.leaves[i].read() for i in self.places]

    def package(self) -> Package:
        """The arguments' containers, with a slot for each variable and None for all else."""
        leaves: list[Any] = [None] * len(self.leaves)
        for i in self.places:
            leaf = self.leaves[i]
            form = Form.ARRAY if leaf.form is Form.ARRAY else Form.SCALAR
            leaves[i] = Slot(form, C_ORDER[leaf.ndim])
        return Package(self.structure, leaves)


def _private_copy(leaf: Any) -> Any:
    if not isinstance(leaf, Const):
        return argument(leaf)
    leaves, structure = trees.flatten(leaf.val, stop_at=Const)
    return trees.unflatten(structure, map(_private_copy, leaves))


def _is_differentiable(leaf: Any) -> bool:
    return isinstance(leaf, Traced) and dtypes.is_inexact(leaf.dtype)


class Body(NamedTuple):
    region: Region
    package: Package
    """Where the region's results go in what the function returned."""


def trace_body(
    f: Callable[..., Any],
    variables: Variables,
    kwargs: dict[str, Any],
    prepare: Callable[[Any], Any] = lambda result: result,
) -> Body:
    """Run `f` once. `prepare` may check and convert its result."""
    kwargs = _private_copy(Const(kwargs)) if kwargs else kwargs
    with current_scope().nested() as scope:
        leaves = list(variables.leaves)
        for i, value in zip(variables.places, variables.values, strict=True):
            parameter = scope.parameter(value.type)
            scope.trace.bindings[parameter] = value
            scope.trace.escapes.add_variable(parameter)
            leaves[i] = in_form(parameter, leaves[i].form, leaves[i].order)
        result = run_traced(f, *trees.unflatten(variables.structure, leaves), **kwargs)
        package, results = Package.of(prepare(result))
        return Body(scope.finish(results), package)


def require_derivatives_kept(outputs: Sequence[Value]) -> None:
    current_scope().trace.escapes.require_none_reach(outputs)
