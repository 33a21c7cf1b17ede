"""`compile`: record once for each signature, and then only run."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from lowering import xla
from lowering.runtime import cache
from lowering.runtime.calls import record_call
from lowering.runtime.device_array import DeviceArray, deliver
from lowering.runtime.donation import Donation, positions_in
from lowering.runtime.program import Program
from lowering.runtime.recompiling import RecompileWatch
from lowering.runtime.signature import Arguments, overlap
from lowering.runtime.storage import Storage
from tracer.base.errors import TracingError
from tracer.base.transformed import Decorator, Transformed
from tracer.frontend.interception import run_traced
from tracer.recording.trace import active_scope

SIGNATURES_PER_FUNCTION = 128

P = ParamSpec("P")
R = TypeVar("R")


class Specialisation:
    """A function's program for one signature."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, donate: tuple[int, ...] = ()
    ) -> None:
        recording = record_call(function, arguments)
        self._written, self._results = recording.written, recording.results
        self._donation = Donation(arguments, donate, self._written) if donate else None
        donated = self._donation.inputs if self._donation else ()
        self.program = Program(recording, arguments.inputs, is_kept=True, donated=donated)

    def call(self, arguments: Arguments) -> Any:
        if self._written or self._donation:
            return self._call_with_effects(arguments)
        outputs, checks = self.program.run(arguments.inputs, arguments.checks)
        return deliver(self._results, outputs, checks, arguments.on_device)

    def _call_with_effects(self, arguments: Arguments) -> Any:
        leaves, written = arguments.leaves, self._written
        for i in written:
            _refuse_overlap(leaves, i)
        if self._donation:
            self._donation.require_unshared(leaves, arguments.inputs)
        outputs, checks = self.program.run(arguments.inputs, arguments.checks)
        if self._donation:
            self._donation.complete(leaves)
        result = deliver(self._results, outputs[len(written) :], checks, arguments.on_device)
        for i, array in zip(written, outputs, strict=False):
            _write_back(leaves[i], Storage(array, checks))
        return result


def _refuse_overlap(leaves: list[Any], written: int) -> None:
    if any(overlap(leaves[written], other) for i, other in enumerate(leaves) if i != written):
        raise TracingError.at_line(
            "the function writes into an argument that shares memory with another.",
            "Pass a copy for one of them, or pass the array once and slice it inside.",
        )


def _write_back(target: Any, new: Storage) -> None:
    if not isinstance(target, DeviceArray):
        target[...] = xla.fetch(new.checked())
    elif target.steps:
        target[...] = DeviceArray(new)
    else:
        target.storage.array, target.storage.checks = new.array, new.checks


class Compiled(Transformed):
    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...]) -> None:
        super().__init__(compile, function, donate)
        self._donate = donate
        self._specialisations: cache.Table[Specialisation] = cache.Table(SIGNATURES_PER_FUNCTION)
        self._recompiles = RecompileWatch(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_scope():
            return run_traced(self.__wrapped__, *args, **kwargs)
        arguments = Arguments(args, kwargs)
        specialisation = self._specialisations.get(arguments.signature)
        if specialisation is None:
            return self._specialised(arguments).call(arguments)
        cache.count_hit()
        return specialisation.call(arguments)

    def _specialised(self, arguments: Arguments) -> Specialisation:
        new = Specialisation(self.__wrapped__, arguments, self._donate)
        self._specialisations.put(arguments.signature, new)
        for held in arguments.weakly_held():
            weakref.finalize(held, _forget, weakref.ref(self._specialisations), arguments.signature)
        self._recompiles.note(arguments)
        return new


def _forget(table: weakref.ref[cache.Table[Specialisation]], signature: Hashable) -> None:
    if (specialisations := table()) is not None:
        specialisations.discard(signature)


@overload
def compile(f: Callable[P, R], donate: int | Sequence[int] = ()) -> Callable[P, R]: ...
@overload
def compile(f: None = None, donate: int | Sequence[int] = ()) -> Decorator: ...
def compile(f: Callable[..., Any] | None = None, donate: int | Sequence[int] = ()) -> Any:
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
