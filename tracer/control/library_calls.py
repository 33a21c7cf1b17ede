"""What rewritten code calls in place of a function, a method or a class of a library."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from tracer.base.caching import cached_by_class
from tracer.base.errors import TracingError, refusals_ignored, refusals_kept, without_a_rule
from tracer.base.reach import ATOMS, CACHE
from tracer.base.source import calling_frame, is_installed, treatment_of
from tracer.control import purity
from tracer.control.overloads import is_of_a_library, special
from tracer.control.stores import note_created
from tracer.control.syntax.sources import rewritten
from tracer.control.watcher import unwatched
from tracer.frontend import dispatch, native
from tracer.frontend.interception import intercept_libraries
from tracer.frontend.libraries import (
    holds_traced,
    is_entered_on_demand,
    misfits_refused,
    must_stay_traced,
)
from tracer.frontend.registry import name_of
from tracer.frontend.wrappers import MethodWrapper, intercepted_method
from tracer.ir import outside_builders
from tracer.recording.trace import is_policed

Function = Callable[..., Any]

_COMPILED_FUNCTIONS = {"cython_function_or_method", "fortran", "fused_cython_function"}
_KNOW_STAND_INS = frozenset({*sys.stdlib_module_names, "numpy"})


def entered(function: Any) -> Function:
    """The form in which a library's `function` is traced."""
    intercept_libraries()
    if type(function) is MethodType:
        return MethodType(entered(function.__func__), function.__self__)
    if type(function) is not FunctionType:
        return function  # type: ignore[no-any-return]
    return rewritten(function) or function


def _has_python(function: Any) -> bool:
    plain = function.__func__ if type(function) is MethodType else function
    return is_entered_on_demand(plain) or intercepted_method(function) is not None


def _traced(function: Any) -> Function:
    return intercepted_method(function) or entered(function)


def _bound(x: Any, name: str) -> Any:
    method = special(type(x), name)
    return MethodType(method, x) if callable(method) else None


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if cls.__new__ is object.__new__:
        new = note_created(object.__new__(cls))
    else:
        new = _traced(cls.__new__)(cls, *args, **kwargs)
    if isinstance(new, cls) and special(type(new), "__init__") is not object.__init__:
        _traced(_bound(new, "__init__"))(*args, **kwargs)
    return new


def _way_in(function: Any) -> Callable[[], Function] | None:
    """What gives the traced form of `function`; None if it has no Python of a library."""
    if isinstance(function, type):
        is_plain = type(function).__call__ is type.__call__ and not issubclass(
            function, BaseException
        )
        initialise = special(function, "__init__")
        has_python = type(initialise) is MethodWrapper or _has_python(initialise)
        return (
            (lambda: functools.partial(_construct, function)) if is_plain and has_python else None
        )
    for candidate in (function, _bound(function, "__call__")):
        if candidate is not None and _has_python(candidate):
            return functools.partial(_traced, candidate)
    return None


def _is_compiled(function: Any) -> bool:
    """Whether it is a library's compiled code."""
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain).__name__ in _COMPILED_FUNCTIONS or type(plain).__module__.startswith(
        ("ctypes", "numba.")
    ):
        return not str(getattr(plain, "__module__", "")).startswith("numpy.")
    if type(plain) is BuiltinFunctionType:
        name = plain.__module__ or type(plain.__self__).__module__
        return name.partition(".")[0] not in _KNOW_STAND_INS
    return isinstance(plain, type) and _is_compiled_class(plain)


@cached_by_class
def _is_compiled_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_known = cls.__module__.partition(".")[0] in _KNOW_STAND_INS
    return file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_known


def _name_of(function: Any) -> str:
    return name_of(function if hasattr(function, "__name__") else type(function))


def _call_compiled(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    stand_ins = dispatch.stand_ins_among((*args, *kwargs.values()))
    name = _name_of(function)
    if not any(map(must_stay_traced, stand_ins)):
        if not stand_ins:
            return function(*args, **kwargs)
        return native.call(function, args, kwargs, purpose=f"`{name}`")
    try:  # it may only use their operators, or take a number that goes into a log
        with refusals_ignored(), refusals_kept():
            return function(*args, **kwargs)
    except (TracingError, TypeError, ValueError) as error:
        raise without_a_rule(f"`{name}` is compiled code, and gets a traced value.") from error


def _hides_a_library(function: Any) -> bool:
    """As a class does whose constructor is generated, or is its metaclass's."""
    return isinstance(function, type) and is_of_a_library(function)


def _is_a_packages_cache(function: Any) -> bool:
    plain = function.__wrapped__ if type(function) is CACHE else None
    return is_installed(getattr(plain, "__globals__", {}))


def _memoised(function: Any, otherwise: Function, /, *args: Any, **kwargs: Any) -> Any:
    """To its author it does not matter whether it runs, so a trial may fill the cache."""
    if not ATOMS.issuperset(map(type, (*args, *kwargs.values()))):
        return otherwise(*args, **kwargs)
    with outside_builders(), unwatched():
        return function(*args, **kwargs)


def _needs_vetting(function: Any) -> bool:
    """A trial may not make this call as it is, but tracing it may show that it has no effect."""
    if not is_policed() or intercepted_method(function) or purity.is_harmless(function):
        return False
    return type(function) in (FunctionType, MethodType)


def on_demand(function: Any, otherwise: Function) -> Function:
    """`otherwise` calls `function` as it is."""
    if not is_policed() and _is_compiled(function):
        otherwise = functools.partial(_call_compiled, function)
    if is_policed() and _is_a_packages_cache(function):
        return functools.partial(_memoised, function, otherwise)
    if _hides_a_library(function):
        intercept_libraries()
    if (way_in := _way_in(function)) is None:
        return otherwise

    def chosen(*args: Any, **kwargs: Any) -> Any:
        if not (holds_traced(function, args, kwargs) or _needs_vetting(function)):
            return otherwise(*args, **kwargs)
        intercept_libraries()
        if treatment_of(calling_frame().f_globals).is_entered_on_demand:
            return way_in()(*args, **kwargs)
        with misfits_refused(_name_of(function)):
            return way_in()(*args, **kwargs)

    return chosen
