"""What the traced code gets in place of a function or a method that has an implementation."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracer.base import bytecode
from tracer.base.source import calling_frame, treatment_of
from tracer.frontend import dispatch, native
from tracer.frontend.labelled.hooks import is_given_traced
from tracer.frontend.libraries import Entered, holds_traced
from tracer.frontend.registry import IMPLEMENTATIONS, METHODS, Function, Implementation
from tracer.recording.trace import active_scope, prepared

# These take no arrays that we could trace, but the user may fill what they return.
_CREATORS: set[Function] = {
    *(np.zeros, np.ones, np.empty, np.ndarray, np.eye, np.identity, np.tri, np.indices),
    *(np.fromfunction, np.fromiter, np.fft.fftfreq, np.fft.rfftfreq),
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
}
_INDEXERS: set[Any] = {np.r_, np.c_, np.mgrid, np.ogrid}


def _is_tracing(frame: FrameType, *arguments: Any) -> bool:
    if active_scope() is None:
        return False
    treatment = treatment_of(frame.f_globals)
    if treatment.takes_stand_ins:
        return is_given_traced(arguments)
    if not treatment.is_entered_on_demand:
        return treatment.is_intercepted
    return bytecode.is_rewritten(frame.f_code) or holds_traced(*arguments, *frame.f_locals.values())


class Wrapper:
    def __init__(self, original: Function) -> None:
        self.__wrapped__ = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing(calling_frame(), args, kwargs):
            return dispatch.call(self.__wrapped__, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        indexer: Any = self.__wrapped__
        is_traced = indexer in _INDEXERS and _is_tracing(calling_frame(), key)
        return dispatch.call(indexer.__getitem__, (key,), {}) if is_traced else indexer[key]

    @property
    def _numba_type_(self) -> Any:
        """Numba asks this of a global that it meets while it compiles a function."""
        return sys.modules["numba"].typeof(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        is_ufunc_method = callable(attribute) and attribute in IMPLEMENTATIONS
        return Wrapper(attribute) if is_ufunc_method else attribute

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if isinstance(other, Wrapper) else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Wrapper, (self.__wrapped__,)


class MethodWrapper:
    """Takes the place of a method in its class. It binds as the method did."""

    def __init__(self, cls: type, name: str, implementation: Implementation) -> None:
        self.cls, self.name, self._implementation = cls, name, implementation
        member = inspect.getattr_static(cls, name)
        self.member: Any = member.member if type(member) is MethodWrapper else member
        self.is_inherited = name not in vars(cls)
        self.__wrapped__: Function = getattr(self.member, "__func__", self.member)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if isinstance(self.member, staticmethod):
            return self
        bound_to = owner if isinstance(self.member, classmethod) else instance
        return self if bound_to is None else MethodType(self, bound_to)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_scope() is None:
            return self.__wrapped__(*args, **kwargs)
        if not holds_traced(args, kwargs):
            if type(self.__wrapped__) is FunctionType:
                return self.__wrapped__(*args, **kwargs)
            return native.call(self.__wrapped__, args, kwargs, f"`{self.cls.__name__}`")
        accepts = self._implementation.accepts(args, kwargs)
        if accepts and (result := self._implementation(args, kwargs)) is not NotImplemented:
            return result
        return prepared(Entered(self.__wrapped__))(*args, **kwargs)


_WRAPPERS: dict[int, Wrapper] = {}
_METHOD_WRAPPERS: dict[tuple[type, str], MethodWrapper] = {}


@functools.lru_cache(maxsize=1)
def _wrap_the_registered(count: int) -> None:
    for function in (*IMPLEMENTATIONS, *_CREATORS, *_INDEXERS):
        _WRAPPERS.setdefault(id(function), Wrapper(function))
    for key in METHODS.keys() - _METHOD_WRAPPERS.keys():
        _METHOD_WRAPPERS[key] = MethodWrapper(*key, METHODS[key])


def wrappers() -> dict[int, Wrapper]:
    """By the identity of the function. There are more once a library's rules are loaded."""
    _wrap_the_registered(len(IMPLEMENTATIONS) + len(METHODS))
    return _WRAPPERS


def method_wrappers() -> list[MethodWrapper]:
    wrappers()
    return list(_METHOD_WRAPPERS.values())


def is_intercepted(function: object) -> bool:
    return isinstance(function, Wrapper)


def original(x: Any) -> Any:
    return x.__wrapped__ if type(x) is Wrapper else x


def intercepted(function: Function) -> Function:
    """The wrapper for `function`, if it has one."""
    return _WRAPPERS.get(id(function), function)


def intercepted_method(function: Any) -> Function | None:
    """The wrapper for a method that may have been looked up before its class was patched."""
    plain, owner = getattr(function, "__func__", function), getattr(function, "__self__", None)
    if type(plain) is MethodWrapper:
        return function  # type: ignore[no-any-return]
    found = [x for x in _METHOD_WRAPPERS.values() if x.__wrapped__ is plain]
    if owner is None:
        return next((x for x in found if not x.is_inherited), None)
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    return next((MethodType(x, owner) for base in bases for x in found if x.cls is base), None)
