"""Why a call that has been observed cannot be reused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from lowering.runtime.draws import DrawRecorder
from lowering.runtime.program import Recording
from tracer import ops
from tracer.arrays.result_tree import Slot
from tracer.base.reach import reachable
from tracer.base.source import treatment_of
from tracer.guards.building import impure_attribute
from tracer.guards.kinds import Constant
from tracer.guards.matchers import ATOMS
from tracer.guards.observer import Observer

DRAWS = "it draws random numbers"
"""The next call records its draws, if nothing else is in the way."""


def of_the_run(observer: Observer, recording: Recording, functions: Sequence[Any]) -> Iterator[str]:
    """`functions` are those that its program calls on the host."""
    if observer.obstacle:
        yield observer.obstacle
    if name := impure_attribute(observer):
        yield f"it uses `{name}`"
    if recording.kept.values:
        yield "it keeps a traced value"
    if not recording.output.is_complete:
        yield "it prints something that we cannot record"
    if recording.is_finished:
        yield "it computes nothing"
    for leaf in recording.results.leaves:
        if type(leaf) not in ATOMS and not isinstance(leaf, (Slot, Constant)):
            yield f"it returns a `{type(leaf).__name__}`"
    for node in recording.region.walk():
        if node.op is ops.host_call:
            yield f"it makes a host call, at {node.source}"
    for _, x in reachable(*functions, enters_libraries=False):
        if type(x) is FunctionType and treatment_of(x.__globals__).is_blamed:
            yield f"a solver calls `{x.__qualname__}` itself"


def of_the_draws(
    observer: Observer, recording: Recording, recorder: DrawRecorder, has_twins: bool
) -> Iterator[str]:
    generators = observer.footprint.generators
    if not has_twins and generators:
        yield DRAWS
    if not recorder.are_all_recorded or not recording.needed.isdisjoint(recorder.inputs):
        yield "Python or a library needs its random draws"
    if recorder.is_state_read:
        yield "it copies a random generator"
    for found in generators:
        if not recorder.has_swapped(found.value):
            yield f"it draws from `{found.name}`"
