"""Trace a function that is called often, as in a recursion, once for each set of shapes.

Later calls copy the ops of that one. Anything in doubt makes a call an ordinary one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays.base import PythonKind
from tracer.arrays.traced import TracedArray, TracedScalar, scalar
from tracer.base.settings import current_settings
from tracer.control.self_contained import dependencies
from tracer.ir import Region, Value, replay
from tracer.recording.trace import Scope, current_scope, may_catch_errors

FEWEST_CALLS = 16


class _Template(NamedTuple):
    region: Region
    python_kind: PythonKind
    dependencies: Sequence[Any]
    """The key has their identities, which stay theirs while they are alive."""


def _contents(x: Any) -> Value | None:
    """Of a whole float array that the trace has computed. Integers have ranges, on which the checks
    that a trace makes depend."""
    if type(x) is not TracedArray or x.steps or x.type.kind not in "fc":
        return None
    buffer = x.buffer
    is_plain = not (buffer.has_possible_aliases or buffer.on_read) and buffer.is_in_scope
    is_computed = isinstance(buffer.contents, Value) and buffer.contents.producer is not None
    return buffer.read() if is_plain and is_computed else None


def _signature(arguments: Sequence[Any]) -> tuple[list[Value], Hashable] | None:
    arrays = [x for x in arguments if x is not None and type(x) not in (bool, int)]
    values = [value for x in arrays if (value := _contents(x)) is not None]
    if not values or len(set(values)) < len(arrays):
        return None
    kinds: list[Any] = [
        (x.type, x.buffer.order, x.writeable) if type(x) is TracedArray else (type(x), x)
        for x in arguments
    ]
    return values, tuple(kinds)


def _side_channels(scope: Scope) -> Hashable:
    """These change if a call has needed a value, or left a check for later."""
    return scope.trace.values.requests, len(scope.aliases)


def _call(function: FunctionType, converted: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    scope = current_scope()
    trace, signature = scope.trace, _signature(arguments)
    if signature is None or trace.trials or len(trace.escapes) or may_catch_errors():
        return converted(*arguments)
    if (used := dependencies(function)) is None:
        return converted(*arguments)
    values, kinds = signature
    circumstances = current_settings(), trace.context, *np.geterr().values()
    key = function.__code__, kinds, circumstances, *map(id, used)
    if template := trace.templates.get(key):
        return scalar(replay(template.region, values)[0], template.python_kind)
    start, before = len(scope.nodes), _side_channels(scope)
    result = converted(*arguments)
    is_repeatable = _side_channels(scope) == before and _signature(arguments) == signature
    if is_repeatable and type(result) is TracedScalar and result.type.kind in "fc":
        value = None if result.is_known else result.read()
        region = Region(values, scope.nodes[start:], [] if value is None else [value])
        if region.results and all(map(trace.inputs.is_host_constant, region.captures)):
            trace.templates[key] = _Template(region, result.python_kind, used)
    return result


def reusing(function: FunctionType, converted: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `converted`, which is the rewritten form of `function`."""
    trace = current_scope().trace
    calls = trace.outcomes[function.__code__] = trace.outcomes.get(function.__code__, 0) + 1
    if calls < FEWEST_CALLS or trace.trials or trace.is_eager:
        return converted

    def call(*args: Any, **kwargs: Any) -> Any:
        result = converted(*args, **kwargs) if kwargs else _call(function, converted, args)
        if type(result) is TracedArray:  # it can have no template, so spare the next calls the try
            trace.outcomes[function.__code__] = 0
        return result

    return call
