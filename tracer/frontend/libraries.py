"""When to trace the Python of a library that also has compiled code.

That code needs real ndarrays, so a call runs as it is unless it gets a value that we cannot
replace by one.
"""

from __future__ import annotations

import inspect
import itertools
from types import FunctionType
from typing import Any

from tracer.arrays.traced import Traced
from tracer.base.reach import reachable
from tracer.base.source import treatment_of
from tracer.frontend.registry import Function
from tracer.recording.trace import lacks_values

_MOST_OBJECTS = 3000
"""The search is nearest first. What it misses is refused when it reaches compiled code."""


def must_stay_traced(x: Any) -> bool:
    return (
        issubclass(type(x), Traced) and not x.is_known and (lacks_values() or x.carries_derivative)
    )


def holds_traced(*roots: Any) -> bool:
    """Whether `roots` lead to a value that must stay traced."""
    found = (x for _, x in itertools.islice(reachable(roots), _MOST_OBJECTS))
    return any(map(must_stay_traced, found))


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
