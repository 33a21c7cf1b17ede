"""What a compiled function does for one signature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowering import xla
from lowering.runtime import draws
from lowering.runtime.calls import record_call
from lowering.runtime.captures import Captures, memory_of, written_and_captured
from lowering.runtime.device_array import DeviceArray, deliver, deliver_kept
from lowering.runtime.donation import Donation
from lowering.runtime.program import Program, Recording
from lowering.runtime.signature import Arguments, overlap
from lowering.runtime.storage import Storage
from tracer.base.errors import TracingError, warn_of_slow_path
from tracer.base.source import definition_line

Function = Callable[..., Any]


class Specialisation:
    """Runs one program, and none of the function's Python."""

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        recording: Recording,
        donate: tuple[int, ...] = (),
        recorder: draws.DrawRecorder | None = None,
        captures: Captures | None = None,
    ) -> None:
        """Without `captures`, it serves only the call that was recorded."""
        self._function = function
        self._written, self._results = recording.written, recording.results
        self._kept = None if captures else recording.kept
        self._draws = recorder.draws if recorder else []
        self._captured_memory = captures.memories() if captures and self._written else {}
        self._donation = Donation(arguments, donate, self._written) if donate else None
        self._has_effects = bool(self._written or self._donation or self._draws or self._kept)
        self._program = Program(
            recording,
            [*arguments.inputs, *(recorder.inputs if recorder else ())],
            on_device=True,
            is_kept=captures is not None,
            donated=self._donation.inputs if self._donation else (),
        )

    def call(self, arguments: Arguments) -> Any:
        if self._has_effects:
            return self._call_with_effects(arguments)
        outputs, checks = self._program.run(arguments.inputs, arguments.checks)
        return deliver(self._results, outputs, checks, arguments.on_device)

    def _call_with_effects(self, arguments: Arguments) -> Any:
        leaves, written = arguments.leaves, self._written
        for i in written:
            _refuse_overlap(leaves, i)
            self._refuse_if_captured(arguments, leaves[i])
        if self._donation:
            self._donation.require_unshared(leaves, arguments.inputs)
        inputs = [*arguments.inputs, *draws.repeat(self._draws)]
        outputs, checks = self._program.run(inputs, arguments.checks)
        if self._donation:
            self._donation.complete(leaves)
        result = deliver(self._results, outputs[len(written) :], checks, arguments.on_device)
        for i, array in zip(written, outputs, strict=False):
            _write_back(leaves[i], Storage(array, checks))
        if self._kept:
            deliver_kept(self._kept, outputs, checks, arguments.on_device)
        return result

    def _refuse_if_captured(self, arguments: Arguments, written: Any) -> None:
        """The function may want only the shape of the other name, so trace it again to see."""
        key = id(memory_of(written))
        if key not in self._captured_memory:
            return
        captures = Captures(self._function, arguments)
        recorder = draws.DrawRecorder(captures.found)
        try:
            with captures.forbidding(written):
                record_call(self._function, arguments)
        except (TypeError, ValueError):  # compiled code could not take the stand-in
            raise written_and_captured(definition_line(self._function)) from None
        finally:
            recorder.rewind()
        del self._captured_memory[key]


class Retracing:
    """Runs the function's Python in each call, as a bare `gradient` does."""

    def __init__(self, function: Function, donate: tuple[int, ...], reason: str) -> None:
        self._function, self._donate = function, donate
        self._reason: str | None = reason

    def call(self, arguments: Arguments) -> Any:
        recording = record_call(self._function, arguments, computes_kept=True)
        try:
            once = Specialisation(self._function, arguments, recording, self._donate)
            result = once.call(arguments)
        finally:
            recording.kept.release()
        if reason := self._reason:
            self._reason = None
            message = f"this compiled function is traced again in each call, since {reason}"
            warn_of_slow_path(message, definition_line(self._function))
        return result


def _refuse_overlap(leaves: Sequence[Any], written: int) -> None:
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
