"""`compile`: record once for each signature, and then only run."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from lowering.runtime import cache
from lowering.runtime.calls import record_call
from lowering.runtime.captured_state import WithState
from lowering.runtime.captures import Captures
from lowering.runtime.donation import positions_in
from lowering.runtime.draws import DrawRecorder
from lowering.runtime.recompiling import RecompileWatch
from lowering.runtime.signature import Arguments
from lowering.runtime.specialisation import Retracing, Specialisation
from tracer.base.transformed import Decorator, Transformed
from tracer.frontend.interception import run_traced
from tracer.recording.trace import active_scope

SIGNATURES_PER_FUNCTION = 128

_NEEDS_DRAWS = (
    "Python or a library needs its random draws. Draw outside it, and pass the numbers in."
)
_KEEPS_VALUES = (
    "it keeps traced values in a list that grows, a cache, a new object or views of one array. "
    "Return them instead."
)

P = ParamSpec("P")
R = TypeVar("R")


class _Runner(Protocol):
    def call(self, arguments: Arguments) -> Any: ...


def _specialise(
    function: Callable[..., Any], arguments: Arguments, donate: tuple[int, ...]
) -> _Runner:
    """Trace `function` once, and choose the quickest way to run it that is right in each call."""
    captures = Captures(function, arguments)
    recorder = DrawRecorder(captures.found)
    try:
        with recorder.recording():
            recording = record_call(function, arguments)
    except Exception:
        if not recorder.may_interfere:
            raise
        recording = None  # if the error has another cause, the next run raises it again
    finally:
        recorder.rewind()
    if recording and recorder.are_all_recorded and not recording.kept.values:
        return Specialisation(function, arguments, recording, donate, recorder, captures)
    if not (recording and recorder.are_all_recorded):
        captures.roll_back()
        return Retracing(function, donate, _NEEDS_DRAWS)
    places = [*captures.changed(), *recording.kept.workspaces]
    is_plain = places and not captures.has_resized_a_list() and recording.kept.is_only_in(places)
    captures.roll_back()
    if is_plain and min(donate, default=0) >= 0:
        return WithState(function, places, functools.partial(compile, donate=donate))
    return Retracing(function, donate, _KEEPS_VALUES)


class Compiled(Transformed):
    def __init__(self, function: Callable[..., Any], donate: tuple[int, ...]) -> None:
        super().__init__(compile, function, donate)
        self._donate = donate
        self._specialisations: cache.Table[_Runner] = cache.Table(SIGNATURES_PER_FUNCTION)
        self._recompiles = RecompileWatch(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_scope():
            return run_traced(self.__wrapped__, *args, **kwargs)
        arguments = Arguments(args, kwargs)
        specialisation = self._specialisations.get(arguments.signature)
        if specialisation is None:
            return self._first_call(arguments)
        cache.count_hit()
        return specialisation.call(arguments)

    def _first_call(self, arguments: Arguments) -> Any:
        new = _specialise(self.__wrapped__, arguments, self._donate)
        self._specialisations.put(arguments.signature, new)
        for held in arguments.weakly_held():
            weakref.finalize(held, _forget, weakref.ref(self._specialisations), arguments.signature)
        self._recompiles.note(arguments)
        return new.call(arguments)


def _forget(table: weakref.ref[cache.Table[_Runner]], signature: Hashable) -> None:
    if (specialisations := table()) is not None:
        specialisations.discard(signature)


@overload
def compile(f: Callable[P, R], donate: int | Sequence[int] = ()) -> Callable[P, R]: ...
@overload
def compile(f: None = None, donate: int | Sequence[int] = ()) -> Decorator: ...
def compile(f: Callable[..., Any] | None = None, donate: int | Sequence[int] = ()) -> Any:
    """`f`, traced once for each signature and run by XLA. Also a decorator.

    Arrays and floats are run-time values; any other argument is part of the signature. Captured
    values are read once, when `f` is traced, but random draws are fresh in each call. Writes to
    arguments reach the caller, as in NumPy. XLA may reuse the memory of the device arrays in
    the positional arguments `donate`, and a later use of these raises.
    """
    if f is None:
        return functools.partial(compile, donate=donate)
    if not callable(f):
        raise TypeError(f"`compile` takes a function, not a `{type(f).__name__}`")
    return Compiled(f, positions_in(donate))
