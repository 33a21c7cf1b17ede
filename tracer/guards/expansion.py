"""What code can get at through an object that it holds: a rule for each kind."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from tracer.base.bytecode import RUNTIME
from tracer.guards import kinds, matchers, trust
from tracer.guards.footprint import DEFAULTS, ROOTS, Footprint, Member
from tracer.guards.guard import Getter, attributes
from tracer.guards.kinds import Kind
from tracer.guards.paths import Key, Root
from tracer.guards.reads import Reached, lookup

_code_of = operator.attrgetter("__code__")
_MOST_NAMED_ITEMS = 64
"""The items of a dictionary up to this size are read by key, which gives them their names."""


def _offer_table(
    footprint: Footprint,
    found: Reached,
    owner: type | None,
    is_implicit: Callable[[str], bool] = lambda _: False,
    get: Getter = vars,
) -> None:
    table = footprint.reads.table(found, get)
    for name in footprint.reads.names_in(table):
        member = Member(table, lookup(name), f"{found.name}.{name}", owner)
        footprint.offer(Root.ATTRIBUTE, name, member, is_taken=is_implicit(name))


def _offer_attribute(
    footprint: Footprint, found: Reached, name: str, owner: type | None = None
) -> None:
    member = Member(found, functools.partial(kinds.slot, name), f"{found.name}.{name}", owner)
    footprint.offer(Root.ATTRIBUTE, name, member)


def _take_class(footprint: Footprint, found: Reached) -> None:
    footprint.follow(footprint.reads.read(found, type, type, f"type({found.name})"))


def _constant(footprint: Footprint, found: Reached) -> None:
    x = found.value
    footprint.takes_identities |= x is id or x is hash
    footprint.packages.add(kinds.package_of_class(x if issubclass(type(x), type) else type(x)))
    if type(x) is np.ufunc and vars(np).get(x.__name__) is not x:
        footprint.packages.add("scipy")
    if trust.reflects(x):
        footprint.reflect()


def _generator(footprint: Footprint, found: Reached) -> None:
    footprint.generators.append(found)


def _unknown(footprint: Footprint, found: Reached) -> None:
    footprint.unknown = footprint.unknown or found


def _tuple(footprint: Footprint, found: Reached) -> None:
    count = len(found.value)
    footprint.reads.check(found, len, matchers.equal_to(count), found.name)
    footprint.take_parts(found, map(operator.itemgetter, range(count)))


def _dict(footprint: Footprint, found: Reached) -> None:
    table = found.value
    if len(table) > _MOST_NAMED_ITEMS or not all(type(key) is str for key in table):
        footprint.take_parts(found, kinds.PARTS[dict])
    else:
        footprint.reads.check(found, tuple, matchers.same_atoms(tuple(table)), found.name)
        for key in table:
            footprint.follow(found, (Key(key),))


def _module(footprint: Footprint, found: Reached) -> None:
    namespace = vars(found.value)
    footprint.packages.add(trust.package_of(namespace.get("__name__")))
    if trust.is_library(namespace):
        _offer_table(footprint, found, None)
    else:
        _offer_table(footprint, found, type, "__getattr__".__eq__)
    if kinds.package_of_class(type(found.value)) not in ("builtins", *trust.OURS):
        _take_class(footprint, found)


def _class(footprint: Footprint, found: Reached) -> None:
    members, found.name = vars(found.value), found.value.__name__

    def is_implicit(name: str) -> bool:
        """Python and NumPy use special methods with no name in the code."""
        is_method = hasattr(type(members[name]), "__get__") or callable(members[name])
        return kinds.is_special(name) and (is_method or name.startswith(("__array", "__hash__")))

    _offer_table(footprint, found, type, is_implicit)
    _offer_attribute(footprint, found, "__name__")
    footprint.take_parts(found, (type, *attributes("__bases__")))


def _function(footprint: Footprint, found: Reached) -> None:
    """The lines of a library's closure are not observed, so all that it holds counts."""
    code, is_librarys = found.value.__code__, trust.is_library(found.value.__globals__)
    footprint.reads.check(found, _code_of, matchers.same_object(code), found.name)
    for i, name in enumerate(code.co_freevars):
        if name != RUNTIME:
            member = Member(found, functools.partial(kinds.cell, i), name, type)
            footprint.offer(Root.CELL, name, member, is_taken=is_librarys)
    if is_librarys:
        footprint.take_parts(found, DEFAULTS.values())
    else:
        _offer_table(footprint, found, type)
        for name in ("__name__", "__qualname__", "__doc__"):
            _offer_attribute(footprint, found, name)
        footprint.add_function(found)


def _is_duck_typed(members: dict[str, object], name: str) -> bool:
    return name.startswith("__array") or (name in trust.DUCK_METHODS and callable(members[name]))


def _object(footprint: Footprint, found: Reached) -> None:
    cls = type(found.value)
    base, is_python = kinds.base_with_parts(cls), trust.is_written_in_python(cls)
    footprint.take_parts(found, kinds.PARTS[base] if base else ())
    if found.name in ROOTS and is_python:
        found.name = f"{cls.__name__}()"
    if is_python or not base:
        _take_class(footprint, found)
    if found.kind is not Kind.PICKLED and kinds.shows_all_attributes(cls):
        footprint.open(cls)
    if get := kinds.table_getter(cls):
        _offer_table(
            footprint, found, cls, functools.partial(_is_duck_typed, get(found.value)), get
        )
    for name in kinds.slots(cls):
        _offer_attribute(footprint, found, name, cls)


def _array(footprint: Footprint, found: Reached) -> None:
    _object(footprint, found)
    _offer_attribute(footprint, found, "base")
    footprint.uncopied.append((found, matchers.of_array))
    if found.value.dtype.kind == "O":
        footprint.take_parts(found, [lambda x: tuple(x.flat)])
    elif found.value.dtype.hasobject:
        _unknown(footprint, found)


def _pickled(footprint: Footprint, found: Reached) -> None:
    _object(footprint, found)
    footprint.uncopied.append((found, matchers.of_pickle))


RULES: dict[Kind, Callable[[Footprint, Reached], None]] = {
    Kind.LIBRARY: _constant,
    Kind.CONSTANT: _constant,
    Kind.MODULE: _module,
    Kind.CLASS: _class,
    Kind.FUNCTION: _function,
    Kind.TUPLE: _tuple,
    Kind.DICT: _dict,
    Kind.ARRAY: _array,
    Kind.PICKLED: _pickled,
    Kind.GENERATOR: _generator,
    Kind.OBJECT: _object,
    Kind.UNKNOWN: _unknown,
}
