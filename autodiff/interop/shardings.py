"""Which sharding each argument of a JAX function has, as far as the trace knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from autodiff.api.arguments import Function
from lowering.xla import explicit
from tracer.ir import Constant, Value
from tracer.recording.trace import current_scope


def _may_be_split(value: Value, known: Mapping[Value, Any]) -> bool:
    pending, seen = [value], {value}
    while pending:
        if (x := pending.pop()) in known or isinstance(x, Constant):
            if explicit.is_split(known.get(x)):
                return True
        elif x.producer is None:  # such as the state of a loop
            return True
        else:
            pending += (sources := set(x.producer.inputs) - seen)
            seen |= sources
    return False


def as_placed(function: Function, values: Sequence[Value]) -> Function:
    """`function` of JAX's arrays, which gets them with the explicit shardings of `values`."""
    known = current_scope().trace.inputs.shardings
    if not any(map(explicit.is_split, known.values())):
        return function
    shardings = [
        known[x] if x in known else explicit.UNKNOWN if _may_be_split(x, known) else None
        for x in values
    ]
    return explicit.with_shardings(function, shardings)
