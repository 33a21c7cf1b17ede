"""End a trial before Python enters code that was not rewritten, and that may have an effect.

Calls that the source shows go through `calls`. This catches the others: a property, an operator,
or a callback from compiled code.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from tracer.base import bytecode
from tracer.base.source import is_standard_library, treatment_of
from tracer.recording.journal import CannotRoll, Trial, UnstableState
from tracer.recording.trace import active_trial, current_scope

_STORES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"})
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_COMPREHENSIONS = frozenset({"<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"})
_EFFECTS = (
    _STORES
    | _CALLS
    | {
        *("FOR_ITER", "YIELD_VALUE"),
        *("DELETE_ATTR", "DELETE_SUBSCR", "DELETE_GLOBAL", "DELETE_DEREF"),
    }
)
_SLOTS = ((sys.getprofile, sys.setprofile), (sys.gettrace, sys.settrace))
"""Either hook sees every call. A profiler, a debugger or a coverage tool may have one."""


@functools.lru_cache(maxsize=4096)
def _has_any(code: CodeType, opnames: frozenset[str]) -> bool:
    return any(
        i.opname in opnames or (opnames is _EFFECTS and bytecode.is_augmented(i))
        for i in dis.get_instructions(code)
    )


def _may_have_effects(frame: FrameType) -> bool:
    code, names, caller = frame.f_code, frame.f_globals, frame.f_back
    is_from_the_user = caller is not None and treatment_of(caller.f_globals).is_policed
    if treatment_of(names).is_policed:
        # What `dataclass` and `namedtuple` generate only fills the new object.
        is_generated = code.co_filename == "<string>" and code.co_name in ("__init__", "<lambda>")
        if bytecode.is_rewritten(code) or (is_generated and not is_from_the_user):
            return False
        if code.co_name in _COMPREHENSIONS:  # the code around it has vetted what it runs over
            return _has_any(code, _CALLS)
        return _has_any(code, _EFFECTS) or code.co_name == "__iter__"  # it may give an older one
    return is_from_the_user and is_standard_library(names) and _has_any(code, _STORES)


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and not bytecode.is_rewritten(frame.f_code):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


class _Hook:
    def __init__(self, displaced: Callable[..., Any] | None) -> None:
        self.displaced = displaced

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "call" and _may_have_effects(frame) and not _is_importing(frame):
            trial = active_trial()
            if trial is not None:
                name = frame.f_code.co_qualname
                # What fills a cache has no effect once the first trip has done so.
                kind = UnstableState if "cached_property" in name else CannotRoll
                trial.refusal = kind(f"it runs `{name}` implicitly")
                raise trial.refusal
        return self.displaced and self.displaced(frame, event, argument)


def _slot() -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """The one that we have already, or else a free one, or else one whose hook we can call."""

    def preference(slot: tuple[Callable[[], Any], Any]) -> tuple[bool, ...]:
        hook = slot[0]()
        return type(hook) is _Hook, hook is None, callable(hook)

    return max(_SLOTS, key=preference)


@contextlib.contextmanager
def watching(trial: Trial) -> Iterator[None]:
    """Under `ad.trace`. The functions of the combinators alone are promised to be pure."""
    get, install = _slot()
    before = get()
    if type(before) is not _Hook and current_scope().trace.context.rewrite:
        install(_Hook(before))
    was_collecting = gc.isenabled()
    gc.disable()  # the hook would take a finaliser for the block's own code
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        install(before)  # also ours, which Python removes when it raises
    if trial.refusal:
        raise trial.refusal


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Suspend `watching`, for user code that another library's contract requires to be pure."""
    get, install = _slot()
    before = get()
    if type(before) is _Hook:
        install(before.displaced)
    try:
        yield
    finally:
        install(before)
