"""The one path from Python to results: `record` it, make a `Program` of that, and run it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering import xla
from lowering.passes.constants import with_constants_for
from lowering.passes.optimiser import LARGEST_CONSTANT
from lowering.runtime import cache
from lowering.runtime.back_ends import BackEnd, Executable, Interpreter, Run, shardings_of
from lowering.runtime.checks import PendingCheck
from lowering.runtime.storage import Storage
from tracer import ops
from tracer.arrays.buffer import InputBuffer
from tracer.arrays.kept import Kept, settle_kept
from tracer.arrays.result_tree import ResultTree
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.control.runtime import callee
from tracer.ir import Constant, Region, Value, checked
from tracer.recording.log import Log
from tracer.recording.output import Messages, Output, show_all
from tracer.recording.trace import Trace
from tracer.recording.values import Event


class Recording(NamedTuple):
    region: Region
    """From any run-time arguments and then the captured arrays, to the final contents of what is
    `written`, the results, and then perhaps the values for `output` and of what is `kept`."""
    captured: dict[Value, Any]
    written: list[Any]
    """The `target` of each input that was written into."""
    results: ResultTree
    needed: set[Value]
    """The captured arrays whose contents Python has asked for."""
    output: Output
    kept: Kept
    checks: list[PendingCheck]
    """Those that the captured arrays depend on."""
    is_finished: bool
    """Whether the results are constants and nothing is left to run."""
    history: list[Event]


def with_arguments_for(recording: Recording, parameters: Collection[Value]) -> Recording:
    """Let some of the captured arrays be further run-time arguments."""
    captured = {x: array for x, array in recording.captured.items() if x not in parameters}
    region = recording.region
    ordered = sorted(region.parameters, key=captured.__contains__)
    return recording._replace(
        region=Region(ordered, region.nodes, region.results), captured=captured
    )


def record(
    body: Callable[[], Any],
    *,
    log: Log | None = None,
    is_eager: bool = False,
    may_write_captured: bool = False,
    computes_kept: bool = False,
) -> Recording:
    """Trace `body()`. With `is_eager`, each operation also runs at once in NumPy."""
    with Trace(log or Log(warns=not is_eager), callee, run_region, is_eager=is_eager) as trace:
        try:
            results, values = ResultTree.of(body())
            settle_kept(body, results.leaves)
            trace.settle_aliases()
        except BaseException as error:
            if isinstance(error, Exception):
                with contextlib.suppress(Exception):  # the first error is the one to tell
                    trace.flush_output()
            Kept(trace, body).release()
            raise
        kept, output = Kept(trace, body, results.leaves), trace.output
        if computes_kept:
            values += (*output.values, *kept.values)
        else:
            kept.release()
        written: list[InputBuffer] = [b for b in trace.inputs.buffers if b.is_written]
        if not may_write_captured:
            _refuse_writes_to_captured(written)
        storages = [b.target for b in trace.inputs.buffers if isinstance(b.target, Storage)]
        checks = [check for storage in storages for check in storage.checks]
        values = [*(buffer.read() for buffer in written), *values]
        region, captured = checked("tracing", trace.finish(values)), dict(trace.inputs.arrays)
        needed, history = set(filter(trace.values.has_computed, captured)), trace.values.history
        if is_eager:
            for storage in storages:
                storage.checked()
            constants = [Constant(trace.compute(y, "the result")) for y in values]
            region, captured = Region((), (), constants), {}
    is_finished = is_eager or not (values or region.has_effects)
    targets = [buffer.target for buffer in written]
    return Recording(
        region, captured, targets, results, needed, output, kept, checks, is_finished, history
    )


def run_region(region: Region, arrays: Sequence[NDArray]) -> list[NDArray]:
    """For a loop whose results Python needs while it is being traced."""
    back_end, numbers = cache.back_end_for(
        region, shardings_of(arrays), lifts_constants=True, may_interpret=True
    )
    outputs, checks = back_end.run([*arrays, *numbers], ())
    for check in checks:
        check.enforce()
    return list(map(fetched, outputs))


def fetched(output: Any) -> NDArray:
    """The result of a run, for reading."""
    return output if isinstance(output, np.ndarray) else xla.fetch(output)


def show_output(batches: Sequence[Messages], outputs: Sequence[Any], before: int = 0) -> None:
    """The values for the messages are the last outputs, `before` so many others."""
    stop = len(outputs) - before
    start = stop - sum(len(batch.values) for batch in batches)
    show_all(batches, map(fetched, outputs[start:stop]))


def _refuse_writes_to_captured(written: Sequence[InputBuffer]) -> None:
    for buffer in written:
        if isinstance(buffer.target, Storage):
            write = buffer.read().producer
            raise TracingError.at_line(
                "the function writes into a DeviceArray that it captured.",
                "Pass the array as an argument, or write into a copy.",
                write.source if write else None,
            )


class Program:
    """A recording with the back end that runs it."""

    back_end: BackEnd

    def __init__(
        self,
        recording: Recording,
        arguments: Sequence[Any] = (),
        *,
        on_device: bool = False,
        is_kept: bool = False,
        donated: tuple[int, ...] = (),
    ) -> None:
        """`arguments` are like those of each run, and `on_device` says where results are wanted.

        A program that `is_kept` runs many times with the same captures, so those are compiled in
        or moved to the device. Any other runs once, and shares its executable with later ones
        that capture other numbers.
        """
        region, captured, self._checks = recording.region, recording.captured, recording.checks
        self._captured: list[Any] = []
        self._handles = ops.handles_among(captured.values())
        if recording.is_finished and not is_kept:
            self.back_end = Interpreter(Region((), (), region.results))
            return
        small = {x: a for x, a in captured.items() if _is_small(a)} if is_kept else {}
        arrays = [array for x, array in captured.items() if x not in small]
        shardings = shardings_of([*arguments, *arrays])
        self.back_end, numbers = cache.back_end_for(
            with_constants_for(region, small),
            shardings,
            donated,
            lifts_constants=not is_kept,
            may_interpret=not (is_kept or on_device or any(shardings)),
        )
        self._captured = (
            self.executable.loaded.placed(arrays, len(arguments)) if is_kept else arrays + numbers
        )
        if is_kept and (recycler := self.executable.loaded.recycler):
            recycler.release_with(self)

    @property
    def executable(self) -> Executable:
        assert isinstance(self.back_end, Executable), "a program that is kept is always compiled"
        return self.back_end

    def fixed_inputs(self, first: int) -> list[Any]:
        """Of one that is not kept: its inputs from number `first` on, ready for many runs."""
        inputs, back_end = self._captured[first:], self.back_end
        return back_end.loaded.placed(inputs, first) if type(back_end) is Executable else inputs

    def run(self, arguments: Sequence[Any] = (), checks: Sequence[PendingCheck] = ()) -> Run:
        inputs = [*arguments, *self._captured] if self._captured else arguments
        return self.back_end.run(inputs, [*checks, *self._checks] if self._checks else checks)


def _is_small(array: Any) -> bool:
    return type(array) is np.ndarray and array.size <= LARGEST_CONSTANT
