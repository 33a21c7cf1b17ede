"""Stand-ins that the function keeps, in an attribute, a list or a cache, must become real.

When a trace ends, each place that still holds a stand-in gets the real array.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.arrays import layout, subclasses, views
from tracer.arrays.base import PythonKind
from tracer.arrays.bounded import Bounded, is_bounded
from tracer.arrays.buffer import Buffer, InputBuffer
from tracer.arrays.rows import is_row
from tracer.arrays.takeover import remember
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.dtypes import NDArray
from tracer.base.places import Place
from tracer.base.reach import ATOMS, reachable
from tracer.ir import Value
from tracer.recording.trace import Scope, Trace, current_scope


def _live_stand_ins(trace: Trace) -> list[Traced]:
    live = [x for x in map(weakref.ref.__call__, trace.stand_ins) if x is not None]
    trace.stand_ins[:] = map(weakref.ref, live)
    return live


def _plain_stand_ins(trace: Trace) -> list[Traced]:
    return [x for x in _live_stand_ins(trace) if not is_bounded(x)]


def settle_kept(*roots: Any) -> None:
    """Settle the bounded arrays of this scope that the user's objects hold."""
    scope = current_scope()
    own = (x for x in _live_stand_ins(scope.trace) if isinstance(x, Bounded) and x.scope is scope)
    for _, x in _held(own, roots):
        if isinstance(x, Bounded):  # unless it was met before, in another place
            x.settled()


def _held(candidates: Iterable[Traced], roots: Sequence[Any]) -> list[tuple[Place | None, Traced]]:
    """Those that the user's objects hold. Others are garbage that has not been collected yet."""
    wanted = set(map(id, candidates))
    found = reachable(*roots, skip=ATOMS | {np.ndarray}) if wanted else ()
    own = ((place, x) for place, x in found if id(x.stack.array if is_row(x) else x) in wanted)
    return [(place, x) for place, x in own if x.buffer.is_readable]


def _traced_buffers(stand_ins: Iterable[Traced], scope: Scope) -> list[Buffer]:
    """Those whose contents are IR values that only `scope` has."""
    buffers = dict.fromkeys(buffer for x in stand_ins for buffer in x.buffers)
    return [b for b in buffers if _is_of(b.contents, scope)]


def _is_of(contents: Value | NDArray, scope: Scope) -> bool:
    return isinstance(contents, Value) and contents.scope in (scope, None)


def _detach_from_traced_positions(x: Traced, scope: Scope) -> None:
    """A view at traced positions becomes a copy, since NumPy cannot take its steps."""
    starts = (span.start for s in x.steps if isinstance(s, views.Window) for span in s.spans)
    is_selection = any(isinstance(step, views.Take) for step in x.steps)
    if is_selection or any(_is_of(start, scope) for start in starts):  # type: ignore[arg-type]
        x.buffer, x.steps = Buffer(x.read(), x.order), ()


class Exports:
    """What a transform's body has kept or printed. Make this at the end of that body."""

    def __init__(self, *roots: Any) -> None:
        scope = current_scope()
        settle_kept(*roots)
        candidates = [x for x in _plain_stand_ins(scope.trace) if not x.is_known]
        inner = [x for x in candidates if x.steps or _traced_buffers([x], scope)]
        held = [x for _, x in _held(inner, roots)]
        for x in held:
            _detach_from_traced_positions(x, scope)
        self._buffers, self._output = _traced_buffers(held, scope), scope.trace.output
        self._shown = [value for value in self._output.values if value.scope is scope]
        self.values = [*(buffer.read() for buffer in self._buffers), *self._shown]

    def replace_by(self, copies: Sequence[Value]) -> None:
        """With `values` as the scope around the body has them."""
        for buffer, copy in zip(self._buffers, copies, strict=False):
            buffer.contents = copy
        shown = zip(self._shown, copies[len(self._buffers) :], strict=True)
        self._output.replace_values(dict(shown))


class Kept:
    """The stand-ins that outlive a trace, and the places that hold them."""

    def __init__(self, trace: Trace, *roots: Any) -> None:
        taken = trace.taken_over or []
        self._real: dict[int, Any] = {id(x): array for _, array, x in taken}
        live = (x for x in _plain_stand_ins(trace) if not _is_of_a_device_array(x.buffer))
        self._held = [*((place, x) for place, _, x in taken), *_held(live, roots)]
        for _, x in self._held:
            _detach_from_traced_positions(x, trace)
        found = reachable(*roots) if subclasses.ALIVE else ()
        self._instances = [(p, x) for p, x in found if p and id(x) in subclasses.ALIVE]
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
        for place, x in reversed(self._instances):
            if id(x) not in self._real and (real := subclasses.made_real(x)) is not x:
                self._real[id(x)] = real
            if id(x) in self._real and place.get() is x:
                place.set(self._real[id(x)])


def _is_of_a_device_array(buffer: Buffer) -> bool:
    return isinstance(buffer, InputBuffer) and type(buffer.target) is not int


def _real(x: Traced) -> Any:
    whole = x.buffer.known()
    assert whole is not None
    real = x.on_host(whole)
    if x.python_kind is PythonKind.ARRAY and (x.buffer.owner or x.buffer.was_written):
        remember(real, whole, x.steps)
    return real
