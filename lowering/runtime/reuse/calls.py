"""A transform's call on concrete arguments: the key of its trace, and the roots of its guard."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any

from lowering.runtime.device_array import DeviceArray
from lowering.runtime.program import Recording, record
from lowering.runtime.signature import Arguments, Dynamic
from tracer.arrays import layout
from tracer.arrays.conversion import host_copy
from tracer.arrays.traced import stand_in_for
from tracer.base import trees
from tracer.base.dtypes import NDArray
from tracer.base.transformed import Transformed
from tracer.guards import kinds
from tracer.guards.guard import attributes
from tracer.recording.log import Log
from tracer.recording.trace import current_scope

kinds.PARTS[DeviceArray] = attributes("storage.array", "steps")


class Call(Arguments):
    """The function gets private copies of the arrays. A static object is left to the guard."""

    def _static(self, leaf: Any) -> tuple[Any, Any]:
        return None, None

    def _order_of(self, array: NDArray) -> layout.Order:
        return layout.order_of(array)

    def record(self, body: Callable[..., Any], log: Log | None = None) -> Recording:
        """Trace `body(*args)`. The run-time arguments are the first of what it has captured."""
        given = self.leaves  # in the closure, where what they keep can be found

        def call() -> Any:
            inputs, leaves, arrays = current_scope().trace.inputs, list(given), iter(self.inputs)
            for i, kind in enumerate(self.kinds):
                if type(kind) is Dynamic:
                    array = next(arrays) if kind.sharding else host_copy(next(arrays))
                    leaves[i] = stand_in_for(inputs.add(array), kind.python_kind, kind.order)
            return body(*trees.unflatten(self.structure, leaves)[0])

        return record(call, log=log, computes_kept=True)


def site_of(function: Any) -> Hashable:
    """The same for all the closures of one definition. Only speed depends on it."""
    cls = type(function)
    if cls is FunctionType:
        return id(function.__code__)
    if cls is MethodType:
        return site_of(function.__func__)
    if cls is functools.partial:
        return site_of(function.func)
    return site_of(function.__wrapped__) if issubclass(cls, Transformed) else id(cls)
