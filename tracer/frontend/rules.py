"""The rules for calls that take or make a bounded array.

A rule gets the NumPy function, and then its arguments as they were given. If it does not take
those, or returns NotImplemented, the usual implementation runs. That may well work, by calling
functions that have rules. If it asks for a shape, the array is settled.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracer.arrays.alignment import ignoring_padding
from tracer.arrays.bounded import is_bounded
from tracer.frontend.registry import IMPLEMENTATIONS, Function

F = TypeVar("F", bound=Function)


class Rule(NamedTuple):
    run: Function
    signature: inspect.Signature
    makes_one: Function | None
    """Tells from the arguments whether a call on plain arrays may give a bounded one."""

    def is_wanted(self, args: Any, kwargs: Any, stand_ins: Iterable[Any]) -> bool:
        return any(map(is_bounded, stand_ins)) or bool(
            self.makes_one and self.makes_one(args, kwargs)
        )

    def apply(self, function: Function, args: Any, kwargs: Any) -> Any:
        try:
            self.signature.bind(function, *args, **kwargs)
        except TypeError:
            return NotImplemented
        with ignoring_padding():
            return self.run(function, *args, **kwargs)


RULES: dict[Function, Rule] = {}
"""That of `np.ufunc` serves for each elementwise ufunc that has an implementation."""


def rule_for(function: Function) -> Rule | None:
    if function in RULES or function not in IMPLEMENTATIONS:
        return RULES.get(function)
    inner = getattr(function, "__wrapped__", function)  # SciPy may wrap its ufuncs
    return RULES[np.ufunc] if isinstance(inner, np.ufunc) and not inner.signature else None


def rule(*functions: Function, makes_one: Function | None = None) -> Callable[[F], F]:
    def register(run: F) -> F:
        RULES.update(dict.fromkeys(functions, Rule(run, inspect.signature(run), makes_one)))
        return run

    return register
