"""Stand-ins that the function keeps, in an attribute, a list or a cache, must become real.

When a trace ends, each place that still holds a stand-in gets the real array. A later trace that
reaches such an array takes it over: it puts a stand-in back, so that a workspace which took
traced values in the first call does so in every call.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays import layout, views
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer, InputBuffer
from tracer.arrays.traced import Traced, TracedArray
from tracer.base import trees
from tracer.base.dtypes import NDArray
from tracer.base.places import Place
from tracer.base.reach import ATOMS, reachable
from tracer.ir import Region, Tensor, Value, replay
from tracer.recording.inputs import owner_of
from tracer.recording.trace import Scope, Trace, current_scope

_LONGEST_LIST = 256
"""A longer list is a log, which would cost each trace more than the one before."""


class _Former(NamedTuple):
    """Of an ndarray that was a stand-in once."""

    array: weakref.ref[NDArray]
    whole: weakref.ref[NDArray]
    steps: tuple[views.Step, ...]


_FORMER: dict[int, _Former] = {}


def _remember(array: NDArray, whole: NDArray, steps: tuple[views.Step, ...]) -> None:
    key = id(array)
    reference = weakref.ref(array, lambda _: _FORMER.pop(key, None))
    _FORMER[key] = _Former(reference, weakref.ref(whole), steps)


def take_over(trace: Trace, *roots: Any) -> None:
    """Put stand-ins in place of the former ones that `roots` lead to."""
    trace.taken_over = []
    found = [pair for pair in reachable(*roots) if type(pair[1]) is np.ndarray] if _FORMER else []
    # A write would be missed by a view that was made since, or through a place that cannot be set.
    shared = {id(owner_of(x)) for place, x in found if place is None or id(x) not in _FORMER}
    buffers: dict[int, Buffer] = {}
    stand_ins: dict[int, Traced] = {}
    for place, array in found:
        if place is None or id(owner_of(array)) in shared or not _is_as_it_was(array):
            continue
        if type(place.owner) is list and len(place.owner) > _LONGEST_LIST:
            continue
        _, whole, steps = _FORMER[id(array)]
        memory: Any = whole()
        if id(memory) not in buffers:
            buffers[id(memory)] = Buffer(memory, layout.order_of(memory), trace)
            buffers[id(memory)].memory = memory
        if id(array) not in stand_ins:
            tensor, writeable = Tensor(array.shape, array.dtype), array.flags.writeable
            stand_ins[id(array)] = TracedArray(
                buffers[id(memory)], tensor, PythonKind.ARRAY, steps, writeable
            )
        trace.taken_over.append((place, array, stand_ins[id(array)]))
        place.set(stand_ins[id(array)])


def _is_as_it_was(array: NDArray) -> bool:
    """Its shape may have been set since."""
    _, whole, steps = _FORMER[id(array)]
    memory = whole()
    if memory is None or memory is array:
        return memory is array
    return views.view(steps, memory).__array_interface__ == array.__array_interface__ | {
        "data": (array.ctypes.data, not memory.flags.writeable)
    }


def _live_stand_ins(trace: Trace) -> list[Traced]:
    live = [x for x in map(weakref.ref.__call__, trace.stand_ins) if x is not None]
    trace.stand_ins[:] = map(weakref.ref, live)
    return live


def _held(candidates: Iterable[Traced], roots: Sequence[Any]) -> list[tuple[Place | None, Traced]]:
    """Those that the user's objects hold. Others are garbage that has not been collected yet."""
    wanted = set(map(id, candidates))
    found = reachable(*roots, skip=ATOMS | {np.ndarray}) if wanted else ()
    return [(place, x) for place, x in found if id(x) in wanted and x.buffer.is_readable]


def _traced_buffers(stand_ins: Iterable[Traced], scope: Scope) -> list[Buffer]:
    """Those whose contents are IR values that only `scope` has."""
    buffers = dict.fromkeys(buffer for x in stand_ins for buffer in x.buffers)
    return [b for b in buffers if _is_of(b.contents, scope)]


def _is_of(contents: Value | NDArray, scope: Scope) -> bool:
    return isinstance(contents, Value) and contents.scope in (scope, None)


def _detach_from_traced_positions(x: Traced, scope: Scope) -> None:
    """A view at a traced position becomes a copy, since its steps hold IR values."""
    windows = [step for step in x.steps if isinstance(step, views.Window)]
    if any(_is_of(span.start, scope) for window in windows for span in window.spans):  # type: ignore[arg-type]
        x.buffer, x.steps = Buffer(x.read(), x.order), ()


def exporter(*roots: Any) -> Callable[[Sequence[Value]], None]:
    """Call this at the end of a transform's body, and the result with its operands after it."""
    scope = current_scope()
    candidates = [x for x in _live_stand_ins(scope.trace) if not x.is_known]
    inner = [x for x in candidates if x.steps or _traced_buffers([x], scope)]
    held = [x for _, x in _held(inner, roots)]
    for x in held:
        _detach_from_traced_positions(x, scope)
    buffers = _traced_buffers(held, scope)
    region = Region(scope.parameters, scope.nodes, [b.read() for b in buffers]) if buffers else None

    def export(operands: Sequence[Value]) -> None:
        if region is not None:
            values = replay(region.only_for_results(), operands)
            for buffer, value in zip(buffers, values, strict=True):
                buffer.contents = value

    return export


class Kept:
    """The stand-ins that outlive a trace, and the places that hold them."""

    def __init__(self, trace: Trace, *roots: Any) -> None:
        taken = trace.taken_over or []
        self._real: dict[int, Any] = {id(x): array for _, array, x in taken}
        live = (x for x in _live_stand_ins(trace) if not _is_of_a_device_array(x.buffer))
        self._held = [*((place, x) for place, _, x in taken), *_held(live, roots)]
        for _, x in self._held:
            _detach_from_traced_positions(x, trace)
        self._pending = _traced_buffers((x for _, x in self._held), trace)
        self.values: list[Any] = [buffer.contents for buffer in self._pending]
        """What the program must compute for them."""
        self._workspaces = [place for place, _, x in taken if x.buffer in self._pending]
        """The places of the arrays that were taken over, and then got traced values."""

    def outermost_places(self, changed: Iterable[Place]) -> list[Place] | None:
        """The places that hold traced contents, once they are real; None unless those are distinct
        leaves of the trees in `changed` places, or workspaces."""
        traced = {id(x): x.buffer for _, x in self._held if not x.is_known}
        leaves = {place: set(map(id, trees.flatten(place.get())[0])) for place in changed}
        is_covered = traced.keys() <= set(self._real).union(*leaves.values())
        if not is_covered or len(set(traced.values())) < len(traced):
            return None
        holding = (place for place, own in leaves.items() if not own.isdisjoint(traced))
        return list(dict.fromkeys([*holding, *self._workspaces]))

    def make_real(self, outputs: Sequence[NDArray]) -> None:
        """`outputs` are the results for `values`."""
        for buffer, output in zip(self._pending, outputs, strict=True):
            if buffer.memory is None:
                order = buffer.order or layout.C_ORDER[output.ndim]
                buffer.memory = layout.blank(buffer.type, order)
            buffer.memory[...] = output
            buffer.contents = buffer.memory
        self.release()

    def leave_on_device(
        self, outputs: Sequence[Any], fetch: Callable[[Any], NDArray], view: Callable[..., Any]
    ) -> None:
        """Like `make_real`, but what was only computed becomes `view(output, stand_in)`."""
        by_buffer = dict(zip(self._pending, outputs, strict=True))
        computed = [
            x
            for _, x in self._held
            if x.buffer in by_buffer
            and not x.buffer.was_written
            and x.python_kind is not PythonKind.NUMBER
        ]
        self._real.update((id(x), view(by_buffer[x.buffer], x)) for x in computed)
        left = {x.buffer for x in computed}
        self._pending = [buffer for buffer in self._pending if buffer not in left]
        self.make_real([fetch(by_buffer[buffer]) for buffer in self._pending])

    def release(self) -> None:
        """Put back what was taken over, and replace the stand-ins whose contents are known."""
        for place, x in self._held:
            if id(x) not in self._real and x.is_known:
                self._real[id(x)] = _real(x)
            if place is not None and id(x) in self._real and place.get() is x:
                place.set(self._real[id(x)])


def _is_of_a_device_array(buffer: Buffer) -> bool:
    return isinstance(buffer, InputBuffer) and type(buffer.target) is not int


def _real(x: Traced) -> Any:
    whole = x.buffer.known()
    assert whole is not None
    real = x.on_host(whole)
    if x.python_kind is PythonKind.ARRAY and (x.buffer.owner or x.buffer.was_written):
        _remember(real, whole, x.steps)
    return real
