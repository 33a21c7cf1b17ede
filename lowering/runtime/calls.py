"""Record a call whose arguments are parameters, so that its program can run on others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.runtime.program import Recording, record
from lowering.runtime.signature import Arguments, Dynamic
from tracer.arrays.buffer import InputBuffer
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import on_buffer
from tracer.base import trees
from tracer.base.errors import TracingError
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.recording.log import Log
from tracer.recording.trace import current_scope


def record_call(
    function: Callable[..., Any],
    arguments: Arguments,
    *,
    with_values: bool = False,
    computes_kept: bool = False,
    log: Log | None = None,
) -> Recording:
    """The recording lists the leaves that `function` writes into, by their numbers.

    Only `with_values` can Python ask for the arguments' values. They then count as captured.
    """

    given = arguments.leaves  # in the closure, where what they keep can be found

    def call() -> Any:
        trace, leaves, values = current_scope().trace, list(given), iter(arguments.inputs)
        trace.is_reused = not with_values
        for i, kind in enumerate(arguments.kinds):
            if isinstance(kind, Dynamic):
                parameter = (
                    trace.inputs.add(next(values)) if with_values else trace.parameter(kind.type)
                )
                trace.inputs.shardings[parameter] = kind.sharding
                order = kind.order if parameter.ndim > 1 else C_ORDER[parameter.ndim]
                buffer = InputBuffer(parameter, order, i)
                leaves[i] = on_buffer(buffer, kind.type, kind.python_kind, writeable=kind.writeable)
        args, kwargs = trees.unflatten(arguments.structure, leaves)
        result = run_traced(function, *args, **kwargs)
        refuse_changed_containers(function, (args, kwargs), leaves, arguments.structure)
        return result

    return record(call, log=log, computes_kept=computes_kept)


def refuse_changed_containers(
    function: object, tree: Any, leaves: list[Any], structure: trees.Structure
) -> None:
    leaves_now, structure_now = trees.flatten(tree)
    if structure_now != structure or any(
        a is not b for a, b in zip(leaves, leaves_now, strict=True)
    ):
        raise TracingError.at_line(
            "the function changes a list, dictionary or dataclass among its arguments, "
            "and the caller would not see that.",
            "Return the new value, or write into an array in place, as in `state.x[...] = new`.",
            definition_line(function),
        )
