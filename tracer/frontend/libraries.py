"""When to trace the Python of a library that also has compiled code.

That code needs real ndarrays, so a call runs as it is unless it gets a value that we cannot
replace by one.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from tracer.arrays.traced import Traced
from tracer.base.caching import cached_by_class
from tracer.base.errors import OWN_RULE, Error, TracingTypeError
from tracer.base.places import attributes_of
from tracer.base.reach import ATOMS, contents_of, is_a_librarys
from tracer.base.source import Source, public_name, treatment_of
from tracer.frontend.registry import Function
from tracer.recording.trace import lacks_values

_MOST_OBJECTS = 20_000
"""The search is nearest first. What it misses is refused when it reaches compiled code."""


def must_stay_traced(x: Any) -> bool:
    return (
        issubclass(type(x), Traced) and not x.is_known and (lacks_values() or x.carries_derivative)
    )


@cached_by_class
def _may_hold_traced(cls: type) -> bool:
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    is_open = not is_a_librarys(cls) or treatment_of(module).is_entered_on_demand
    return is_open and cls not in ATOMS and cls is not np.ndarray


def _contents(x: Any) -> Iterable[Any]:
    if type(x) in (list, tuple):
        return () if ATOMS.issuperset(map(type, x)) else x
    if str(type(x).__module__).startswith("tracer.frontend."):  # it stands for a library's object
        return attributes_of(x).values()
    return (inner for _, inner in contents_of(x))


def holds_traced(*roots: Any) -> bool:
    """Whether `roots` lead to a value that must stay traced."""
    pending, seen = deque(roots), dict[int, Any]()
    while pending and len(seen) < _MOST_OBJECTS:
        if must_stay_traced(x := pending.popleft()):
            return True
        if _may_hold_traced(cls := type(x)) and id(x) not in seen and not issubclass(cls, Traced):
            seen[id(x)] = x
            pending += _contents(x)
    return False


def is_entered_on_demand(function: Any) -> bool:
    return (
        type(function) is FunctionType and treatment_of(function.__globals__).is_entered_on_demand
    )


def python_behind(function: Function) -> Function | None:
    """The source of a library's function, behind NumPy's dispatcher if it has one."""
    plain = inspect.unwrap(function, stop=lambda f: type(f) is FunctionType)
    return plain if is_entered_on_demand(plain) else None


class Entered:
    """A library's function that is to be traced, whether it has an implementation or not."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@contextlib.contextmanager
def misfits_refused(name: str) -> Iterator[None]:
    """A library may fail only because it has got a stand-in, which no `except` must hide."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        if isinstance(error, Error):
            raise
        raise _misfit(name, error) from error


@contextlib.contextmanager
def misfits_explained() -> Iterator[None]:
    """The same for code that is not rewritten, whose calls are seen only in the traceback."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        steps = list(traceback.walk_tb(error.__traceback__))
        blamed = [
            i for i, (frame, _) in enumerate(steps) if treatment_of(frame.f_globals).is_blamed
        ]
        if isinstance(error, Error) or not blamed or blamed[-1] == len(steps) - 1:
            raise
        (caller, line), (entry, _) = steps[blamed[-1] : blamed[-1] + 2]
        is_library = treatment_of(entry.f_globals).is_entered_on_demand
        if not (is_library and holds_traced(*entry.f_locals.values())):
            raise
        raise _misfit(public_name(entry), error, Source(caller.f_code.co_filename, line)) from error


def _misfit(name: str, error: Exception, source: Source | None = None) -> TracingTypeError:
    cause = f"`{name}` has no rule, and with a traced value its code raises {error!r}."
    return TracingTypeError.at_line(cause, OWN_RULE, source)
