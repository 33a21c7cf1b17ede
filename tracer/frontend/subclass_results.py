"""Which results of a call NumPy would give as instances of its operands' subclass.

That differs from function to function, so the call is also made in NumPy, on arbitrary numbers in
arrays that note what is done with them.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays.base import ArrayLike, Flat, PythonKind
from tracer.arrays.bounded import padded_of
from tracer.arrays.subclasses import (
    AS_PLAIN,
    bare,
    callable_form,
    is_instance,
    own_members,
    stand_in_for_instance,
    viewed_as,
)
from tracer.base.caching import cached_by_class
from tracer.base.errors import TracingTypeError
from tracer.frontend import native

Function = Callable[..., Any]

_NOT_CALLED_ON_OPERANDS = {"__new__", "__init__", "__doc__", "__hash__", "__array_priority__"}
_HOOKS = {"__array_finalize__", "__array_wrap__"}


class _Overridden(Exception):
    """NumPy's own code uses a method that the subclass has replaced."""


class _Descent(NamedTuple):
    """How NumPy got to an array from one of the call's operands."""

    operand: Any
    wrapped: list[None]
    """An item for each call of an own `__array_wrap__` that has not been repeated yet."""
    views: int = 0
    wrap: tuple[Any, ...] | None = None
    """The arguments of the subclass's own `__array_wrap__`, if that came last."""


class _Probe(np.ndarray):
    descent: _Descent | None = None

    def __array_finalize__(self, source: Any) -> None:
        descent = getattr(source, "descent", None)
        if descent and descent.wrap:
            raise _Overridden("__array_wrap__")
        self.descent = descent and descent._replace(views=descent.views + 1)


def _noting_wrap(self: _Probe, array: Any, *others: Any) -> _Probe:
    if not self.descent or self.descent.wrap:
        raise _Overridden("__array_wrap__")
    new = np.asarray(array).view(type(self))
    new.descent = self.descent._replace(wrap=(array, *others))
    self.descent.wrapped.append(None)
    return new


def _forbidden(name: str) -> property:
    def get(_: Any) -> Any:
        raise _Overridden(name)

    return property(get)


@cached_by_class
def _probe_class(cls: Any) -> Any:
    own = own_members(cls).keys() & vars(np.ndarray).keys()
    members: dict[str, Any] = {n: _forbidden(n) for n in own - _NOT_CALLED_ON_OPERANDS - _HOOKS}
    if "__array_wrap__" in own:
        members["__array_wrap__"] = _noting_wrap
    if type(cls.__array_priority__) in (int, float):
        members["__array_priority__"] = cls.__array_priority__
    return type("Probe", (_Probe,), members)


def _sample(x: Any) -> Any:
    """A private array like `x`. A traced matrix gets one that every factorisation takes."""
    if not isinstance(x, ArrayLike):
        return np.array(x)
    if x.is_known:
        return x.python_kind.given_to(np.array(x.as_traced().known()))
    shape = padded_of(x).shape
    sample = np.full(shape, x.dtype.kind not in "iu", x.dtype)
    if x.dtype.kind in "fc" and len(shape) > 1:
        sample += np.eye(*shape[-2:], dtype=x.dtype)
    return x.python_kind.given_to(sample)


def mapped(function: Function, x: Any) -> Any:
    """`function` of each item of nested arguments."""
    if type(x) in (tuple, list):
        return type(x)([mapped(function, item) for item in x])
    if type(x) is slice:
        return slice(*mapped(function, (x.start, x.stop, x.step)))
    return {k: mapped(function, v) for k, v in x.items()} if type(x) is dict else function(x)


def without_subclasses(x: Any) -> Any:
    return mapped(lambda item: bare(item) if is_instance(item) else item, x)


class Probing:
    """What NumPy makes of `function(*args, **kwargs)`."""

    def __init__(self, function: Function, args: Any, kwargs: Any, name: str) -> None:
        self._name, self._originals = name, dict[int, Any]()
        self._classes, self._wrapped = list[str](), list[None]()
        self._operands = mapped(self._probe_for, (args, kwargs))
        self._function = function

    def _probe_for(self, x: Any) -> Any:
        probe: Any
        if is_instance(x):
            self._classes.append(x.__class__.__name__)
            probe = _sample(bare(x)).view(_probe_class(x.__class__))
            probe.descent = _Descent(x, self._wrapped)
        elif isinstance(x, (ArrayLike, Flat)) or type(x) is np.ndarray:
            probe = _sample(x.copy() if isinstance(x, Flat) else x)
        elif callable(x) and not isinstance(x, (type, np.ufunc)):
            return functools.partial(_fail, "it takes a function")
        else:
            return x
        if isinstance(probe, np.ndarray):
            self._originals[id(probe)] = x
        return probe

    def _refusal(self, why: str) -> TracingTypeError:
        cause = f"{self._name} of a `{self._classes[0]}` is not supported on traced values: {why}."
        return TracingTypeError.at_line(cause, AS_PLAIN)

    def wrapped(self, result: Any) -> Any:
        """`result`, which is that of the call on plain arrays, with NumPy's classes."""
        args, kwargs = self._operands
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                model = self._function(*args, **kwargs)
        except _Overridden as error:
            raise self._refusal(f"it would call the class's own `{error}`") from None
        except Exception as error:
            raise self._refusal(f"the class of its result is not known ({error})") from None
        result = self._like(model, result)
        if self._wrapped:
            raise self._refusal("it would call the class's own `__array_wrap__` on its way")
        return result

    def _original(self, x: Any) -> Any:
        return self._originals.get(id(x), x)

    def _like(self, model: Any, result: Any) -> Any:
        if isinstance(model, (tuple, list)) and isinstance(result, (tuple, list)):
            return native.like(result, list(map(self._like, model, result)))
        if id(model) in self._originals:
            return self._original(model)
        if not isinstance(model, _Probe):
            return result
        if model.descent is None:
            raise self._refusal("it makes an instance anew")
        source, _, views, wrap = model.descent
        is_array = getattr(result, "python_kind", None) is PythonKind.ARRAY
        array = result if is_array or type(result) is np.ndarray else _as_0d(result)
        for _ in range(views):
            source = viewed_as(array[...], source.__class__, source)
        if wrap is None:
            return source
        self._wrapped.pop()
        out, others = self._originals.get(id(wrap[0]), array), mapped(self._original, wrap[1:])
        return callable_form(stand_in_for_instance(source).__array_wrap__)(out, *others)


def _as_0d(number: Any) -> Any:
    return np.array(number) if not isinstance(number, ArrayLike) else number[...]


def _fail(why: str, *args: Any, **kwargs: Any) -> Any:
    raise TypeError(why)
