"""Attributes and items in rewritten code. Properties, setters and the like are calls."""

from __future__ import annotations

import abc
import functools
import operator
from collections import defaultdict, deque
from typing import Any, Self

import numpy as np
from numpy import ndarray

from tracer.arrays.base import ArrayLike, Flat
from tracer.arrays.subclasses import Subclassed, for_trial
from tracer.arrays.takeover import must_take_over, taken_over
from tracer.arrays.traced import TracedArray
from tracer.base.caching import cached_by_class
from tracer.control import captured, list_reads, lists
from tracer.control.overloads import ARITHMETIC, is_rewritable, operation, own_method, special
from tracer.control.stores import (
    consumed,
    is_local,
    new_key,
    note_attribute_write,
    note_item_write,
    require_local,
)
from tracer.frontend.registry import ACCUMULATORS
from tracer.frontend.subclass_calls import Inherited
from tracer.frontend.wrappers import original
from tracer.recording.trace import (
    active_scope,
    active_trial,
    current_scope,
    is_policed,
    lacks_values,
)


@cached_by_class
def _properties(cls: Any) -> dict[str, Any]:
    """Those of `cls` that can be rewritten. With `__getattr__`, Python does more."""
    if hasattr(cls, "__getattr__") or cls.__getattribute__ is not object.__getattribute__:
        return {}
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return {name: x for name, x in members.items() if type(x) is property and is_rewritable(x.fget)}


def _property(owner: Any, name: str) -> Any:
    cls: Any = type(owner)
    found = _properties(cls).get(name) if type(cls) in (type, abc.ABCMeta) else None
    return found if found is not None and found is special(cls, name) and active_scope() else None


def _get(owner: Any, name: str) -> Any:
    if found := _property(owner, name):
        return current_scope().trace.rewrite(found.fget)(owner)
    return getattr(owner, name)


def set_attribute(owner: Any, name: str, value: Any, setter: Any = None) -> None:
    """`setter` is the `__setattr__` to use, if not that of the owner's class."""
    setter = setter or special(type(owner), "__setattr__")
    found = _property(owner, name)
    if is_rewritable(setter):
        current_scope().trace.rewrite(setter)(owner, name, value)
    elif found and setter is object.__setattr__ and is_rewritable(found.fset):
        current_scope().trace.rewrite(found.fset)(owner, value)
    else:
        note_attribute_write(owner, name, setter)
        setter(owner, name, value)


def _set_item(owner: Any, key: Any, value: Any) -> None:
    is_at_run_time = list_reads.is_traced_index(key) and lists.needs_table(owner)
    if method := own_method(owner, "setitem"):
        method(key, value)
    elif is_at_run_time or type(owner) in lists.GUARDED:
        lists.table_for(owner).store(key, value)
    elif isinstance(owner, Subclassed):  # whose array keeps its own record
        operator.setitem(owner, key, value)  # type: ignore[call-overload]
    elif type(owner) is np.flatiter and type(owner.base) is ndarray and must_take_over(value):
        require_local(taken_over(owner.base)).flat[key] = value
    else:
        if type(owner) is ndarray and must_take_over((key, value)):
            owner = taken_over(owner)
        note_item_write(owner, key)
        owner[key] = consumed(value) if isinstance(key, slice) else value


class _WithProperties:
    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattribute__(self, name: str) -> Any:
        return _get(object.__getattribute__(self, "owner"), name)


def reading(owner: Any) -> Any:
    """What to read an attribute of in place of `owner`."""
    cls: Any = type(owner)
    if original(owner) is ndarray:  # whose wrapper has a `__new__` of its own
        return ndarray
    if cls is super and isinstance(owner.__self__, Subclassed):
        return Inherited(owner)
    is_plain = type(cls) in (type, abc.ABCMeta)
    return _WithProperties(owner) if is_plain and _properties(cls) else owner


class _Updating:
    """Takes the place of the old value in `owner.x += y`."""

    def __init__(self, value: Any) -> None:
        self.value = value


for _name in ARITHMETIC:
    setattr(
        _Updating, f"__i{_name}__", lambda x, y, name=_name: operation(f"i{name}", x.value, y)()
    )


class _Increment:
    """The same in `owner[k] += y`, where the owner can take `y` without being read."""

    def __iadd__(self, amount: Any) -> Self:
        self.amount = amount
        return self

    def __isub__(self, amount: Any) -> Self:
        self.amount = -amount
        return self


def _is_accumulator(owner: Any) -> bool:
    return type(owner) in ACCUMULATORS and is_policed() and not is_local(owner)


def _append(items: list[Any], x: Any) -> None:
    lists.growing(items.append, items.append)(x)


class _Target:
    """Takes the place of `owner` in `owner.x = y`, `owner[k] = y` and their augmented forms."""

    __slots__ = ("_owner", "_read")

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "_owner", owner)
        object.__setattr__(self, "_read", [])

    def __getattribute__(self, name: str) -> Any:
        owner, read = _fields(self)
        read.append(_get(owner, name))
        return _Updating(read[0])

    def __getitem__(self, key: Any) -> Any:
        owner, read = _fields(self)
        if _is_accumulator(owner):
            return _Increment()
        read.append(captured.adopt_if_unshared(indexed(owner)[key]))  # as a copy is, by `a[[0, 1]]`
        return _Updating(read[0])

    def __setattr__(self, name: str, value: Any) -> None:
        owner, read = _fields(self)
        if not _is_put_back(value, read) or _property(owner, name):
            set_attribute(owner, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, read = _fields(self)
        if _is_accumulator(owner):
            is_store, construct = type(value) is not _Increment, lists.outermost_after(owner)
            amount = value if is_store else value.amount
            ACCUMULATORS[type(owner)](owner, key, amount, is_store, construct, _append)
        elif not _is_put_back(value, read) or type(owner) not in (dict, list):
            _set_item(owner, key, value)


def _fields(target: _Target) -> tuple[Any, list[Any]]:
    return object.__getattribute__(target, "_owner"), object.__getattribute__(target, "_read")


def _is_put_back(value: Any, read: list[Any]) -> bool:
    """An array is updated in place and then stored back, which need not count as a change."""
    return bool(read and value is read[0] and active_trial())


def storing(owner: Any) -> Any:
    """What to store into in place of `owner`."""
    scope = active_scope()
    if scope is None or isinstance(owner, (ArrayLike, Flat)):
        return owner
    scope.aliases.forget_unreachable()
    if type(owner) is ndarray:
        scope.trace.escapes.note_store(owner)
    return _Target(owner)


class _Indexed:
    def __init__(self, get: Any) -> None:
        self._get = get

    def __getitem__(self, key: Any) -> Any:
        return self._get(key)


def _item_of_sequence(items: Any, key: Any) -> Any:
    if not list_reads.is_traced_index(key):
        return items[key]
    return list_reads.item_at(items, key) if active_trial() else list_reads.number_at(items, key)


def _existing_item(table: defaultdict[Any, Any], key: Any) -> Any:
    if key not in table:
        raise new_key()
    return table[key]


def indexed(x: Any) -> Any:
    """Prepare `x` for `x[key]`."""
    if type(x) is TracedArray:
        return x
    if method := own_method(x, "getitem"):
        return _Indexed(method)
    if type(x) in (list, tuple, deque) and lacks_values():
        return _Indexed(functools.partial(_item_of_sequence, x))
    if isinstance(x, defaultdict) and is_policed():  # where that may add a key
        return _Indexed(functools.partial(_existing_item, x))
    return captured.indexable(for_trial(x))
