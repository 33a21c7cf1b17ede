"""Python's operators in rewritten code, so that a class's own methods for them are calls too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, defers_to, is_outranked
from tracer.arrays.subclasses import Subclassed, for_trial
from tracer.arrays.takeover import must_take_over, taken_over
from tracer.arrays.traced import TracedArray, TracedScalar
from tracer.base.caching import cached_by_class
from tracer.base.source import treatment_of
from tracer.control import deferred, lists
from tracer.control.stores import consumed, note_created, require_local, require_own_equality
from tracer.frontend.interception import intercept_libraries
from tracer.frontend.libraries import is_entered_on_demand
from tracer.frontend.wrappers import original
from tracer.recording.trace import active_scope, active_trial, current_scope

Function = Callable[..., Any]

ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
ARITHMETIC += ("lshift", "rshift", "and", "or", "xor")  # type: ignore[assignment]
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_REFLECTED = _MIRRORED | {name: f"r{name}" for name in ARITHMETIC}
_IN_PLACE = {f"i{name}": name for name in ARITHMETIC}
_FUNCTIONS: dict[str, Function] = {
    name: getattr(operator, f"__{name}__")
    for name in (*_REFLECTED, *_IN_PLACE, "neg", "pos", "invert")
}
_ON_TEXT: dict[str, Function] = {"add": all, "mul": any, "mod": operator.itemgetter(0)}
"""Which of the operands have to be strings for the result to be one."""
_PLAIN = frozenset({*PYTHON_NUMBERS, TracedArray, TracedScalar, ndarray, np.float32, np.float64})
"""Among these, an operator runs no Python but ours."""


def is_rewritable(function: Any) -> bool:
    return type(function) is FunctionType and treatment_of(function.__globals__).is_rewritten


@cached_by_class
def is_of_a_library(cls: Any) -> bool:
    return any(is_entered_on_demand(x) for base in cls.__mro__ for x in vars(base).values())


def special(cls: type, name: str) -> Any:
    """A special method as Python looks it up: in the class alone, and not yet bound."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def own_method(x: Any, name: str) -> Function | None:
    """The special method of `x`, bound and rewritten, if it is one of the user's."""
    cls = type(x)
    if cls in PYTHON_NUMBERS or cls is ndarray or issubclass(cls, ArrayLike):
        return None
    method = special(cls, f"__{name}__")
    is_own = is_rewritable(method) and active_scope()
    return functools.partial(current_scope().trace.rewrite(method), x) if is_own else None


def _binary(name: str, a: Any, b: Any) -> Any:
    """Python's protocol, as far as it leads to methods of the user's."""
    forward, reflected = own_method(a, name), own_method(b, _REFLECTED[name])
    if reflected and is_outranked(a, b) and _is_replaced(name, a.__class__, b.__class__):
        if (result := reflected(a)) is not NotImplemented:
            return result
    elif reflected and _is_replaced(name, type(a), type(b)):
        return _FUNCTIONS[name](a, b)
    if forward and (result := forward(b)) is not NotImplemented:
        return result
    if reflected and not forward and _gives_way(a, b):
        result = reflected(a.item() if type(a) is np.float64 else a)
        if result is not NotImplemented:
            return result
    may_reflect = forward and (type(a) is not type(b) or name in _MIRRORED)
    if reflected and may_reflect and (result := reflected(a)) is not NotImplemented:
        return result
    return _FUNCTIONS[name](a, b)  # for Python's own default, or its error


def _is_replaced(name: str, base: type, subclass: type) -> bool:
    """Whether it is a subclass, and its reflected operator goes first."""
    if base is subclass or not issubclass(subclass, base):
        return False
    methods = {special(cls, f"__{_REFLECTED[name]}__") for cls in (base, subclass)}
    return name in _MIRRORED or len(methods) > 1


def _gives_way(a: Any, b: Any) -> bool:
    """Whether the operator of `a` leaves the work to that of `b`."""
    if isinstance(a, ArrayLike):
        return defers_to(b)
    is_opaque = not any(hasattr(type(b), f"__{name}__") for name in ("len", "array", "array_ufunc"))
    return type(a) in PYTHON_NUMBERS or (type(a) is np.float64 and is_opaque)


def _in_place(name: str, a: Any, b: Any) -> Any:
    if method := own_method(a, name):
        result = method(b)
        return operation(_IN_PLACE[name], a, b)() if result is NotImplemented else result
    if name == "iadd" and lists.needs_table(a):
        lists.extend(a, b)
        return a
    if not hasattr(type(a), f"__{name}__"):
        return operation(_IN_PLACE[name], a, b)()
    if type(a) is ndarray:
        current_scope().trace.escapes.note_store(a)
        a = taken_over(a) if must_take_over(b) else a
    return _FUNCTIONS[name](a if isinstance(a, Subclassed) else require_local(a), consumed(b))


def operation(name: str, a: Any, *others: Any) -> Callable[[], Any]:
    """What applies the operator. The user's frame calls it, so that a warning names that line."""
    cls = type(a)
    has_plain_operands = cls in _PLAIN and (not others or type(others[0]) in _PLAIN)
    if has_plain_operands and not (cls is ndarray and name in _IN_PLACE):
        return functools.partial(_FUNCTIONS[name], a, *others)
    operands = tuple(map(original, (a, *others)))
    if active_scope() is None:
        return functools.partial(_FUNCTIONS[name], *operands)
    if any(map(is_of_a_library, map(type, operands))):
        intercept_libraries()
    if name in _IN_PLACE and not issubclass(cls, ArrayLike):
        return functools.partial(_in_place, name, *operands)
    if name in ("eq", "ne"):
        require_own_equality(*operands)
    if name in _ON_TEXT and _ON_TEXT[name]([isinstance(x, str) for x in operands]):
        return functools.partial(deferred.text, _FUNCTIONS[name], *operands)
    if not others:
        return own_method(a, name) or functools.partial(_FUNCTIONS[name], for_trial(operands[0]))
    if name in _REFLECTED and (own_method(a, name) or own_method(others[0], _REFLECTED[name])):
        return functools.partial(_binary, name, *operands)
    if name in ("add", "mul") and cls is list:
        return lambda: _noted(_FUNCTIONS[name](*operands))
    if name in _IN_PLACE or not active_trial():
        return functools.partial(_FUNCTIONS[name], *operands)
    return functools.partial(_FUNCTIONS[name], *map(for_trial, operands))


def _noted(x: Any) -> Any:
    return note_created(x) if type(x) is list else x
