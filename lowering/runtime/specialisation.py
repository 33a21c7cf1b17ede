"""What a compiled function does for one signature."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lowering import xla
from lowering.runtime import draws
from lowering.runtime.back_ends import Run
from lowering.runtime.calls import record_call
from lowering.runtime.captures import Captures, memory_of, written_and_captured
from lowering.runtime.device_array import DeviceArray, deliver, deliver_kept
from lowering.runtime.donation import Donation
from lowering.runtime.program import Program, Recording, show_output, with_arguments_for
from lowering.runtime.signature import Arguments, overlap
from lowering.runtime.storage import Storage
from tracer.arrays.result_tree import ResultTree
from tracer.base.errors import TracingError, warn_of_slow_path
from tracer.base.source import definition_line
from tracer.recording.log import Log

Function = Callable[..., Any]


class Specialisation:
    """Runs one program, and none of the function's Python."""

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        recording: Recording,
        donate: tuple[int, ...],
        captures: Captures,
        recorder: draws.DrawRecorder,
    ) -> None:
        self._function, self._draws = function, recorder.draws
        self._written, self._results = recording.written, recording.results
        self._captured_memory = captures.memories() if self._written else {}
        self._donation = Donation(arguments, donate, self._written) if donate else None
        self._messages = recording.output.for_later_calls()
        self._has_effects = bool(self._written or self._donation or self._draws or self._messages)
        self._program = Program(
            with_arguments_for(recording, recorder.inputs),
            [*arguments.inputs, *recorder.inputs.values()],
            is_kept=True,
            donated=self._donation.inputs if self._donation else (),
        )

    def call(self, arguments: Arguments) -> Any:
        if self._has_effects:
            return self.call_with(arguments, draws.repeat(self._draws))
        outputs, checks = self._program.run(arguments.inputs, arguments.checks)
        return deliver(self._results, outputs, checks, arguments.on_device)

    def call_with(self, arguments: Arguments, drawn: Iterable[Any], shown: int = 0) -> Any:
        """The first `shown` messages have come out already, while the function was traced."""
        leaves = arguments.leaves
        for i in self._written:
            _refuse_overlap(leaves, i)
            self._refuse_if_captured(arguments, leaves[i])
        if self._donation:
            self._donation.require_unshared(leaves, arguments.inputs)
        run = self._program.run([*arguments.inputs, *drawn], arguments.checks)
        if self._donation:
            self._donation.complete(leaves)
        show_output(self._messages[shown:], run[0])
        return _delivered(run, self._results, self._written, arguments)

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


def run_once(recording: Recording, arguments: Arguments, *, has_values: bool = False) -> Any:
    """Finish the one call that was recorded. With `has_values`, its arguments were captured."""
    inputs = [] if has_values else arguments.inputs
    try:
        for i in recording.written:
            _refuse_overlap(arguments.leaves, i)
        run = Program(recording, inputs, on_device=True).run(inputs, arguments.checks)
        show_output(recording.output.pending, run[0], len(recording.kept.values))
        result = _delivered(run, recording.results, recording.written, arguments)
        deliver_kept(recording.kept, *run, arguments.on_device)
    finally:
        recording.kept.release()
    return result


class Retracing:
    """Runs the function's Python in each call, as a bare `gradient` does."""

    def __init__(self, function: Function, reason: str) -> None:
        self._function = function
        self._reason: str | None = reason

    def call(self, arguments: Arguments) -> Any:
        log = Log(warns=False)
        recording = record_call(
            self._function, arguments, with_values=True, computes_kept=True, log=log
        )
        result = run_once(recording, arguments, has_values=True)
        if reason := self._reason:
            self._reason = None
            message = f"this compiled function is traced again in each call, since {reason}"
            warn_of_slow_path(message, definition_line(self._function))
        return result


def _delivered(run: Run, results: ResultTree, written: Sequence[int], arguments: Arguments) -> Any:
    outputs, checks = run
    result = deliver(results, outputs[len(written) :], checks, arguments.on_device)
    for i, array in zip(written, outputs, strict=False):
        _write_back(arguments.leaves[i], Storage(array, checks))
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
