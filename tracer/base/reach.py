"""Search the objects that a function can reach: its closure, the globals it names, and so on."""

from __future__ import annotations

import functools
import gc
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.base.bytecode import code_within
from tracer.base.caching import cached_by_class, cached_by_code
from tracer.base.places import WORD_BYTES, Attribute, Cell, Item, Place, Word, attributes_of
from tracer.base.source import is_ours, treatment_of
from tracer.base.transformed import Transformed

ATOMS = frozenset[type]({bool, int, float, complex, str, bytes, type(None), np.float64, np.int64})
CACHE = type(functools.cache(len))

_Found = Iterator[tuple[Place | None, Any]]
"""Objects, each with the place that holds it; None if that cannot be set."""


@cached_by_code
def names_in(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for inner in code_within(code) for name in inner.co_names))


def _named(namespace: dict[str, Any], names: Collection[str], seen: set[int]) -> _Found:
    """Of a module only the names in the code count, such as `normal` in `np.random.normal`."""
    seen.add(id(namespace))
    for name in filter(namespace.__contains__, names):
        x = namespace[name]
        if not issubclass(type(x), ModuleType):
            yield Item(namespace, name), x
        elif id(vars(x)) not in seen:
            yield from _named(vars(x), names, seen)


def _in_function(f: FunctionType) -> _Found:
    cells = [*map(Cell, f.__closure__ or (), f.__code__.co_freevars)]
    yield from ((cell, cell.get()) for cell in cells)
    if treatment_of(f.__globals__).is_blamed:
        yield from _unsettable(f.__defaults__, f.__kwdefaults__, vars(f))
        names, seen = names_in(f.__code__), set[int]()
        imported = [sys.modules.get(name) for name in names]  # it may import them itself
        modules = [x for x in (*imported, *map(Cell.get, cells)) if issubclass(type(x), ModuleType)]
        for namespace in (f.__globals__, *map(vars, modules)):
            yield from _named(namespace, names, seen)


def _in_cache(cache: Any) -> _Found:
    """A bounded `lru_cache` keeps each result in the last word of an entry."""
    held = gc.get_referents(cache)
    by_address = {id(x): x for x in held}
    for table in (x for x in held if type(x) is dict):
        for key, x in list(table.items()):
            if type(x).__name__ != "_lru_list_elem":
                yield Item(table, key), x
                continue
            result = Word(x, type(x).__basicsize__ - WORD_BYTES)
            if result.address() in by_address:
                yield result, result.get()


def _in_tuple(items: tuple[Any, ...]) -> _Found:
    for i, x in enumerate(tuple.__iter__(items)):
        word = Word(items, tuple.__basicsize__ + i * WORD_BYTES)
        yield word if word.address() == id(x) else None, x


def _in_class(cls: type) -> _Found:
    for base in cls.__mro__:
        if treatment_of(getattr(sys.modules.get(base.__module__), "__dict__", {})).is_blamed:
            yield from ((Attribute(base, name), x) for name, x in list(vars(base).items()))


def _in_object(x: object) -> _Found:
    if str(type(x).__module__).startswith(("tracer.", "lowering.")):  # a stand-in, say, or the IR
        if isinstance(x, Transformed):
            yield None, x.__wrapped__
        return
    # The rest of these leads to a whole compiler; or, from any `assert`, to every other test.
    if str(type(x).__module__).startswith(("numba.", "_pytest.")):
        yield None, attributes_of(x).get("__wrapped__")
        return
    yield from ((Attribute(x, name), value) for name, value in attributes_of(x).items())
    yield None, type(x)


def _unsettable(*objects: Any) -> _Found:
    return ((None, x) for x in objects)


_CONTENTS: dict[Any, Callable[[Any], _Found]] = {
    dict: lambda x: ((Item(x, key), value) for key, value in list(dict.items(x))),
    (list, deque): lambda x: ((Item(x, i), value) for i, value in enumerate(list(x))),
    tuple: _in_tuple,
    FunctionType: _in_function,
    MethodType: lambda x: _unsettable(x.__self__, x.__func__),
    functools.partial: lambda x: _unsettable(x.func, x.args, x.keywords),
    property: lambda x: _unsettable(x.fget, x.fset),
    (staticmethod, classmethod): lambda x: _unsettable(x.__func__),
    GeneratorType: lambda x: _unsettable(*(x.gi_frame.f_locals.values() if x.gi_frame else ())),
    threading.local: lambda x: _unsettable(vars(x)),
    CACHE: _in_cache,
    type: _in_class,
}
_WITHOUT_ATTRIBUTES = frozenset({dict, list, deque, tuple, FunctionType, MethodType, np.ndarray})


def register_holder(cls: type, contents: Callable[[Any], _Found]) -> None:
    """Let the search into one of our own classes, before that has an instance."""
    _CONTENTS[cls] = contents


@cached_by_class
def _openers(cls: type) -> list[Callable[[Any], _Found]]:
    found = [opener for base, opener in _CONTENTS.items() if issubclass(cls, base)]
    has_attributes = cls not in _WITHOUT_ATTRIBUTES and not issubclass(cls, (type, ModuleType))
    return [*found, _in_object] if has_attributes else found


@cached_by_class
def is_a_librarys(cls: Any) -> bool:
    """Whether the attributes of its instances are the private state of compiled code."""
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    is_open = cls is SimpleNamespace or is_ours(module) or issubclass(cls, tuple(_CONTENTS))
    return not (is_open or treatment_of(module).is_blamed)


def contents_of(holder: Any) -> _Found:
    for opener in _openers(type(holder)):
        yield from opener(holder)


def reachable(*roots: Any, skip: frozenset[type] = ATOMS, enters_libraries: bool = True) -> _Found:
    """Each object that `roots` lead to, once for each place that holds it, nearest first.

    Those of the types `skip` are left out, and so are the items of a container of mere atoms.
    """
    dull, seen = ATOMS | skip, {id(x): x for x in roots}
    pending = deque(roots)
    while pending:
        holder = pending.popleft()
        cls: Any = type(holder)
        items = holder.values() if cls is dict else holder if cls in (list, tuple) else None
        if items is not None and dull.issuperset(map(type, items)):
            continue
        for opener in _openers(cls) if enters_libraries or not is_a_librarys(cls) else ():
            for place, x in opener(holder):
                if type(x) not in skip:
                    yield place, x
                if type(x) not in dull and id(x) not in seen:
                    seen[id(x)] = x
                    pending.append(x)
