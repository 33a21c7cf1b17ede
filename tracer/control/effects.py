"""Abort a trial before it has a host side effect: it runs once, where Python may run it often."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

import numpy as np

from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, Flat
from tracer.base.bytecode import RUNTIME, is_rewritten
from tracer.base.source import treatment_of
from tracer.base.transformed import Transformed
from tracer.control import captured
from tracer.frontend.interception import is_intercepted
from tracer.frontend.python_math import BUILTINS
from tracer.recording.journal import CannotRoll
from tracer.recording.options import ConfigScope
from tracer.recording.trace import active_trial, current_scope

T = TypeVar("T")

_PURE: set[Any] = {
    *(abs, all, any, bool, callable, complex, dict, divmod, enumerate, float, getattr, hasattr),
    *(int, isinstance, issubclass, len, list, map, max, min, pow, range, reversed, round, slice),
    *(sorted, sum, super, tuple, type, zip, functools.partial, functools.reduce),
    *BUILTINS.values(),
    *(np.dtype, np.errstate, np.finfo, np.iinfo, np.isscalar, np.issubdtype, np.ix_, np.ndindex),
    *(np.diag_indices, np.tril_indices, np.triu_indices, np.broadcast_shapes),
}
_READING_METHODS = {
    dict: {"copy", "get", "items", "keys", "values"},
    list: {"copy", "count", "index"},
    np.ndarray: {
        *("all", "any", "astype", "conj", "copy", "dot", "flatten", "item", "max", "mean", "min"),
        *("ravel", "reshape", "squeeze", "std", "sum", "swapaxes", "tolist", "transpose"),
    },
}
_IMMUTABLE = (*PYTHON_NUMBERS, str, bytes, tuple, frozenset, range, np.generic, type(None))
_EFFECTS = ("CALL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF")


def are_refused() -> bool:
    """Whether host effects abort a trial: under `ad.trace`, but not in the combinators alone."""
    return current_scope().trace.context.rewrite is not None


def refuse_effect(what: str) -> None:
    if active_trial():
        raise CannotRoll(what)


def note_created(x: T) -> T:
    """Note that the trial created the container or iterator `x`, and so may mutate it."""
    if trial := active_trial():
        trial.created[id(x)] = x
    return x


def require_local(x: T) -> T:
    """Return `x`, which is about to be mutated. Abort the trial if it did not create `x`."""
    trial = active_trial()
    if trial and not isinstance(x, (ArrayLike, Flat, *_IMMUTABLE)) and id(x) not in trial.created:
        raise CannotRoll(f"it changes a `{type(x).__name__}` from outside")
    return x


class _Updating:
    """Proxy for `owner` in `owner.x += y` or `owner[k] += y`.

    An array is updated in place and then stored back, which does not count as mutating `owner`.
    """

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "_owner", owner)

    def __getattr__(self, name: str) -> Any:
        return require_local(getattr(self._owner, name))

    def __getitem__(self, key: Any) -> Any:
        return require_local(self._owner[key])

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not getattr(self._owner, name):
            setattr(require_local(self._owner), name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if value is not self._owner[key]:
            require_local(self._owner)[key] = value


def updating(owner: Any) -> Any:
    return (
        _Updating(owner) if active_trial() and not isinstance(owner, (ArrayLike, Flat)) else owner
    )


def indexed(x: Any) -> Any:
    """Prepare `x` for `x[key]`. On a `defaultdict` that is a mutation, as it may add a key."""
    return require_local(x) if isinstance(x, defaultdict) else captured.indexable(x)


def require_local_iterator(x: T) -> T:
    return require_local(x) if isinstance(x, Iterator) else x


def require_pure_context(manager: T) -> T:
    if not isinstance(manager, (np.errstate, ConfigScope)):
        refuse_effect("it has a `with` block")
    return manager


def _is_record(cls: Any) -> bool:
    if not isinstance(cls, type):
        return False
    is_plain_dataclass = dataclasses.is_dataclass(cls) and not hasattr(cls, "__post_init__")
    return is_plain_dataclass or issubclass(cls, BaseException) or hasattr(cls, "_fields")


def _is_pure(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    trial = active_trial()
    if owner is not None and (isinstance(owner, (ArrayLike, Flat, *_IMMUTABLE)) or owner is math):
        return True
    if name in _READING_METHODS.get(type(owner), ()) or (trial and id(owner) in trial.created):
        return True
    is_listed = any(function is pure for pure in _PURE) or isinstance(function, np.ufunc)
    return is_listed or _is_record(function)


def _is_ours(function: Any) -> bool:
    """Whether `function` is ours. Those have no effects, and check the user code that they call."""
    package = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
    return package in ("autodiff", "tracer") or isinstance(
        getattr(function, "__func__", function), Transformed
    )


def policed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Guard a function that cannot be rewritten: a trial may call it only if it is pure."""
    if not active_trial() or is_intercepted(function) or _is_ours(function):
        return function
    if not _is_pure(function):
        raise CannotRoll(f"it calls `{getattr(function, '__name__', function)}`")

    def call(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()):
            require_local_iterator(x)
            if callable(x) and not isinstance(x, type) and not hasattr(x, "__code__"):
                policed(x)
        result = function(*args, **kwargs)
        is_new = (
            function in (list, dict, sorted) or isinstance(result, Iterator) or _is_record(function)
        )
        return note_created(result) if is_new else result

    return function if function is super else call


@functools.lru_cache(maxsize=4096)
def _is_safe(code: CodeType) -> bool:
    if is_rewritten(code):
        return True
    if (code.co_filename, code.co_name) in (("<string>", "__init__"), ("<string>", "<lambda>")):
        return True  # the constructor of a dataclass or a named tuple
    return not any(
        i.opname in (*_EFFECTS, "CALL_KW", "CALL_FUNCTION_EX") for i in dis.get_instructions(code)
    )


def _is_import_hook(frame: FrameType | None) -> bool:
    while frame is not None and RUNTIME not in frame.f_code.co_freevars:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _profile_hook(frame: FrameType, event: str, _: Any) -> None:
    if event != "call" or not treatment_of(frame.f_globals).is_policed or _is_safe(frame.f_code):
        return
    if not _is_import_hook(frame):
        raise CannotRoll(f"it runs `{frame.f_code.co_name}` implicitly")


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Abort on impure user code that is called implicitly: properties, operators, callbacks."""
    before = sys.getprofile()
    is_free = before in (None, _profile_hook)  # a real profiler is left alone
    if is_free and (are_refused() or before):
        sys.setprofile(_profile_hook)
    try:
        yield
    finally:
        if is_free:
            sys.setprofile(before)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Suspend `watching`, for user code that another library's contract requires to be pure."""
    is_watching = sys.getprofile() is _profile_hook
    if is_watching:
        sys.setprofile(None)
    try:
        yield
    finally:
        if is_watching:
            sys.setprofile(_profile_hook)
