"""Strings that hold traced values, and other host objects that a traced value decides."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike
from tracer.arrays.traced import Traced, is_making_a_deferred_error
from tracer.base import trees
from tracer.base.reach import ATOMS
from tracer.control.items import Columns
from tracer.control.stores import consumed, note_created
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, active_trial, current_scope, lacks_values

Function = Callable[..., Any]

_NUMERIC_FIELD = re.compile(r"(%%)|%(\(\w*\))?[-+ #0-9.]*[diueEfFgG]")


class Deferred:
    """A pure call that has to wait for its arguments. It can be printed and formatted.

    Any other use makes the call at once, which asks for their values.
    """

    def __init__(self, cls: type, function: Function, args: tuple[Any, ...]) -> None:
        self._cls, self._function, self._args = cls, function, args
        note_created(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def _forced(self) -> Any:
        return _made(self._function, self._args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._forced(), name)


def _forward(name: str, function: Function) -> None:
    setattr(Deferred, f"__{name}__", lambda *args: function(*map(forced, args)))


for _function in (bool, float, format, hash, int, iter, len, repr, str):
    _forward(_function.__name__, _function)
for _name in (
    "add",
    "contains",
    "eq",
    "ge",
    "getitem",
    "gt",
    "le",
    "lt",
    "mod",
    "mul",
    "ne",
    "sub",
):
    _forward(_name, getattr(operator, _name))
for _name in ("add", "mul", "sub"):
    _forward(f"r{_name}", lambda a, b, name=_name: getattr(operator, name)(b, a))


def forced(x: Any) -> Any:
    return x._forced() if type(x) is Deferred else x


def _made(function: Function, args: tuple[Any, ...]) -> Any:
    """The message of a deferred error has no values, so `%g` must take what `%s` would."""
    args = tuple(map(forced, args))
    is_template = function is operator.mod and type(args[0]) is str
    if is_template and is_making_a_deferred_error() and holds_traced(args):
        args = _NUMERIC_FIELD.sub(lambda m: m[1] or f"%{m[2] or ''}s", args[0]), *args[1:]
    return function(*args)


def _rebuilt(label: tuple[type, Function], args: list[Any]) -> Any:
    cls, function = label
    must_wait = active_scope() and holds_traced(args)
    return Deferred(cls, function, tuple(args)) if must_wait else function(*args)


trees.register_class(Deferred, lambda x: (_rebuilt, (x._cls, x._function), x._args))


def holds_traced(x: Any) -> bool:
    """As far as can be told."""
    try:
        leaves = Columns([x]).leaves
    except CannotRoll:
        return False
    return any(isinstance(x, ArrayLike) and not x.is_known for (x,) in leaves)


def snapshot(columns: Columns) -> Any:
    """A copy of the one item, which misses any later change to that."""
    leaves = (x.copy() if isinstance(x, np.ndarray) else x for (x,) in columns.leaves)
    return trees.unflatten(columns.structure, leaves)


def text(function: Function, *args: Any) -> Any:
    """The string `function(*args)`, deferred if it needs values that are not to be had."""
    trial = active_trial()
    if ATOMS.issuperset(map(type, args)) or not lacks_values() or (trial and trial.is_raising):
        return _made(function, args)
    try:
        columns = Columns([args])
    except CannotRoll:
        return function(*map(forced, args))
    traced = [x for (x,) in columns.leaves if isinstance(x, Traced) and not x.is_known]
    trace = current_scope().trace
    if not traced or (not trial and all(trace.values.is_host_only(x.read()) for x in traced)):
        return function(*map(forced, args))
    return Deferred(str, function, snapshot(columns))


_FIELDS: dict[int, Function] = {
    -1: format,
    ord("s"): lambda x, spec: format(str(x), spec),
    ord("r"): lambda x, spec: format(repr(x), spec),
    ord("a"): lambda x, spec: format(ascii(x), spec),
}
"""By their conversion. As an argument, that number would get a column in a loop's table."""


def _concatenated(*parts: str) -> str:
    return "".join(parts)


def field(value: Any, conversion: int, spec: Any) -> Any:
    """One `{...}` of an f-string."""
    return text(_FIELDS[conversion], value, spec)


def joined(*parts: Any) -> Any:
    """An f-string."""
    return text(_concatenated, *parts)


def _with_keywords(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*map(forced, args), **{name: forced(x) for name, x in kwargs.items()})


def _join(separator: str, parts: list[Any]) -> str:
    return separator.join(map(forced, parts))


_MAKE_TEXT = frozenset(map(id, (str, repr, format, np.array2string, np.array_str, np.array_repr)))


def formatting(function: Function, otherwise: Function) -> Function:
    """What to call for `str`, `"...".format` and the like."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if not lacks_values():
        return otherwise
    if type(owner) is str and name == "join":
        return lambda parts: text(_join, owner, list(consumed(parts)))
    if id(function) in _MAKE_TEXT or (type(owner) is str and name == "format"):
        return lambda *args, **kwargs: text(_with_keywords, function, args, kwargs)
    return otherwise
