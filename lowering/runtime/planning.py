"""A compiled function's first call for a signature, and the plan for the later ones.

The first trace is the first call: its host effects stand. What it did decides whether later calls
can skip the Python.
"""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from lowering.runtime.calls import record_call
from lowering.runtime.capture_watch import CaptureWatch, observer_for
from lowering.runtime.captured_state import WithState
from lowering.runtime.captures import Captures, Guard
from lowering.runtime.draws import DrawRecorder, generators_in
from lowering.runtime.program import Recording
from lowering.runtime.signature import Arguments
from lowering.runtime.specialisation import Retracing, Specialisation, run_once
from tracer.base.bytecode import is_rewritten, site_of
from tracer.base.errors import MergeError, TracingError
from tracer.base.source import treatment_of
from tracer.base.transformed import Transformed
from tracer.frontend.interception import run_traced
from tracer.ops.checks import require_every_branch
from tracer.recording.log import QuietLog
from tracer.recording.options import with_config
from tracer.recording.trace import current_scope

Function = Callable[..., Any]

_NEEDS_DRAWS = (
    "Python or a library needs its random draws. Draw outside it, and pass the numbers in."
)
_KEEPS_STATE = (
    "it keeps traced values, and Python needs them, or they are not all in plain attributes and "
    "items, or it also changes other state. Pass the state in, and return it."
)


class Runner(Protocol):
    def call(self, arguments: Arguments) -> Any: ...


class Plan(NamedTuple):
    runner: Runner
    guard: Guard | None = None
    """The plan is void once this fails, as when a generator has been replaced."""
    watch: CaptureWatch | None = None


class FirstCall:
    """`plan` is None if the next call is to be a first one again."""

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        donate: tuple[int, ...],
        compile: Callable[..., Function],
        *,
        has_state: bool,
    ) -> None:
        """With `has_state`, `function` is one whose captured state has become its arguments."""
        self._function, self._arguments, self._donate = function, arguments, donate
        self._compile, self._has_state = compile, has_state
        self._captures = Captures(function, arguments)
        self._recorder = DrawRecorder(self._captures.found)
        self._observer = observer_for(function, arguments, self._recorder.originals)
        self.plan: Plan | None = None
        self.finish: Callable[[], Any]
        """Runs the program, and returns the call's result."""

    @property
    def swaps_generators(self) -> bool:
        return self._recorder.has_twins

    def trace(self) -> None:
        function, arguments = self._function, self._arguments
        try:
            with self._recorder.recording(self._captures.search), self._observer:
                log = QuietLog() if self._recorder.has_twins else None
                recording = record_call(function, arguments, computes_kept=True, log=log)
            if self._has_state or self._recorder.draws:  # then there is another way
                require_every_branch(recording.region)
        except Exception as error:
            self._try_another_way(error)
        else:
            self.finish = functools.partial(run_once, recording, arguments)
            self._make_plan(recording)

    def _try_another_way(self, error: Exception) -> None:
        """Our own stand-ins may be to blame, so undo what can be undone, and start again."""
        is_ours = isinstance(error, (TracingError, TypeError))
        if is_ours and (self._has_state or self._recorder.draws):
            reason = _KEEPS_STATE if self._has_state else _NEEDS_DRAWS
            runner: Runner = Retracing(self._function, reason)
        elif isinstance(error, MergeError) and not isinstance(self._function, _Unrolled):
            runner = _Calling(self._compile(_Unrolled(self._function, error)))
        elif _is_from_a_built_in(error) and not isinstance(self._function, _Rewritten):
            runner = _Calling(self._compile(_Rewritten(self._function)))
        else:
            raise error
        self._recorder.rewind()
        self._captures.roll_back()
        self.plan, self.finish = Plan(runner), functools.partial(runner.call, self._arguments)

    def _make_plan(self, recording: Recording) -> None:
        function, captures, recorder = self._function, self._captures, self._recorder
        if not recording.kept.values:
            recording.kept.release()
        changed = captures.changed() if recording.kept.values or self._has_state else {}
        if not (recorder.are_all_recorded and recording.needed.isdisjoint(recorder.inputs)):
            self.plan = Plan(Retracing(function, _NEEDS_DRAWS))
        elif recording.kept.values:
            places = recording.kept.outermost_places(changed)
            if not places or captures.has_resized_a_list() or min(self._donate, default=0) < 0:
                self.plan = Plan(Retracing(function, _KEEPS_STATE))
            else:
                with_state = functools.partial(self._compile, has_state=True)
                guard = captures.guard(place.owner for place in places)
                self.plan = Plan(WithState(function, places, with_state), guard)
        elif self._has_state and (changed or captures.has_resized_a_list()):
            self.plan = Plan(Retracing(function, _KEEPS_STATE))
        elif generators_in(captures.search()).keys() <= recorder.generators.keys():
            own = Specialisation(
                function, self._arguments, recording, self._donate, captures, recorder
            )
            used = [draw.generator for draw in recorder.draws]
            state = self._arguments.leaves if self._has_state else ()
            watch = CaptureWatch.of(self._observer, self._arguments.roots(function), state)
            self.plan = Plan(own, captures.guard(used) if used else None, watch)
            self.finish = functools.partial(
                own.call_with,
                self._arguments,
                recorder.inputs.values(),
                len(recording.output.shown),
            )


class _Calling(NamedTuple):
    function: Function

    def call(self, arguments: Arguments) -> Any:
        return self.function(*arguments.tree[0], **arguments.tree[1])


def _is_from_a_built_in(error: Exception) -> bool:
    """Whether compiled code wanted a truth value, as `max` does under another name."""
    if not isinstance(error, TracingError) or "a Python condition" not in str(error):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [frame for frame in frames if treatment_of(frame.f_globals).is_rewritten]
    return bool(own) and not is_rewritten(own[-1].f_code) and site_of(own[-1]).is_call


class _Rewritten(Transformed):
    """As under `ad.trace`, which sees what each call calls."""

    def __init__(self, function: Function) -> None:
        super().__init__(_Rewritten, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with current_scope().trace.within(is_under_trace=True):
            return run_traced(self.__wrapped__, *args, **kwargs)


class _Unrolled(Transformed):
    """As with `auto_trace` off. A loop that is unrolled keeps the identities of its objects."""

    def __init__(self, function: Function, error: MergeError) -> None:
        super().__init__(_Unrolled, function)
        self._error_type, self._message = type(error), str(error)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            with with_config(auto_trace=False):
                return run_traced(self.__wrapped__, *args, **kwargs)
        except TracingError:
            raise self._error_type(self._message) from None
