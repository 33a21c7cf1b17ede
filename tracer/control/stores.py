"""What rewritten code does before it changes an object: journal the write, or end the trial."""

from __future__ import annotations

import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, Flat
from tracer.base.places import Attribute, Item, Items, Place
from tracer.control.state import cells_of
from tracer.recording.journal import CannotRoll, UnstableState
from tracer.recording.trace import active_scope, active_trial, is_policed

T = TypeVar("T")

IMMUTABLE = (*PYTHON_NUMBERS, str, bytes, tuple, frozenset, range, np.generic, type(None))
PLAIN_SETTERS: tuple[Any, ...] = (object.__setattr__, SimpleNamespace.__setattr__)


def refuse_effect(what: str, way_out: str = "") -> None:
    if is_policed():
        raise CannotRoll(what, way_out)


def new_key() -> CannotRoll:
    return UnstableState("it adds a key to a dictionary", "Add the key beforehand.")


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
    if not is_local(x) and is_policed():
        # A trip in Python may add the missing key, or put a stand-in in the array's place.
        kind = UnstableState if isinstance(x, (dict, np.ndarray)) else CannotRoll
        way_out = "Make that inside it, or use attributes, existing items and `append`."
        raise kind(f"it changes a `{x.__class__.__name__}` from outside", way_out)
    return x


def is_borrowed(x: object) -> bool:
    """Whether `x` is a copy of a mutable item of a list, for the one at a traced position."""
    scope = active_scope()
    return scope is not None and any(id(x) in trial.borrowed for trial in scope.trace.trials)


def is_queue(x: object) -> bool:
    """Whether `x` is a list or a deque that a construct carries whole."""
    scope = active_scope()
    return scope is not None and any(id(x) in outer.queues for outer in scope.trace.constructs)


def require_own_identity(*objects: object) -> None:
    if any(map(is_borrowed, objects)):
        raise CannotRoll("it tells the items of a list apart by identity", "Compare their indices.")


def require_own_equality(*objects: object) -> None:
    require_own_identity(*(x for x in objects if type(x).__eq__ is object.__eq__))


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
    return Attribute(owner, name) if is_stored else None


def _item_place(owner: Any, key: Any) -> Place | None:
    if isinstance(key, ArrayLike) and type(owner) is not list:
        return None
    if type(owner) is dict or (type(owner) in (defaultdict, OrderedDict) and key in owner):
        return Item(owner, key)
    if is_queue(owner):
        return Items(owner, None)
    if type(owner) is list and not isinstance(key, slice):
        return Item(owner, range(len(owner))[key])
    return None


def _note_write(owner: Any, find_place: Callable[[], Place | None]) -> None:
    trial = active_trial()
    if trial is None or is_local(owner):
        return
    require_not_borrowed(owner)
    if (place := find_place()) is None:
        require_local(owner)
    else:
        trial.note_write(place)


def require_not_borrowed(owner: object) -> None:
    if is_borrowed(owner):
        way_out = "Keep that state in arrays, with one row for each item."
        raise CannotRoll("it changes the items of a list that it runs over", way_out)


def note_attribute_write(owner: Any, name: str, setter: Any) -> None:
    """`setter` is the `__setattr__` that is about to run."""
    _note_write(owner, lambda: _attribute_place(owner, name) if setter in PLAIN_SETTERS else None)


def note_item_write(owner: Any, key: Any) -> None:
    _note_write(owner, lambda: _item_place(owner, key))
