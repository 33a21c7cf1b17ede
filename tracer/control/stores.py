"""What rewritten code does before it changes an object: journal the write, or end the trial."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, Flat
from tracer.base.places import Attribute, Item, Place
from tracer.control import captured
from tracer.control.state import cells_of
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, active_trial

T = TypeVar("T")

IMMUTABLE = (*PYTHON_NUMBERS, str, bytes, tuple, frozenset, range, np.generic, type(None))
_PLAIN_SETTERS: tuple[Any, ...] = (object.__setattr__, SimpleNamespace.__setattr__)


def refuse_effect(what: str) -> None:
    if active_trial():
        raise CannotRoll(what)


def note_created(x: T) -> T:
    """Note that the trial created the container or iterator `x`, and so may change it."""
    if trial := active_trial():
        trial.created[id(x)] = x
    return x


def is_local(x: object) -> bool:
    """Whether a change to `x` needs no record here. A stand-in keeps its own."""
    trial = active_trial()
    return not trial or isinstance(x, (ArrayLike, Flat, *IMMUTABLE)) or id(x) in trial.created


def require_local(x: T) -> T:
    """Return `x`, which is about to change in a way that the journal cannot record."""
    if not is_local(x):
        raise CannotRoll(f"it changes a `{type(x).__name__}` from outside")
    return x


def consumed(x: T) -> T:
    """Return `x`, which is about to be iterated over. That changes it, if it is an iterator."""
    return require_local(x) if active_trial() and isinstance(x, Iterator) else x


def note_new_cells(capturing: Callable[[], Any]) -> None:
    """A function has been entered whose inner functions assign these variables."""
    for cell in cells_of(capturing):
        note_created(cell.owner)


def note_outer_writes(capturing: Callable[[], Any], *global_names: str) -> None:
    """A statement is about to assign these `nonlocal` and `global` variables."""
    if trial := active_trial():
        globals_ = (Item(capturing.__globals__, name) for name in global_names)
        for place in (*cells_of(capturing), *globals_):
            trial.note_write(place)


def _attribute_place(owner: Any, name: str) -> Place | None:
    member = inspect.getattr_static(type(owner), name, None)
    is_stored = type(member) is MemberDescriptorType or not hasattr(type(member), "__get__")
    is_plain = type(owner).__setattr__ in _PLAIN_SETTERS
    return Attribute(owner, name) if is_plain and is_stored else None


def _item_place(owner: Any, key: Any) -> Place | None:
    if type(owner) is dict:
        return Item(owner, key) if not isinstance(key, ArrayLike) else None
    if type(owner) is list and not isinstance(key, slice):
        return Item(owner, range(len(owner))[key])
    return None


def _note_write(owner: Any, place: Place | None) -> None:
    trial = active_trial()
    assert trial is not None
    if place is None:
        require_local(owner)
    else:
        trial.note_write(place)


class _Target:
    """Takes the place of `owner` in `owner.x = y`, `owner[k] = y` and their augmented forms.

    An array is updated in place and then stored back, which does not change `owner`.
    """

    __slots__ = ("_owner", "_read")

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "_owner", owner)
        object.__setattr__(self, "_read", [])

    def __getattribute__(self, name: str) -> Any:
        owner, read = _fields(self)
        read.append(require_local(getattr(owner, name)))
        return read[0]

    def __getitem__(self, key: Any) -> Any:
        owner, read = _fields(self)
        read.append(require_local(indexed(owner)[key]))
        return read[0]

    def __setattr__(self, name: str, value: Any) -> None:
        owner, read = _fields(self)
        if not (read and value is read[0]):
            if not is_local(owner):
                _note_write(owner, _attribute_place(owner, name))
            setattr(owner, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, read = _fields(self)
        if not (read and value is read[0]) or isinstance(owner, tuple):
            if not is_local(owner):
                _note_write(owner, _item_place(owner, key))
            owner[key] = consumed(value) if isinstance(key, slice) else value


def _fields(target: _Target) -> tuple[Any, list[Any]]:
    return object.__getattribute__(target, "_owner"), object.__getattribute__(target, "_read")


def storing(owner: Any) -> Any:
    """What to store into in place of `owner`."""
    scope = active_scope()
    if scope is None or isinstance(owner, (ArrayLike, Flat)):
        return owner
    scope.aliases.forget_unreachable()
    if type(owner) is np.ndarray:
        scope.trace.escapes.note_store(owner)
    return _Target(owner) if scope.trace.trials else owner


def indexed(x: Any) -> Any:
    """Prepare `x` for `x[key]`. On a `defaultdict` that may add a key."""
    return _Reading(x) if isinstance(x, defaultdict) and active_trial() else captured.indexable(x)


class _Reading:
    def __init__(self, table: defaultdict[Any, Any]) -> None:
        self._table = table

    def __getitem__(self, key: Any) -> Any:
        if key not in self._table:
            raise CannotRoll("it calls the default factory of a dictionary")
        return self._table[key]
