"""StableHLO in and out: call a module, differentiate one, export a function as one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.api.arguments import Function, any_on_device
from autodiff.api.enzyme import Mode
from autodiff.api.regions import for_later_derivatives
from autodiff.engine.forward import with_tangents
from autodiff.engine.reverse import with_gradients
from lowering import xla
from lowering.passes.optimiser import LARGEST_CONSTANT
from lowering.platforms import portable_text
from lowering.reading.loading import UNNAMED, load
from lowering.runtime.inspection import platform_named, traced_region
from lowering.runtime.program_key import ProgramKey
from lowering.runtime.staging import run_now
from lowering.xla import exported
from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import argument, as_array, as_value, python_kind_of
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import Traced, array_or_scalar
from tracer.base import dtypes, trees
from tracer.base.errors import ModuleError
from tracer.control.watcher import unwatched
from tracer.ir import Builder, Copies, Pass, Region, Tensor, Value, build_region, replay
from tracer.recording.trace import active_scope, current_scope

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _operand(x: Any, type: Tensor, position: int) -> Value:
    """A Python number has no dtype of its own; anything else must have just the module's."""
    is_weak = python_kind_of(x) is PythonKind.NUMBER or isinstance(x, int)
    value = as_array(argument(x)).read() if is_weak or python_kind_of(x) else None
    if value is not None and is_weak and _RANKS[value.kind] <= _RANKS[type.kind]:
        value = as_value(x, type.dtype) if isinstance(x, int) else ops.cast(value, type.dtype)
    if value is None or value.type != type:
        found = f"a `{x.__class__.__name__}`" if value is None else value.type
        raise ModuleError.at_line(
            f"argument {position} is {found}, but the module takes the type {type}.",
            f"Pass an array of shape {type.shape} and dtype {type.dtype}.",
        )
    return value


def call_region(
    region: Region, operands: Sequence[Value], copier: Callable[[Copies], Pass] = Pass
) -> list[Traced]:
    """Put a module's code into the trace. Its large constants go in as captured arrays."""
    trace = current_scope().trace
    large = [x for x in ProgramKey(region).constants if x.size > LARGEST_CONSTANT]
    results = copier({x: trace.inputs.add(x.array) for x in large}).inline(region, operands)
    return [array_or_scalar(y, C_ORDER[y.ndim]) for y in results]


def hlo_call(module: Any, *args: Any, function: str = "main") -> tuple[Any, ...]:
    """The results of `function` in a StableHLO module, on plain arrays or inside any transform.

    `module` is text, bytecode, a portable artifact, a `pathlib.Path` to one of these, or a
    `jax.export.Exported`, whose VJP is honoured. Dynamic shapes become those of `args`.
    A module is code: run only one that you trust.
    """
    given, structure = trees.flatten(args)
    ordered = (given[i] for i in trees.sorted_order(structure))
    leaves = [exported.as_module_takes(x) for x in ordered if x is not None]
    shapes = [tuple(map(int, getattr(x, "shape", ()))) for x in leaves]
    order = scope.trace.escapes.derivatives_open if (scope := active_scope()) else 0
    with unwatched():
        region = load(module, function, shapes=shapes, order=order)
    if len(leaves) != len(region.parameters):
        types = ", ".join(map(str, region.parameter_types))
        cause = f"the module takes {len(region.parameters)} arguments, but got {len(leaves)}."
        raise ModuleError.at_line(cause, f"Their types are: {types}." if types else "")

    def call() -> tuple[Any, ...]:
        operands = list(map(_operand, leaves, region.parameter_types, range(len(leaves))))
        return tuple(call_region(region, operands))

    results: tuple[Any, ...] = run_now(call, any_on_device(leaves))
    return results


def _float_places(values: Sequence[Value]) -> list[int]:
    return [i for i, x in enumerate(values) if dtypes.is_inexact(x.dtype)]


def _chosen(region: Region, wrt: Any) -> list[int]:
    floats = _float_places(region.parameters)
    chosen = (
        floats if wrt is None else list(map(operator.index, wrt if np.iterable(wrt) else [wrt]))
    )
    if not (floats and _float_places(region.results)):
        lacking = "result" if floats else "input"
        raise ModuleError.at_line(
            f"there is nothing to differentiate: no {lacking} is a float.", ""
        )
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(floats):
        raise ModuleError.at_line(
            f"wrt is {chosen}, but must name float inputs of the module, each once.",
            f"These are {floats}, of the inputs {', '.join(map(str, region.parameter_types))}.",
        )
    return chosen


def derivative_of(region: Region, wrt: Sequence[int], mode: Mode) -> Region:
    """It takes the inputs, then a seed for each float result or a tangent for each of `wrt`."""
    count, outputs = len(region.parameters), _float_places(region.results)
    extra = (
        [region.results[i] for i in outputs]
        if mode.is_reverse
        else [region.parameters[i] for i in wrt]
    )

    def body(*parameters: Value) -> list[Value]:
        inputs, given = parameters[:count], parameters[count:]

        def call(*variables: Value) -> list[Value]:
            varied = dict(zip(wrt, variables, strict=True))
            return replay(region, [varied.get(i, x) for i, x in enumerate(inputs)])

        variables = [inputs[i] for i in wrt]
        function = build_region([x.type for x in variables], call)
        if mode.is_reverse:
            results, found = with_gradients(
                function, variables, dict(zip(outputs, given, strict=True))
            )
        else:
            results, tangents = with_tangents(function, variables, given)
            found = [tangents[i] for i in outputs]
        return [*(results if mode.has_primal else ()), *found]

    return Builder().build([x.type for x in (*region.parameters, *extra)], body)


def differentiable(
    module: Any, function: str, shapes: Sequence[Sequence[int]] | None, name: str = UNNAMED
) -> Region:
    try:
        given = None if shapes is None else [tuple(map(operator.index, x)) for x in shapes]
    except TypeError:
        raise TypeError(f"shapes must be like [(8, 3), ()], not {shapes!r}") from None
    if any(size < 0 for shape in given or () for size in shape):
        raise ValueError(f"shapes must have no negative size, but are {given}")
    region = load(module, function, name, shapes=given, order=1)
    if given not in (None, own := [x.shape for x in region.parameters]):
        raise ModuleError.at_line(f"the module's inputs have the shapes {own}, not {given}.", "")
    return region


def derivative_text(region: Region, wrt: Any, mode: Mode) -> str:
    derivative = derivative_of(region, _chosen(region, wrt), mode)
    return xla.pretty(portable_text(derivative, platform_named(None)))


def differentiate_hlo(
    module: Any,
    wrt: int | Sequence[int] | None = None,
    mode: Mode | str = Mode.Reverse,
    function: str = "main",
    *,
    shapes: Sequence[Sequence[int]] | None = None,
) -> str:
    """The text of a module that computes derivatives for the inputs `wrt`, by default all floats.

    In reverse mode its `main` takes the inputs and a seed for each float result, and returns the
    gradients. In forward mode it takes the inputs and a tangent for each of `wrt`, and returns one
    for each float result. The modes `WithPrimal` return the results first.

    A module with dynamic shapes needs `shapes`, one for each input, and is specialised to them.
    """
    return derivative_text(differentiable(module, function, shapes), wrt, Mode(mode))


def export(f: Function, *args: Any, platform: str | None = None) -> bytes:
    """`f(*args)` as a portable StableHLO artifact, which runs with nothing of ours installed.

    Its `main` takes the arrays and floats among `args`. It returns the results of `f`, then the
    final value of each argument that `f` writes into. `platform` is as for `code_hlo`.
    """
    target, region = platform_named(platform), traced_region(for_later_derivatives(f), args)
    return xla.artifact(portable_text(region, target))
