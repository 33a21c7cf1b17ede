"""The device memory behind `DeviceArray`s, and how a trace sees it."""

from __future__ import annotations

from typing import Any

from lowering import xla
from lowering.runtime.checks import PendingCheck
from tracer.arrays.buffer import InputBuffer
from tracer.arrays.layout import C_ORDER
from tracer.base.errors import DonationError
from tracer.base.source import user_line
from tracer.ir import Tensor
from tracer.recording.trace import current_scope

_types: dict[int, tuple[Any, Tensor]] = {}
"""By the identity of JAX's description, which all the results of one executable's output share."""


def _type_of(aval: Any) -> Tensor:
    if (known := _types.get(id(aval))) is None:
        if len(_types) > 4096:
            _types.clear()
        known = _types[id(aval)] = aval, Tensor(aval.shape, aval.dtype)
    return known[1]


class Storage:
    """What an array and its views share. A write replaces the immutable buffer in it."""

    def __init__(self, array: xla.RawArray, checks: tuple[PendingCheck, ...] = ()) -> None:
        self.array = array
        self.type = _type_of(array.aval)
        self.checks = checks

    def mark_donated(self) -> None:
        """Free the buffer, and make each later use raise."""
        self._donor = user_line()
        vars(self).pop("array").delete()

    def __getattr__(self, name: str) -> Any:
        if name != "array":
            raise AttributeError(name)
        raise DonationError.at_line(
            f"this array was donated to a compiled function at {self._donor}, and is gone.",
            "Use that function's result, or donate a copy.",
        )

    def checked(self) -> xla.RawArray:
        """The buffer, once any error from the runs that made it has been raised."""
        for check in self.checks:
            check.enforce()
        self.checks = ()
        return self.array


def buffer_for(storage: Storage) -> InputBuffer:
    """The one buffer that stands for `storage` in the active trace."""
    trace = current_scope().trace
    if id(storage) not in trace.inputs.stand_ins:
        parameter = trace.escapes.watch(trace.inputs.add(storage.array))
        buffer = InputBuffer(parameter, C_ORDER[parameter.ndim], storage)
        trace.inputs.stand_ins[id(storage)] = storage, buffer
    found: InputBuffer = trace.inputs.stand_ins[id(storage)][1]
    return found
