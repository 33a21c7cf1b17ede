"""One traced call, kept so that its program can run on other arguments."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.platforms.interrupts import may_never_end
from lowering.runtime import cache, draws
from lowering.runtime.back_ends import BackEnd, Executable, Interpreter, shardings_of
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
_MOST_OPS = 20_000
"""XLA's time to compile grows faster than the length of a program."""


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
        self._region = recording.region if self._could_be_faster(recording.region) else None
        self._counter = itertools.count(1)

    def _could_be_faster(self, region: Region) -> bool:
        """Whether XLA could take over what NumPy does, once the call is hot."""
        back_end, _, prologue, _ = self._form
        if not (prologue or type(back_end) is Interpreter):
            return False
        nodes = list(region.walk())
        # Until its check is read, a program that does not hold must do no harm, and must end.
        has_effects = self._draws or any(node.op.has(Trait.HOST) for node in nodes)
        is_harmless = not (has_effects or may_never_end(region))
        return len(nodes) < _MOST_OPS and (
            not prologue or (is_harmless and prologue.can_be_compiled)
        )

    def _compiled(self, region: Region, arguments: Sequence[Any]) -> _Form:
        _, inputs, prologue, _ = self._form
        inputs = inputs[: len(region.parameters) - len(arguments)]  # without the lifted constants
        whole = prologue.inside(region) if prologue else region
        back_end, _ = cache.back_end_for(whole, shardings_of([*arguments, *inputs]))
        assert isinstance(back_end, Executable)
        return _Form(back_end, back_end.loaded.placed(inputs, len(arguments)), None, bool(prologue))

    def run(self, call: Call, on_device: bool) -> Any:
        """It raises `Outdated` before it has any effect. A new trace then gives any error."""
        if (region := self._region) and next(self._counter) == HOT:
            self._form, self._region = self._compiled(region, call.inputs), None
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
