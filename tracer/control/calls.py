"""What rewritten code calls in place of each function that it names."""

from __future__ import annotations

import abc
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from tracer.base.source import treatment_of
from tracer.control import builtin_calls, captured, purity
from tracer.control.merging import is_plain_class
from tracer.control.stores import note_created
from tracer.control.syntax.sources import rewritten
from tracer.frontend.builtin_functions import traced_form
from tracer.frontend.interception import intercepted
from tracer.recording.trace import active_scope, active_trial

Function = Callable[..., Any]

_TAKE_A_FUNCTION = {
    **dict.fromkeys(map(id, (map, filter, functools.reduce, itertools.starmap)), 0),
    **dict.fromkeys(map(id, (max, min, sorted)), "key"),
}
"""Compiled functions that call one of their arguments, with its position or its keyword."""


def _is_rewritable(function: Any) -> bool:
    return type(function) is FunctionType and treatment_of(function.__globals__).is_rewritten


def _rewritten(function: FunctionType) -> FunctionType | None:
    return rewritten(function, sys.modules[f"{__package__}.runtime"])  # which imports this module


def lacks_source(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return _is_rewritable(function) and _rewritten(function) is None


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if active_scope() is None:
        return function
    cls = type(function)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is MethodType and _is_rewritable(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if _is_rewritable(call := _special(cls, "__call__")):
        return MethodType(callee(call), function)
    if _is_rewritable(function) and (converted := _rewritten(function)):
        return converted
    if isinstance(function, type) and _is_constructed_plainly(function):
        return functools.partial(_construct, function)
    return _compiled_callee(function)


def _special(cls: type, name: str) -> Any:
    """A special method as Python looks it up: in the class alone, and not yet bound."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


@functools.lru_cache(maxsize=1024)
def _getters(cls: Any) -> dict[str, Any]:
    """The properties of `cls` that can be rewritten. With `__getattr__`, Python does more."""
    if hasattr(cls, "__getattr__") or cls.__getattribute__ is not object.__getattribute__:
        return {}
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return {
        name: x for name, x in members.items() if type(x) is property and _is_rewritable(x.fget)
    }


class _WithProperties:
    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattribute__(self, name: str) -> Any:
        owner = object.__getattribute__(self, "owner")
        cls: Any = type(owner)
        getter = _getters(cls).get(name)
        is_current = getter is not None and getter is _special(cls, name)
        return callee(getter.fget)(owner) if getter and is_current else getattr(owner, name)


def reading(owner: Any) -> Any:
    """What to read an attribute of in place of `owner`, so that a property is a call too."""
    cls: Any = type(owner)
    return _WithProperties(owner) if type(cls) in (type, abc.ABCMeta) and _getters(cls) else owner


def _compiled_callee(function: Any) -> Any:
    target = intercepted(captured.method(function))
    call = traced_form(target)
    if active_trial() and not _only_fills_a_new_object(function):
        call = purity.screened(target, call)
    where = _TAKE_A_FUNCTION.get(id(function), "key" if _is_list_sort(function) else None)
    if where is not None:
        call = functools.partial(_with_callee_at, where, call)
    return builtin_calls.staged(function, call)


def _is_list_sort(function: Any) -> bool:
    return type(getattr(function, "__self__", None)) is list and function.__name__ == "sort"


def _with_callee_at(where: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if where == 0 and args and callable(args[0]):
        args = (callee(args[0]), *args[1:])
    elif callable(kwargs.get(where)):
        kwargs[where] = callee(kwargs[where])
    return function(*args, **kwargs)


def _only_fills_a_new_object(function: Any) -> bool:
    """As `super().__init__()` does once it reaches `object`."""
    return getattr(function, "__objclass__", None) is object and function.__name__ == "__init__"


def _is_constructed_plainly(cls: type) -> bool:
    return type(cls).__call__ is type.__call__ and is_plain_class(cls)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cls(*args, **kwargs)`, with a constructor that is called like any other function."""
    initialise = _special(cls, "__init__")
    if cls is SimpleNamespace or initialise is object.__init__:
        return note_created(cls(*args, **kwargs))
    if _is_rewritable(initialise) and _rewritten(initialise):
        new = note_created(object.__new__(cls))
        if (result := callee(initialise)(new, *args, **kwargs)) is not None:
            raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
        return new
    if active_trial():
        if not dataclasses.is_dataclass(cls):
            purity.require_pure(cls)
        for field in dataclasses.fields(cls):
            if field.default_factory is not dataclasses.MISSING and field.name not in kwargs:
                purity.require_pure_or_watched(field.default_factory)
    return note_created(cls(*args, **kwargs))
