"""What rewritten code calls in place of each function that it names."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import math
from collections import deque
from collections.abc import Callable
from types import FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, is_open_subclass
from tracer.arrays.traced import TracedArray
from tracer.control import (
    builtin_calls,
    captured,
    deferred,
    draws,
    host,
    library_calls,
    lists,
    messages,
    objects,
    producers,
    purity,
    queues,
    reflection,
    templates,
)
from tracer.control.merging import is_plain_class
from tracer.control.overloads import is_rewritable, own_method, special
from tracer.control.stores import note_created
from tracer.control.syntax.sources import as_written, rewritten
from tracer.frontend import subclass_calls
from tracer.frontend.builtin_functions import traced_form
from tracer.frontend.interception import intercept_for_plain_code
from tracer.frontend.libraries import Entered
from tracer.frontend.wrappers import Wrapper, intercepted, is_intercepted, original
from tracer.recording.trace import (
    active_scope,
    current_scope,
    is_policed,
    is_rewriting,
)

Function = Callable[..., Any]

_POST_INIT = "the arguments of __post_init__"
_TAKE_A_FUNCTION = {
    **dict.fromkeys(map(id, (map, filter, functools.reduce, itertools.starmap)), 0),
    **dict.fromkeys(map(id, (max, min, sorted)), "key"),
}
"""Compiled functions that call one of their arguments, with its position or its keyword."""


_SPECIAL_CALLS = (
    lists.growing,
    queues.rearranging,
    deferred.formatting,
    messages.showing,
    draws.drawing,
    producers.consuming,
    builtin_calls.staged,
    reflection.revealing,
)
"""Each takes a function and what would be called for it, and returns what to call."""
_SPECIAL_THOUGH_INTERCEPTED = set(map(id, (math.fsum, math.floor, math.ceil, np.fromiter)))
_METHODS_OF_ARRAYS = {
    x for name, x in vars(ArrayLike).items() if type(x) is FunctionType and name[0] != "_"
}
_CALL_A_SPECIAL_METHOD = {id(f): f.__name__ for f in (abs, bool, iter, len, next)}


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if not is_policed() and (_is_traced_as_it_is(function) or not is_rewriting()):
        return function
    cls = type(function)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is MethodType and is_rewritable(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if cls is not FunctionType and is_rewritable(call := special(cls, "__call__")):
        return MethodType(callee(call), function)
    if cls is Entered:
        return library_calls.entered(function.function)
    if is_rewritable(function):
        if converted := rewritten(function):
            return _python_callee(function, converted)
        intercept_for_plain_code(function)
    if isinstance(function, type) and _is_constructed_plainly(function):
        return functools.partial(_construct, function)
    if isinstance(function, type) and is_open_subclass(function):
        return functools.partial(_construct_array, function)
    return subclass_calls.for_stand_ins(function) or _compiled_callee(function)


def _is_traced_as_it_is(function: Any) -> bool:
    """As most of NumPy's functions and a stand-in's methods are, unless output must come first."""
    if type(function) is Wrapper:
        is_ours = id(function.__wrapped__) not in _SPECIAL_THOUGH_INTERCEPTED
    else:
        is_method = type(function) is MethodType and type(function.__self__) is TracedArray
        is_ours = is_method and function.__func__ in _METHODS_OF_ARRAYS
    return is_ours and (scope := active_scope()) is not None and not scope.trace.output.pending


def _python_callee(function: FunctionType, converted: FunctionType) -> Function:
    if function.__code__.co_flags & inspect.CO_GENERATOR:
        return functools.partial(producers.generator, function, converted)
    log = current_scope().trace.log
    log.idle_steps += 1
    if log.idle_steps <= host.PATIENCE:
        return templates.reusing(function, converted)

    def chosen(*args: Any, **kwargs: Any) -> Any:
        if host.is_host_code(plain := as_written(function), args, kwargs):
            return host.run(functools.partial(plain, *args, **kwargs), is_long=False)
        log.idle_steps = 0
        return converted(*args, **kwargs)

    return chosen


def _compiled_callee(function: Any) -> Any:
    if _is_a_plain_setter(function):
        return _with_plain_setter(function)
    target = intercepted(captured.method(function))
    call = traced_form(target)
    if is_policed() and not _only_fills_a_new_object(function):
        call = purity.screened(target, call)
    if not (is_intercepted(target) or purity.is_always_pure(function)):
        call = library_calls.on_demand(function, call)
    where = _TAKE_A_FUNCTION.get(id(function), "key" if _is_list_sort(function) else None)
    if where is not None:
        call = functools.partial(_with_callee_at, where, call)
    if name := _CALL_A_SPECIAL_METHOD.get(id(function)):
        call = functools.partial(
            _by_special_method, name, lists.length if function is len else call
        )
    plain = call
    if not is_intercepted(target) or id(original(target)) in _SPECIAL_THOUGH_INTERCEPTED:
        for special_call in _SPECIAL_CALLS:
            call = special_call(original(function), call)
    trace = current_scope().trace
    if call is plain and trace.output.pending and not purity.shows_nothing(target):
        trace.flush_output()
    return call


def _by_special_method(name: str, otherwise: Function, /, *args: Any) -> Any:
    method = own_method(args[0], name) if len(args) == 1 else None
    return method() if method else otherwise(*args)


def _is_a_plain_setter(function: Any) -> bool:
    """As `super().__setattr__` is, in a class's own `__setattr__`."""
    is_of_object = getattr(function, "__objclass__", None) is object
    return function is setattr or (is_of_object and function.__name__ == "__setattr__")


def _with_plain_setter(function: Any) -> Function:
    setter = None if function is setattr else object.__setattr__
    bound: Any = [function.__self__] if type(function) is MethodWrapperType else []
    return functools.partial(functools.partial(objects.set_attribute, setter=setter), *bound)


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


def _is_generated(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_filename == "<string>"


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cls(*args, **kwargs)`, with a constructor that is called like any other function."""
    initialise = special(cls, "__init__")
    if cls is SimpleNamespace or initialise is object.__init__:
        return note_created(cls(*args, **kwargs))
    if is_rewritable(initialise) and rewritten(initialise):
        new = note_created(object.__new__(cls))
        if (result := callee(initialise)(new, *args, **kwargs)) is not None:
            raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
        return new
    if dataclasses.is_dataclass(cls) and _is_generated(initialise):
        return _construct_dataclass(cls, initialise, args, kwargs)
    if is_policed():
        purity.require_pure(cls)
    return note_created(cls(*args, **kwargs))


def _construct_array(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Python itself would not call `__init__` on a stand-in."""
    if type(cls).__call__ is not type.__call__:
        return _compiled_callee(cls)(*args, **kwargs)
    new = callee(cls.__new__)(cls, *args, **kwargs)
    if isinstance(new, cls) and is_rewritable(initialise := special(new.__class__, "__init__")):
        callee(initialise)(new, *args, **kwargs)
    return new


class _Fields:
    """Takes what the `__init__` of a dataclass gives to the new object."""

    def __post_init__(self, *args: Any) -> None:
        self.__dict__[_POST_INIT] = args


def _construct_dataclass(cls: Any, initialise: Function, args: Any, kwargs: Any) -> Any:
    factories = {f.name: f.default_factory for f in dataclasses.fields(cls)}
    for name, factory in factories.items():
        if factory is not dataclasses.MISSING and name not in kwargs and is_policed():
            purity.require_pure_or_watched(factory)
    initialise(fields := _Fields(), *args, **kwargs)
    given = set(map(id, (*args, *kwargs.values())))
    post_init = vars(fields).pop(_POST_INIT, None)
    new = note_created(object.__new__(cls))
    setter = object.__setattr__ if cls.__dataclass_params__.frozen else None
    for name, x in vars(fields).items():
        if factories.get(name) in (list, dict, deque) and id(x) not in given:
            note_created(x)
        objects.set_attribute(new, name, x, setter)
    if post_init is not None:
        callee(new.__post_init__)(*post_init)
    return new
