"""An array on a device that works like an ndarray."""

from __future__ import annotations

from typing import Any

import numpy as np

from lowering import xla
from lowering.runtime.executable import PendingCheck
from tracer.arrays import views
from tracer.arrays.base import Method, PythonKind, Sized
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import is_jax_array
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import Traced, TracedArray, TracedScalar
from tracer.arrays.views import Step
from tracer.base import trees
from tracer.base.dtypes import NDArray
from tracer.base.errors import DonationError
from tracer.base.source import user_line
from tracer.ir import Tensor, Value
from tracer.recording.trace import Trace, current_scope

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

    def give_up(self) -> None:
        """Free the buffer, which was donated."""
        self._donor = user_line()
        vars(self).pop("array").delete()

    def __getattr__(self, name: str) -> Any:
        if name != "array":
            raise AttributeError(name)
        raise DonationError.at_line(
            f"this array was donated to a compiled function at {self._donor}, and is gone.",
            "Use that function's result, or donate a copy.",
        )

    def settled(self) -> xla.RawArray:
        """The buffer, once any error from the runs that made it has been raised."""
        for check in self.checks:
            check.enforce()
        self.checks = ()
        return self.array


class StorageBuffer(Buffer):
    """A storage as one trace sees it."""

    def __init__(self, storage: Storage, trace: Trace) -> None:
        self.storage = storage
        self.original: Value = trace.escapes.watch(trace.input(storage.array))
        super().__init__(self.original, C_ORDER[storage.array.ndim])


def storage_buffers(trace: Trace) -> list[StorageBuffer]:
    return [x for _, x in trace.stand_ins.values() if isinstance(x, StorageBuffer)]


class DeviceArray(Sized):
    """An array in a device's memory. Make one with `to_device`.

    NumPy's operators, methods and functions work on it, each through a cached executable, and
    do not wait for the result. Views share writes, as in NumPy; the memory order is always C's.
    """

    __module__ = "autodiff"
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        storage: Storage,
        python_kind: PythonKind = PythonKind.ARRAY,
        view: Traced | None = None,
    ) -> None:
        if not isinstance(storage, Storage):
            raise TypeError("make a DeviceArray with `ad.to_device(array)`")
        self.storage = storage
        self.python_kind = python_kind
        self.steps: tuple[Step, ...] = ()
        self.writeable, self.type = True, storage.type
        if view is not None:
            self.steps, self.writeable, self.type = view.steps, view.writeable, view.type

    @property
    def device(self) -> xla.Device | xla.Sharding:
        """The device that holds the array, or its sharding if there are several."""
        return self.storage.array.device

    def block_until_ready(self) -> DeviceArray:
        xla.wait(self.storage.settled())
        return self

    def whole(self) -> Storage:
        """A storage that holds just this array's elements."""
        return self.copy().storage if self.steps else self.storage

    def as_traced(self) -> Traced:
        trace = current_scope().trace
        if id(self.storage) not in trace.stand_ins:
            trace.stand_ins[id(self.storage)] = self.storage, StorageBuffer(self.storage, trace)
        _, buffer = trace.stand_ins[id(self.storage)]
        cls = TracedArray if self.python_kind is PythonKind.ARRAY else TracedScalar
        return cls(buffer, self.type, self.python_kind, self.steps, self.writeable)

    def call_untraced(self, function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from lowering.runtime.staging import run_operation  # which makes DeviceArrays

        return run_operation(function, args, kwargs)

    def concrete(self, purpose: str) -> NDArray:
        return views.view(self.steps, xla.fetch(self.storage.settled()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise ValueError("a DeviceArray cannot become an ndarray without a copy")
        return np.array(self.concrete("an ndarray"), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.storage.array.__dlpack_device__()

    def _exported(self) -> xla.RawArray:
        # The consumer may write, and an untouched buffer may be shared with other arrays.
        return xla.wait(self.copy().storage.settled())

    def __reduce__(self) -> tuple[Any, ...]:
        from lowering.runtime.transfer import to_device, to_host

        return to_device, (to_host(self),)

    def __repr__(self) -> str:
        contents = np.array2string(self.concrete("`repr`"), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({contents}, dtype={self.dtype}, device={self.device})"

    def __str__(self) -> str:
        return str(self.concrete("`str`"))


trees.PLAIN_LEAVES.add(DeviceArray)


def is_on_device(leaf: Any) -> bool:
    return isinstance(leaf, DeviceArray) or is_jax_array(leaf)
