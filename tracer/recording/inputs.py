"""The arrays that come into a trace from outside, each as a parameter."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.base.memory import private_copy
from tracer.ir import Constant, Tensor, Trait, Value
from tracer.recording.escapes import Escapes

_BLOCK = 2**16


class _Snapshot(NamedTuple):
    memory: weakref.ref[NDArray]
    """The array that owns it. Once that is gone, another may get its address."""
    value: Value


class Inputs:
    def __init__(self, new_parameter: Callable[[Tensor], Value], escapes: Escapes) -> None:
        self._new_parameter, self._escapes = new_parameter, escapes
        self.arrays: dict[Value, Any] = {}
        """The array for each parameter. Arguments of a compiled function have none."""
        self.shardings: dict[Value, Any] = {}
        """For each parameter, and each variable that stands for one. It is None on the host."""
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        """By identity, each device array that was met, and what stands for it here."""
        self.buffers: list[Any] = []
        """The `InputBuffer`s: those whose final contents the caller must get to know."""
        self._snapshots: dict[Hashable, _Snapshot] = {}
        self._host_constants: set[Value] = set()
        self._interned: dict[Hashable, NDArray] = {}
        self.stale: dict[int, NDArray] = {}
        """By identity, the memory of each array that a stand-in has replaced."""

    def add(self, array: Any) -> Value:
        """A parameter for `array`, which nobody may change from now on."""
        value = self._new_parameter(Tensor(array.shape, array.dtype))
        self.arrays[value], self.shardings[value] = array, getattr(array, "sharding", None)
        return value

    def bind(self, parameter: Value, array: NDArray, *, is_host_constant: bool) -> None:
        """Give its array to a parameter that was made before that was known."""
        self.arrays[parameter] = array
        self._host_constants.update([parameter] * is_host_constant)

    def interned(self, array: NDArray) -> NDArray:
        """An earlier array with the same contents, so that each trial captures the same one."""
        earlier = self._interned.setdefault(
            (array.shape, array.dtype, zlib.crc32(array.tobytes())), array
        )
        return earlier if same_bits(earlier, array) else array

    def capture(self, array: NDArray) -> Value:
        """The present contents of a host array: a literal if it is 0-d, else a parameter."""
        dtype = dtypes.supported(array.dtype)
        if self.stale and id(owner_of(array)) in self.stale:
            raise TracingError.at_line(
                "this ndarray has missed a traced value that was stored into it by another name.",
                "Make the array inside the function, or pass it as an argument.",
            )
        if array.ndim == 0:
            return self._escapes.watch(Constant(array.astype(dtype)))
        if array.flags.c_contiguous or 0 in array.strides:
            return self._snapshot(array)
        # In memory order, so that `a` and `a.T` share one copy.
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        stored = self._snapshot(array.transpose(order))
        return ops.transposed(stored, ops.inverse_permutation(tuple(order)))

    def _snapshot(self, array: NDArray) -> Value:
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        earlier, memory = self._snapshots.get(key), owner_of(array)
        if (
            earlier is not None
            and earlier.memory() is memory
            and not self._escapes.may_be_stored_in(array)
            and same_bits(self.arrays[earlier.value], array)
        ):
            return earlier.value
        value = self.add(private_copy(array, dtypes.supported(array.dtype)))
        self._snapshots[key] = _Snapshot(weakref.ref(memory), value)
        self._host_constants.add(value)
        return self._escapes.watch(value)

    def has_captured(self, array: NDArray) -> bool:
        """Whether any of the memory that `array` is a part of has been read."""
        return any(x.memory() is owner_of(array) for x in self._snapshots.values())

    def is_host_constant(self, value: Value) -> bool:
        """Whether plain Python had `value` already, so that nothing is gained by tracing it."""
        while value.producer and value.producer.op.has(Trait.RELAYOUT):
            value = value.producer.operands[0]
        return isinstance(value, Constant) or value in self._host_constants

    def clear(self) -> None:
        for held in (
            self.arrays,
            self.shardings,
            self.stand_ins,
            self.buffers,
            self._snapshots,
            self._interned,
            self.stale,
        ):
            held.clear()


def owner_of(array: NDArray) -> NDArray:
    """The ndarray of which `array` is a view, or `array` itself."""
    while isinstance(array.base, ndarray):
        array = array.base
    return array


def same_bits(a: NDArray, b: NDArray) -> bool:
    """Compare arrays of one shape, or an array with one element, without copying either whole."""
    if a.size <= _BLOCK and (a.shape, a.dtype) == (b.shape, b.dtype):
        return a.tobytes() == b.tobytes()
    blocks = np.nditer(
        [a, b],
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[dtypes.native(a.dtype)] * 2,
        buffersize=_BLOCK,
    )
    return all(x.tobytes() == y.tobytes() for x, y in blocks)
