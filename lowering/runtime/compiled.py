"""`compile`: trace once for each signature, then only run."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from lowering import xla
from lowering.passes.optimiser import LARGEST_CONSTANT
from lowering.runtime import cache
from lowering.runtime.device_array import DeviceArray, Storage, storage_buffers
from lowering.runtime.donation import Donation, positions_in
from lowering.runtime.executable import Executable, PendingCheck, shardings_of
from lowering.runtime.program_key import with_constants_for
from lowering.runtime.shortcut import Shortcut, describe
from lowering.runtime.signature import Arguments, Dynamic, overlap
from lowering.runtime.staging import deliver, refuse_writes_to_captured
from tracer.arrays.result_tree import ResultTree, Slot
from tracer.arrays.traced import stand_in_for
from tracer.base import trees
from tracer.base.errors import TracingError
from tracer.base.settings import config
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value
from tracer.recording.trace import Trace, active_scope

SIGNATURES_PER_FUNCTION = 128


class Recording(NamedTuple):
    """One trace of a function, made without the values of its arguments."""

    region: Region
    """From the run-time arguments and the captured arrays, to the written arguments and results."""
    captured: dict[Value, Any]
    written: list[int]
    """The leaves that the function writes into."""
    result_tree: ResultTree
    checks: list[PendingCheck]


def record(function: Callable[..., Any], arguments: Arguments) -> Recording:
    with Trace() as trace:
        leaves = list(arguments.leaves)
        initial: dict[int, Value] = {}
        for i, kind in enumerate(arguments.kinds):
            if isinstance(kind, Dynamic):
                initial[i] = trace.parameter(kind.type)
                leaves[i] = stand_in_for(initial[i], kind.python_kind, kind.order)
                leaves[i].writeable = kind.writeable
        # The function may rebind `leaf.buffer` by setting a shape, so hold the buffers themselves.
        buffers = {i: leaves[i].buffer for i in initial}
        args, kwargs = trees.unflatten(arguments.structure, leaves)
        result_tree, results = ResultTree.of(run_traced(function, *args, **kwargs))
        refuse_changed_containers(function, (args, kwargs), leaves, arguments.structure)
        refuse_writes_to_captured(trace)
        final = {i: buffer.read() for i, buffer in buffers.items()}
        written = [i for i in initial if final[i] is not initial[i]]
        region = trace.finish([*(final[i] for i in written), *results])
        checks = [v for buffer in storage_buffers(trace) for v in buffer.storage.checks]
        return Recording(region, dict(trace.inputs), written, result_tree, checks)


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


def _on_device(array: xla.RawArray, slot: Slot) -> DeviceArray:
    return DeviceArray(Storage(array), slot.python_kind)


class Program:
    """A recording with its executable."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, donate: tuple[int, ...] = ()
    ) -> None:
        region, captured, self._written, self._result_tree, self._verdicts = record(
            function, arguments
        )
        small = {
            value: array
            for value, array in captured.items()
            if type(array) is np.ndarray and value.size <= LARGEST_CONSTANT
        }
        large = [array for value, array in captured.items() if value not in small]
        shardings = shardings_of([*arguments.inputs, *large])
        self._donation = Donation(arguments, donate, self._written) if donate else None
        self.executable: Executable = cache.exact_executable(
            with_constants_for(region, small),
            shardings,
            self._donation.inputs if self._donation else (),
        )
        self._captured = self.executable.loaded.placed(large)

    def shortcut(self) -> Callable[[list[xla.RawArray]], Any] | None:
        """The call on device arrays that owe no error, if all that it does is compute."""
        if self._written or self._donation:
            return None
        result_tree, captured, run = self._result_tree, self._captured, self.executable.bare()
        if run is None or self._verdicts:
            return lambda inputs: deliver(
                result_tree, self.executable(inputs + captured, self._verdicts), True
            )
        return lambda inputs: result_tree.unpack(run(*inputs, *captured), _on_device)

    def __call__(self, arguments: Arguments) -> Any:
        self._refuse_overlap(arguments.leaves)
        inputs, owed = arguments.inputs + self._captured, arguments.checks + self._verdicts
        if self._donation:
            self._donation.require_unshared(arguments.leaves, inputs)
        outputs, checks = self.executable(inputs, owed)
        if self._donation:
            self._donation.complete(arguments.leaves)
        count = len(self._written)
        result = deliver(self._result_tree, (outputs[count:], checks), arguments.on_device)
        for i, array in zip(self._written, outputs, strict=False):
            _write_back(arguments.leaves[i], Storage(array, checks))
        return result

    def _refuse_overlap(self, leaves: list[Any]) -> None:
        for i in self._written:
            if any(overlap(leaves[i], other) for j, other in enumerate(leaves) if j != i):
                raise TracingError.at_line(
                    "the function writes into an argument that shares memory with another.",
                    "Pass a copy for one of them, or pass the array once and slice it inside.",
                )


def _write_back(target: Any, new: Storage) -> None:
    if not isinstance(target, DeviceArray):
        target[...] = xla.fetch(new.settled())
    elif target.steps:
        target[...] = DeviceArray(new)
    else:
        target.storage.array, target.storage.checks = new.array, new.checks


class Compiled:
    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._donate = function, donate
        self._programs: cache.Table[Program] = cache.Table(SIGNATURES_PER_FUNCTION)
        self._latest: cache.Table[Shortcut] = cache.Table(1)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_scope():
            return run_traced(self._function, *args, **kwargs)
        key: list[Any] = [config()]
        inputs: list[xla.RawArray] = []
        is_plain = not kwargs and describe(args, key, inputs) and inputs
        if is_plain and (shortcut := self._latest.get(None)) and shortcut.key == key:
            cache.count("hits")
            return shortcut.run(inputs)
        arguments = Arguments(args, kwargs)
        program = self._programs.get(arguments.signature)
        if program is None:
            program = Program(self._function, arguments, self._donate)
            self._programs.put(arguments.signature, program)
            for held in arguments.weakly_held():
                weakref.finalize(held, _forget, weakref.ref(self._programs), arguments.signature)
        else:
            cache.count("hits")
        result = program(arguments)
        if is_plain and (run := program.shortcut()):
            self._latest.put(None, Shortcut(key, run))
        return result


def _forget(table: weakref.ref[cache.Table[Program]], signature: Hashable) -> None:
    if (programs := table()) is not None:
        programs.discard(signature)


def compile(
    f: Callable[..., Any] | None = None, donate: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """`f`, traced once for each signature and run by XLA. Also a decorator.

    Arrays and floats are run-time values; any other argument is part of the signature. Captured
    values and host random draws are read once, when `f` is traced. Writes to arguments reach the
    caller, as in NumPy. XLA may reuse the memory of the device arrays in the positional arguments
    `donate`, and a later use of these raises.
    """
    if f is None:
        return functools.partial(compile, donate=donate)
    if not callable(f):
        raise TypeError(f"`compile` takes a function, not a `{type(f).__name__}`")
    return Compiled(f, positions_in(donate))
