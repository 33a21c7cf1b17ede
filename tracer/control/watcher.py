"""End a trial before Python enters code that was not rewritten, and that may have an effect.

Calls that the source shows go through `calls`. This catches the others: a property, an operator,
or a callback from compiled code.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from tracer.base import bytecode
from tracer.base.collector import collection_paused
from tracer.base.source import BUSIEST_PACKAGES, is_standard_library, treatment_of
from tracer.recording.journal import CannotRoll, Trial, UnstableState
from tracer.recording.trace import active_trial, is_policed

_STORES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"})
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_GENERATED = frozenset({"__init__", "__new__", "__setattr__", "<lambda>"})
_COMPREHENSIONS = frozenset({"<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"})
_EFFECTS = (
    _STORES
    | _CALLS
    | {
        *("FOR_ITER", "YIELD_VALUE"),
        *("DELETE_ATTR", "DELETE_SUBSCR", "DELETE_GLOBAL", "DELETE_DEREF"),
    }
)
_SLOTS = ((sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile))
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
        is_generated = code.co_filename == "<string>" and code.co_name in _GENERATED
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


def _inspect(frame: FrameType) -> None:
    if (
        (trial := active_trial())
        and is_policed()
        and _may_have_effects(frame)
        and not _is_importing(frame)
    ):
        name = frame.f_code.co_qualname
        # What fills a cache has no effect once the first trip has done so.
        kind = UnstableState if "cached_property" in name else CannotRoll
        trial.refusal = kind(f"it runs `{name}` implicitly", "Call a plain function in its place.")
        raise trial.refusal


def _hook(frame: FrameType, event: str, argument: Any) -> None:
    if event == "call" and frame.f_globals.get("__package__") not in BUSIEST_PACKAGES:
        _inspect(frame)


def _chained(displaced: Callable[..., Any], frame: FrameType, event: str, argument: Any) -> Any:
    _hook(frame, event, argument)
    return displaced(frame, event, argument)


def _is_ours(hook: Any) -> bool:
    return hook is _hook or getattr(hook, "func", None) is _chained


def _slot() -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """The one that we have already, or else a free one, or else one whose hook we can call."""

    def preference(slot: tuple[Callable[[], Any], Any]) -> tuple[bool, ...]:
        hook = slot[0]()
        return _is_ours(hook), hook is None, callable(hook)

    return max(_SLOTS, key=preference)


@contextlib.contextmanager
def watching(trial: Trial) -> Iterator[None]:
    """Unless its code has promised to be pure."""
    get, install = _slot()
    before = get()
    with collection_paused():  # the hook would take a finaliser for the block's own code
        if not _is_ours(before) and is_policed():
            install(_hook if before is None else functools.partial(_chained, before))
        try:
            yield
        finally:
            if get() is not before:  # Python also removes a hook when it raises
                install(before)
    if trial.refusal:
        raise trial.refusal


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Suspend `watching`, for user code that another library's contract requires to be pure."""
    get, install = _slot()
    before = get()
    if _is_ours(before):
        install(None if before is _hook else before.args[0])
    try:
        yield
    finally:
        install(before)
