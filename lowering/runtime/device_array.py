"""An array on a device that works like an ndarray."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering import xla
from lowering.runtime.checks import PendingCheck
from lowering.runtime.program import Program, record
from lowering.runtime.storage import Storage, buffer_for
from tracer.arrays import views
from tracer.arrays.base import Method, PythonKind, Sized
from tracer.arrays.buffer import InputBuffer
from tracer.arrays.conversion import is_jax_array
from tracer.arrays.kept import Kept
from tracer.arrays.result_tree import ResultTree, Unchanged
from tracer.arrays.traced import Traced, on_buffer
from tracer.arrays.views import Step
from tracer.base import trees
from tracer.base.dtypes import NDArray
from tracer.frontend import dispatch
from tracer.recording.log import Log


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
        xla.wait(self.storage.checked())
        return self

    def whole(self) -> Storage:
        """A storage that holds just this array's elements."""
        return self.copy().storage if self.steps else self.storage

    def as_traced(self) -> Traced:
        buffer = buffer_for(self.storage)
        return on_buffer(buffer, self.type, self.python_kind, self.steps, self.writeable)

    def call_untraced(self, function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _run_operation(function, args, kwargs)

    def concrete(self, purpose: str) -> NDArray:
        return views.view(self.steps, xla.fetch(self.storage.checked()))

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
        return xla.wait(self.copy().storage.checked())

    def __repr__(self) -> str:
        contents = np.array2string(self.concrete("`repr`"), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({contents}, dtype={self.dtype}, device={self.device})"

    def __str__(self) -> str:
        return str(self.concrete("`str`"))


trees.PLAIN_LEAVES.add(DeviceArray)


def is_on_device(leaf: Any) -> bool:
    return isinstance(leaf, DeviceArray) or is_jax_array(leaf)


def on_host(array: Any, python_kind: PythonKind) -> Any:
    """A fresh, writable copy: `np.asarray` would give a read-only view of the device's memory."""
    copy = np.array(array if isinstance(array, (np.ndarray, DeviceArray)) else xla.fetch(array))
    return python_kind.given_to(copy)


def deliver(
    results: ResultTree, outputs: Sequence[Any], checks: tuple[PendingCheck, ...], on_device: bool
) -> Any:
    """The outputs of a run, in the containers in which the traced function returned them."""
    if on_device:
        return results.unpack(
            outputs, lambda array, slot: DeviceArray(Storage(array, checks), slot.python_kind)
        )
    for check in checks:
        check.enforce()
    return results.unpack(outputs, lambda array, slot: on_host(array, slot.python_kind))


def deliver_kept(
    kept: Kept, outputs: Sequence[Any], checks: tuple[PendingCheck, ...], on_device: bool
) -> None:
    """The last outputs of a run, to the places where the traced function kept their stand-ins."""
    own = outputs[len(outputs) - len(kept.values) :]
    if not on_device:
        for check in checks if own else ():
            check.enforce()
        kept.make_real([on_host(array, PythonKind.ARRAY) for array in own])
    elif own:
        kept.leave_on_device(
            [Storage(array, checks) for array in own],
            lambda storage: xla.fetch(storage.checked()),
            lambda storage, x: DeviceArray(storage, x.python_kind, x),
        )


def _run_operation(function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One NumPy call on device arrays, as a program of its own."""
    if function in (operator.getitem, operator.setitem):
        args = (args[0], _with_plain_integers(args[1]), *args[2:])
    given = {id(leaf) for leaf in trees.flatten((args, kwargs))[0]}

    def as_result(leaf: Any) -> Any:
        """A view of a device array, or an argument that is handed back, needs no run."""
        if isinstance(leaf, Traced) and isinstance(leaf.buffer, InputBuffer):
            return Unchanged(DeviceArray(leaf.buffer.target, leaf.python_kind, leaf))
        is_new = isinstance(leaf, (Traced, np.ndarray)) and id(leaf) not in given
        return leaf if is_new else Unchanged(leaf)

    recording = record(
        lambda: trees.map_leaves(as_result, dispatch.call(function, args, kwargs)),
        log=Log(warns=False),
        may_write_captured=True,
    )
    outputs, checks = Program(recording, on_device=True).run()
    for storage, array in zip(recording.written, outputs, strict=False):
        storage.array, storage.checks = array, checks
    return deliver(recording.results, outputs[len(recording.written) :], checks, on_device=True)


def _with_plain_integers(key: Any) -> Any:
    """A view outlives the trace that made it, so its position cannot be a traced value."""
    if isinstance(key, tuple):
        return tuple(map(_with_plain_integers, key))
    is_scalar = isinstance(key, DeviceArray) and key.python_kind is not PythonKind.ARRAY
    return int(key) if is_scalar and key.dtype.kind in "iu" else key
