"""What `grad(f)`, `compile(f)` and their kin return. Unlike a closure, it can be pickled."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, ParamSpec, Protocol, Self, TypeVar

Function = Callable[..., Any]


P = ParamSpec("P")
R = TypeVar("R")


class Decorator(Protocol):
    """For type checkers: one that keeps the signature of its function."""

    def __call__(self, f: Callable[P, R], /) -> Callable[P, R]: ...


class Transformed:
    """`transform(f, *options)`. It has the name, signature and docstring of `f`."""

    __wrapped__: Any

    def __init__(self, transform: Function, f: Function, *options: Any) -> None:
        self.__name__ = self.__qualname__ = transform.__name__  # for an `f` that has no name
        functools.update_wrapper(self, f, updated=())  # type: ignore[arg-type]
        self._transform, self._options = transform, options

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<ad.{self._transform.__name__} of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Only the recipe is stored, so never a trace or an executable."""
        if self._has_taken_the_name():
            if self.__module__ != "__main__":
                return self.__qualname__
            # cloudpickle's workers cannot import a script, so they need `f` itself. Plain pickle
            # looks `f` up by its name, which must then say where it now is.
            self.__wrapped__.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return self._transform, (self.__wrapped__, *self._options)

    def _has_taken_the_name(self) -> bool:
        """Whether the name of `f` leads to this object, as it does after a decorator."""
        found: object = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is self


class _Closure(Transformed):
    def __init__(self, call: Function, transform: Function, f: Function, *options: Any) -> None:
        super().__init__(transform, f, *options)
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __copy__(self, memo: object = None) -> Self:
        return self  # as a function does

    __deepcopy__ = __copy__


def result_of(transform: Function, f: Function, *options: Any) -> Callable[[Function], Function]:
    """Like `functools.wraps(f)`, for the closure that `transform(f, *options)` returns."""
    return lambda call: _Closure(call, transform, f, *options)
