"""Methods of pandas, xarray and sparse matrices that give way to a rule while a trace runs.

Unlike `implements_method`, a hook is in place in every trace, since operators, stores and the
library's own code reach it too. So its test looks no further than the arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike
from tracer.frontend.libraries import must_stay_traced
from tracer.frontend.registry import Function
from tracer.recording.trace import active_scope

_SEQUENCES = frozenset({list, tuple, dict, np.ndarray})


class LabelledStandIn:
    """The base of our stand-ins for a library's objects."""


def is_given_traced(x: Any) -> bool:
    """Whether `x` is, or has among its items, a value that the library could not take."""
    cls = type(x)
    if cls not in _SEQUENCES:
        return issubclass(cls, LabelledStandIn) or must_stay_traced(x)
    if cls is np.ndarray and x.dtype != object:
        return False
    items = x.values() if cls is dict else x.ravel() if cls is np.ndarray else x
    classes = set(map(type, items))  # a quick way past a long column of strings
    may_be = any(c in _SEQUENCES or issubclass(c, (ArrayLike, LabelledStandIn)) for c in classes)
    return may_be and any(map(is_given_traced, items))


class Hook:
    def __init__(self, owner: Any, name: str, rule: Function, applies: Function) -> None:
        self.owner, self.name, self._rule, self._applies = owner, name, rule, applies
        self.__wrapped__: Function = vars(owner)[name]
        self.__module__ = self.__wrapped__.__module__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if active_scope() is None:
            return self.__wrapped__.__get__(instance, owner)
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = active_scope() and self._applies((*args, *kwargs.values()))
        return (self._rule if is_ours else self.__wrapped__)(*args, **kwargs)


HOOKS: list[Hook] = []
ADDITIONS: list[tuple[type, str, Function]] = []
"""Methods that a class lacks, and has only while a trace runs."""


def owners_of(holders: Iterable[Any], name: str) -> list[Any]:
    """The classes or modules that define what `holders` have by this name."""
    bases = (x.__mro__ if isinstance(x, type) else [x] for x in holders)
    owners = dict.fromkeys(next((x for x in own if name in vars(x)), None) for own in bases)
    return [owner for owner in owners if owner]


def hook(
    holders: Iterable[Any], name: str, rule: Function, applies: Function = is_given_traced
) -> None:
    """Put `rule` in the place of what the classes or modules `holders` have by this name."""
    HOOKS.extend(Hook(owner, name, rule, applies) for owner in owners_of(holders, name))


READERS: dict[str, Callable[[str], bool]] = {}
"""For a package, a test of whether its functions and methods of some name have no effect."""


def only_reads(function: Any) -> bool:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package in READERS and READERS[package](getattr(function, "__name__", ""))
