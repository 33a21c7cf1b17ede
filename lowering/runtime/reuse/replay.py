"""One traced call, kept so that its program can run on other arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.platforms.interrupts import may_never_end
from lowering.runtime import cache, draws
from lowering.runtime.back_ends import Executable, Interpreter, shardings_of
from lowering.runtime.device_array import deliver
from lowering.runtime.program import Program, Recording, show_output
from lowering.runtime.reuse.calls import Call
from lowering.runtime.reuse.prologue import Outdated, Prologue
from tracer import ops
from tracer.arrays.conversion import host_copy
from tracer.guards.guard import Guard
from tracer.ir import Region, Trait

HOT = 500
"""After so many calls, NumPy has spent about as long on an op as XLA would take to compile it."""


class Replay:
    def __init__(
        self,
        call: Call,
        recording: Recording,
        program: Program,
        guard: Guard,
        prologue: Prologue | None,
        recorder: draws.DrawRecorder | None,
    ) -> None:
        self.guard, self._prologue, self._back_end = guard, prologue, program.back_end
        self._results, self._checks = recording.results, recording.checks
        self._messages = recording.output.for_later_calls()
        self._handles = ops.handles_among(recording.captured.values())
        self._draws = recorder.draws if recorder else []
        parameters, count = recording.region.parameters, len(call.inputs)
        self._drawn = list(map(parameters.index, recorder.inputs)) if recorder else []
        self._inputs = program.fixed_inputs(count)
        """Those that follow the arguments."""
        self.nbytes = sum(x.nbytes for x in self._inputs) + (prologue.nbytes if prologue else 0)
        self._count, self._checks_itself = 0, False
        self._to_compile = self._faster_form(recording.region)

    def _faster_form(self, region: Region) -> Region | None:
        """What XLA should run, once the call is hot."""
        prologue = self._prologue
        # Until its check is read, a program that does not hold must do no harm, and must end.
        has_host_calls = any(node.op.has(Trait.HOST) for node in region.walk())
        is_harmless = not (self._draws or has_host_calls or may_never_end(region))
        if prologue and is_harmless and prologue.can_be_compiled:
            return region
        return region if type(self._back_end) is Interpreter and not prologue else None

    def _compile(self, arguments: Sequence[Any]) -> None:
        region, self._to_compile = self._to_compile, None
        assert region is not None
        inputs = self._inputs[: len(region.parameters) - len(arguments)]
        whole = self._prologue.inside(region) if self._prologue else region
        back_end, _ = cache.back_end_for(whole, shardings_of([*arguments, *inputs]))
        assert isinstance(back_end, Executable)
        self._back_end, self._inputs = back_end, back_end.loaded.placed(inputs, len(arguments))
        self._prologue, self._checks_itself = None, self._prologue is not None

    def run(self, call: Call, on_device: bool) -> Any:
        """It raises `Outdated` before it has any effect. A new trace then gives any error."""
        self._count += 1
        if self._to_compile and self._count >= HOT:
            self._compile(call.inputs)
        inputs = [*call.inputs, *self._inputs]
        if on_device and not call.on_device:  # the call will not wait
            inputs[: len(call.inputs)] = map(host_copy, call.inputs)
        if self._prologue:
            try:
                self._prologue.run(inputs)
            except Exception:
                raise Outdated from None
        if self._draws:
            for i, array in zip(self._drawn, draws.repeat(self._draws), strict=True):
                inputs[i] = array
        inherited = [*call.checks, *self._checks] if self._checks else call.checks
        outputs, checks = self._back_end.run(inputs, inherited)
        if self._checks_itself and not all(check.has_passed() for check in checks):
            raise Outdated
        if self._messages:
            show_output(self._messages, outputs)
        cache.count_hit()
        return deliver(self._results, outputs, checks, on_device)


def overlaps_an_argument(call: Call, x: Any) -> bool:
    arrays = (y for y in call.inputs if type(y) is np.ndarray and isinstance(x, np.ndarray))
    return any(np.may_share_memory(x, y) for y in arrays)
