"""The arrays that come into a trace from outside, each as a parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Constant, Tensor, Value
from tracer.recording.escapes import Escapes


class Inputs:
    def __init__(self, new_parameter: Callable[[Tensor], Value], escapes: Escapes) -> None:
        self._new_parameter, self._escapes = new_parameter, escapes
        self.arrays: dict[Value, Any] = {}
        """The array for each parameter. Arguments of a compiled function have none."""
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        """By identity, each outside object that was met, and what stands for it here."""
        self.buffers: list[Any] = []
        """The `InputBuffer`s: those whose final contents the caller must get to know."""
        self._host_constants: set[Value] = set()

    def add(self, array: Any) -> Value:
        """A parameter for `array`, which nobody may change from now on."""
        value = self._new_parameter(Tensor(array.shape, array.dtype))
        self.arrays[value] = array
        return value

    def capture(self, array: NDArray) -> Value:
        """The present contents of a host array: a literal if it is 0-d, else a parameter."""
        dtype = dtypes.supported(array.dtype)
        if array.ndim == 0:
            return self._escapes.watch(Constant(array.astype(dtype)))
        _, earlier = self.stand_ins.get(id(array), (None, None))
        if (
            earlier is not None
            and not self._escapes.may_be_stored
            and _same_bits(self.arrays[earlier], array)
        ):
            return earlier  # type: ignore[no-any-return]
        value = self.add(np.array(array, dtype, order="C"))
        self.stand_ins[id(array)] = array, value
        self._host_constants.add(value)
        return self._escapes.watch(value)

    def is_host_constant(self, value: Value) -> bool:
        """Whether plain Python had `value` already, so that nothing is gained by tracing it."""
        node = value.producer
        source = node.operands[0] if node and node.op is ops.broadcast_in_dim else value
        return isinstance(source, Constant) or source in self._host_constants

    def clear(self) -> None:
        for held in (self.arrays, self.stand_ins, self.buffers):
            held.clear()


def _same_bits(snapshot: NDArray, array: NDArray) -> bool:
    same_type = (snapshot.shape, snapshot.dtype) == (array.shape, array.dtype)
    return same_type and snapshot.tobytes() == array.tobytes()
