"""One traced call, kept so that its program can run on other arguments."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.platforms.interrupts import may_never_end
from lowering.runtime import cache, draws
from lowering.runtime.back_ends import (
    HOT,
    MOST_HOT_OPS,
    BackEnd,
    Executable,
    shardings_of,
)
from lowering.runtime.device_array import deliver
from lowering.runtime.program import Program, Recording, show_output
from lowering.runtime.reuse.calls import Call
from lowering.runtime.reuse.prologue import Outdated, Prologue
from tracer import ops
from tracer.arrays.conversion import host_copy
from tracer.guards.guard import Guard
from tracer.ir import Region, Trait


class _Form(NamedTuple):
    """One way to run the call. It is replaced whole, since other threads may be using it."""

    back_end: BackEnd
    inputs: list[Any]
    """Those that follow the arguments."""
    prologue: Prologue | None
    checks_itself: bool = False


class Replay:
    def __init__(
        self,
        call: Call,
        recording: Recording,
        program: Program,
        guard: Guard,
        prologue: Prologue | None,
        recorder: draws.DrawRecorder,
    ) -> None:
        self.guard = guard
        self._form = _Form(program.back_end, program.fixed_inputs(len(call.inputs)), prologue)
        self._results, self._checks = recording.results, recording.checks
        self._messages = recording.output.for_later_calls()
        self._handles = ops.handles_among(recording.captured.values())
        self._draws = recorder.draws
        self._drawn = list(map(recording.region.parameters.index, recorder.inputs))
        will_check_itself = prologue and self._can_check_itself(recording.region, prologue)
        self._region = recording.region if will_check_itself else None
        self._counter = itertools.count(1)

    def _can_check_itself(self, region: Region, prologue: Prologue) -> bool:
        """Until its check is read, a program that does not hold must do no harm, and must end."""
        nodes = list(region.walk())
        has_effects = self._draws or any(node.op.has(Trait.HOST) for node in nodes)
        is_harmless = not (has_effects or may_never_end(region))
        return is_harmless and prologue.can_be_compiled and len(nodes) < MOST_HOT_OPS

    def _with_prologue_inside(self, region: Region, arguments: Sequence[Any]) -> _Form:
        _, inputs, prologue, _ = self._form
        assert prologue is not None
        inputs = inputs[: len(region.parameters) - len(arguments)]  # without the lifted constants
        shardings = shardings_of([*arguments, *inputs])
        back_end, _ = cache.back_end_for(prologue.inside(region), shardings)
        assert isinstance(back_end, Executable)
        return _Form(back_end, back_end.loaded.placed(inputs, len(arguments)), None, True)

    def run(self, call: Call, on_device: bool) -> Any:
        """It raises `Outdated` before it has any effect. A new trace then gives any error."""
        if (region := self._region) and next(self._counter) == HOT:
            self._form, self._region = self._with_prologue_inside(region, call.inputs), None
        back_end, fixed, prologue, checks_itself = self._form
        inputs = call.inputs + fixed
        if on_device and not call.on_device:  # the call will not wait
            inputs[: len(call.inputs)] = map(host_copy, call.inputs)
        if prologue:
            try:
                prologue.run(inputs)
            except Exception:
                raise Outdated from None
        if self._draws:
            for i, array in zip(self._drawn, draws.repeat(self._draws), strict=True):
                inputs[i] = array
        outputs, checks = back_end.run(inputs, call.checks + self._checks)
        if checks_itself and not all(check.has_passed() for check in checks):
            raise Outdated
        if self._messages:
            show_output(self._messages, outputs)
        cache.count_hit()
        return deliver(self._results, outputs, checks, on_device)


def overlaps_an_argument(call: Call, x: Any) -> bool:
    arrays = (y for y in call.inputs if type(y) is np.ndarray and isinstance(x, np.ndarray))
    return any(np.may_share_memory(x, y) for y in arrays)
