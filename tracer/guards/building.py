"""Make a guard of what an observer has found, once the run is over."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any

from tracer.base.places import UNBOUND
from tracer.guards import matchers, trust
from tracer.guards.footprint import Footprint
from tracer.guards.guard import Guard
from tracer.guards.kinds import Kind
from tracer.guards.observer import Observer
from tracer.guards.paths import Root
from tracer.guards.reads import BY_IDENTITY


def impure_attribute(observer: Observer) -> str | None:
    footprint = observer.footprint
    has_dates = any(text.startswith(("M8", "<M8", "datetime64")) for text in observer.strings)
    packages = footprint.packages | ({"datetime"} if has_dates else set())
    for package in packages & trust.IMPURE_ATTRIBUTES.keys():
        for name in trust.IMPURE_ATTRIBUTES[package]:
            if (Root.ATTRIBUTE, name) in footprint.uses or (
                package != "builtins" and name in observer.strings  # `pd.Timestamp("now")`
            ):
                return name
    return None


def _guard_library_classes(footprint: Footprint) -> None:
    """Against a method that is replaced later. Until now, ours stood in for some of them."""
    names = {"__call__", *(name for root, name in footprint.uses if root is Root.ATTRIBUTE)}
    for found in footprint.reads.objects.values():
        if found.kind is Kind.LIBRARY and isinstance(cls := found.value, type):
            for base in filter(trust.is_written_in_python, cls.__mro__):
                for name in names & vars(base).keys():
                    get = functools.partial(_member, vars(base), name)
                    same = matchers.same_library_object(get(None))
                    footprint.reads.check(footprint.reads.root, get, same, f"{cls.__name__}.{name}")


def _member(table: Any, name: str, _: object) -> Any:
    return table.get(name, UNBOUND)


def _instances(footprint: Footprint) -> Iterator[tuple[int, int]]:
    for x in footprint.reads.objects.values():
        is_instance = x.kind is Kind.OBJECT and trust.is_written_in_python(type(x.value))
        if x.kind in (Kind.ARRAY, Kind.PICKLED) or (is_instance and not callable(x.value)):
            yield x.number, id(x.value)


def replaced(observer: Observer, roots: Any) -> str | None:
    """The name of an object for which the run has put in an equal one. A guard would allow that."""
    reads = observer.reads
    identities = {x.number: id(x.value) for x in reads.objects.values() if x.kind is not Kind.TUPLE}
    return Guard(reads.all, (), (), (), identities).change(roots)


def guard_of(observer: Observer, *, has_messages: bool, calls_the_host: bool) -> Guard:
    """Messages and host functions may hold the user's objects, so then equal ones will not do."""
    footprint, keeps_objects = observer.footprint, has_messages or calls_the_host
    printing = ["numpy._core.arrayprint"] * has_messages
    observer.ambient.depend_on_settings([*observer.libraries, *footprint.packages, *printing])
    _guard_library_classes(footprint)
    reads = footprint.reads
    replaceable = [x for x in reads.objects.values() if x.kind not in BY_IDENTITY]
    counts = collections.Counter(type(x.value) for x in replaceable)
    distinct = [x.number for x in replaceable if counts[type(x.value)] > 1]  # types are guarded
    identities = dict(_instances(footprint)) if keeps_objects or footprint.takes_identities else {}
    return Guard(reads.all, observer.contents, distinct, reads.aliases, identities)


def mortals(footprint: Footprint) -> list[Any]:
    """The objects without which the guard can never pass again."""
    return [
        x.value for x in footprint.reads.objects.values() if x.kind in (Kind.CLASS, Kind.CONSTANT)
    ]
