"""Merge what a place holds on two paths: after two branches, or before and after a trip.

A pattern describes both values. Where they are one object, that object stays. Where they differ,
containers are opened down to arrays and numbers, which the IR merges.
"""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays import views
from tracer.arrays.base import PYTHON_NUMBERS
from tracer.arrays.bounded import Bounded, is_bounded, padded_of
from tracer.arrays.labels import VALUES_OF
from tracer.arrays.stacking import is_numeric
from tracer.arrays.subclasses import is_instance, stand_in_for_instance
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.places import UNBOUND, Items, Place
from tracer.base.source import treatment_of
from tracer.control.state import CarriedType
from tracer.frontend.registry import STAND_INS_FOR
from tracer.ir import Value
from tracer.recording.journal import CannotRoll, FillingUp, Resized, Trial, UnstableState
from tracer.recording.trace import Scope, active_trial, current_scope

_DEEPEST = 32


class Same(NamedTuple):
    """One object on every path."""

    value: Any


class Container(NamedTuple):
    build: Callable[[Any, list[Any]], Any]
    label: Any
    children: tuple[Pattern, ...]


Pattern = Same | CarriedType | Container


def is_plain_class(cls: Any) -> bool:
    """Whether an instance is no more than its attributes, so that we can make one like it."""
    modules = (getattr(sys.modules.get(base.__module__), "__dict__", {}) for base in cls.__mro__)
    return cls is SimpleNamespace or (
        cls.__new__ is object.__new__
        and cls is not object
        and not hasattr(cls, "__del__")
        and treatment_of(next(modules)).is_rewritten
    )


def _opened(x: Any) -> tuple[Any, Any, list[Any]] | None:
    is_disguised = type(x) is not x.__class__ and type(x) not in VALUES_OF  # a deferred string, say
    if x is UNBOUND or is_numeric(x) or is_disguised:
        return None
    x = STAND_INS_FOR[type(x)](x) if type(x) in STAND_INS_FOR else x
    x = stand_in_for_instance(x) if is_instance(x) else x
    parts = trees.opened(x) or (trees.opened_object(x) if is_plain_class(type(x)) else None)
    return parts and (parts[0], parts[1], list(parts[2]))


def _opened_after(x: Any, values: dict[Place, Any]) -> tuple[Any, Any, list[Any]] | None:
    """`x` as it is at the end of a path, which has set the places in `values`."""
    parts = _opened(x)
    changed = {place.key: y for place, y in values.items() if place.owner is x}
    if not (parts and changed and (keys := _keys_of(x, parts))):
        return parts
    return *parts[:2], [changed.get(key, y) for key, y in zip(keys, parts[2], strict=True)]


def _keys_of(x: Any, parts: tuple[Any, Any, list[Any]]) -> Sequence[Any]:
    """Those of the places that hold its children; none if they are held in another way."""
    if type(x) in (dict, list):
        return list(x) if type(x) is dict else range(len(x))
    return parts[1][1] if parts[0] is trees.opened_object(x)[0] else ()


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is FunctionType:
        return _closes_over_the_same(a, b)
    is_value = type(a) in (*PYTHON_NUMBERS, str, bytes, range) or issubclass(type(a), np.generic)
    return is_value and repr(a) == repr(b) and not (type(a) is float and not math.isfinite(a))


class Path(NamedTuple):
    """A trial that has been rolled back, and what its places held at its end."""

    scope: Scope
    trial: Trial
    values: dict[Place, Any]

    def is_new(self, x: Any) -> bool:
        """Whether the trial made `x`, as far as can be told."""
        pending, seen = [x], set()
        while pending:
            if id(x := pending.pop()) in self.trial.created or self._is_new_stand_in(x):
                return True
            if id(x) not in seen and (parts := _opened(x)):
                seen.add(id(x))
                pending += parts[2]
        return False

    def _is_new_stand_in(self, x: Any) -> bool:
        if not isinstance(x, Traced):
            return False
        if isinstance(x, Bounded):
            return x.serial > self.trial.serial
        windows = (step for step in x.steps if isinstance(step, views.Window))
        return not (self.trial.predates(x.buffer) and all(step.is_static for step in windows))

    def joined(self, pattern: Pattern, place: Place) -> Pattern:
        """`pattern` itself if it covers what `place` holds on this path, or else a wider one."""
        return self._joined(pattern, self.values[place], place, 0)

    def _joined(self, pattern: Pattern, x: Any, place: Place, depth: int) -> Pattern:
        if depth > _DEEPEST:
            raise CannotRoll(f"{place} holds itself, or is nested too deeply")
        if x is UNBOUND:
            return pattern
        if isinstance(pattern, Same):
            if pattern.value is UNBOUND:
                return self._lifted(x, place, depth)
            if is_same(pattern.value, x):
                return pattern
            pattern = _opened_once(pattern.value, place)
        if isinstance(pattern, CarriedType):
            if not is_numeric(x):
                raise UnstableState(f"{place} is both a number and a `{type(x).__name__}`")
            wider = pattern.resized_to_join(
                CarriedType.of_any_length(x), place, self.trial.most_runs
            )
            return pattern if wider == pattern else wider
        parts = _opened_after(x, self.values)
        if not parts or (*parts[:2], len(parts[2])) != (*pattern[:2], len(pattern.children)):
            if type(place) is Items and not depth:
                raise FillingUp(f"{place} changes its length", "Put in as many as it takes out.")
            raise UnstableState(f"{place} changes its structure")
        pairs = zip(pattern.children, parts[2], strict=True)
        children = tuple(self._joined(old, item, place, depth + 1) for old, item in pairs)
        is_covered = all(map(operator.is_, children, pattern.children))
        return pattern if is_covered else pattern._replace(children=children)

    def _lifted(self, x: Any, place: Place, depth: int) -> Pattern:
        """The pattern of `x` alone. What the trial computed must come out through the IR."""
        if not self.is_new(x):
            return Same(x)
        if is_numeric(x):
            return CarriedType.of_any_length(x)
        opened = _opened_once(x, place)
        assert isinstance(opened, Container)
        items = _opened_after(x, self.values)[2]  # type: ignore[index]
        children = (self._joined(Same(UNBOUND), item, place, depth + 1) for item in items)
        return opened._replace(children=tuple(children))

    def originals(self, container: Any) -> list[Any]:
        """The objects from before the trial that `container` may be in Python."""
        scopes = list(self.scope.outwards())
        found = [container, *(x for s in scopes for x in s.aliases.partners_of(container))]
        return [x for x in found if not self.is_new(x)]


def _closes_over_the_same(f: FunctionType, g: FunctionType) -> bool:
    """A function that each trip defines anew is the same for all that the program can tell."""
    parts = [
        [h.__code__, *(h.__closure__ or ()), *(h.__defaults__ or ()), h.__kwdefaults__]
        for h in (f, g)
    ]
    return len(parts[0]) == len(parts[1]) and all(map(operator.is_, *parts))


def _opened_once(x: Any, place: Place) -> CarriedType | Container:
    if is_numeric(x):
        return CarriedType.of_any_length(x)
    if (parts := _opened(x)) is None:
        raise UnstableState(f"{place} is a `{type(x).__name__}` that varies")
    return Container(parts[0], parts[1], tuple(map(Same, parts[2])))


def adapted(pattern: Pattern, x: Any, place: Place) -> Pattern:
    """A pattern for `x` that varies where `pattern`, which is of an earlier object, does."""
    if isinstance(pattern, CarriedType) and (pattern.rooms or is_bounded(x)):
        return Same(x)
    if isinstance(pattern, CarriedType) and (x is UNBOUND or is_numeric(x)):
        with contextlib.suppress(UnstableState):
            return pattern if x is UNBOUND else pattern.joined(CarriedType.of(x), place)
    if isinstance(pattern, Container) and (parts := _opened(x)):
        build, label, items = parts
        if (build, label, len(items)) == (*pattern[:2], len(pattern.children)):
            pairs = zip(pattern.children, items, strict=True)
            return pattern._replace(children=tuple(adapted(*pair, place) for pair in pairs))
    return Same(x)


def _parts(pattern: Pattern, x: Any, values: dict[Place, Any]) -> Iterator[tuple[Pattern, Any]]:
    """`x` and all that is in it, each with its part of `pattern`."""
    yield pattern, x
    if isinstance(pattern, Container):
        parts, count = _opened_after(x, values), len(pattern.children)
        items = parts[2] if parts and len(parts[2]) == count else [UNBOUND] * count
        for child, item in zip(pattern.children, items, strict=True):
            yield from _parts(child, item, values)


def _assembled(pattern: Pattern, leaves: Iterator[Any]) -> Any:
    if not isinstance(pattern, Container):
        return pattern.value if isinstance(pattern, Same) else next(leaves)
    return pattern.build(pattern.label, [_assembled(child, leaves) for child in pattern.children])


class State:
    """The places that differ between paths, each with its pattern."""

    def __init__(self) -> None:
        self.patterns: dict[Place, Pattern] = {}

    def _found(self, values: dict[Place, Any], kind: type) -> Iterator[tuple[Place, Any, Any]]:
        for place, whole in self.patterns.items():
            for pattern, x in _parts(whole, values.get(place, UNBOUND), values):
                if isinstance(pattern, kind):
                    yield place, pattern, x

    @property
    def types(self) -> list[CarriedType]:
        return [carried for _, carried, _ in self._found({}, CarriedType)]

    @property
    def places(self) -> list[Place]:
        """For each leaf, the place that holds it."""
        return [place for place, _, _ in self._found({}, CarriedType)]

    def leaves(self, values: dict[Place, Any]) -> list[Any]:
        """With the padded array in place of a bounded one."""
        return list(map(padded_of, self.whole_leaves(values)))

    def whole_leaves(self, values: dict[Place, Any]) -> list[Any]:
        return [x for _, _, x in self._found(values, CarriedType)]

    def require_fixed_shapes(self, *values: dict[Place, Any]) -> None:
        """Unless `values` hold a bounded array there anyway."""
        found = zip(*(self._found(x, CarriedType) for x in ({}, *values)), strict=True)
        for (place, carried, _), *others in found:
            if carried.rooms and not any(is_bounded(x) for _, _, x in others):
                raise Resized(f"{place} changes its shape")

    def containers(self, values: dict[Place, Any]) -> list[Any]:
        """Those that are opened, and so are made anew. `UNBOUND` stands for a tuple."""
        found = self._found(values, Container)
        return [UNBOUND if isinstance(x, tuple) else x for _, _, x in found]

    def ir_values(self, values: dict[Place, Any]) -> list[Value]:
        found = self._found(values, CarriedType)
        return [value for _, carried, x in found for value in carried.values_of(x)]

    def stand_ins(self, values: Iterator[Value]) -> list[Traced]:
        return [carried.holding(values) for carried in self.types]

    def assembled(self, leaves: Iterable[Any]) -> dict[Place, Any]:
        remaining = iter(leaves)
        return {place: _assembled(pattern, remaining) for place, pattern in self.patterns.items()}

    def require_no_copies(self, path: Path, others: Collection[int] = ()) -> None:
        """An item of a list would not see a change to the container that is made anew for it."""
        trials = [*current_scope().trace.trials, path.trial]
        copies = set(others).union(*(trial.borrowed for trial in trials))
        for place, _, x in self._found(path.values, Container):
            if id(x) in copies:
                raise CannotRoll(f"{place} keeps an item of a list", "Keep its index, or a copy.")

    def require_no_second_names(self, path: Path, is_own: Callable[[int, Any], bool]) -> None:
        """Python keeps a container's identity, so let it run if it can and that may matter.

        `is_own(i, x)` tells whether the older container `x` belongs at position `i` anyway.
        """
        if not current_scope().trace.has_all_values or path.trial.construct.is_trusted:
            return
        seen: set[int] = set()
        for i, (place, _, x) in enumerate(self._found(path.values, Container)):
            if x is UNBOUND or isinstance(x, tuple):
                continue
            if id(x) in seen or not (path.is_new(x) or is_own(i, x)):
                raise UnstableState(f"{place} becomes a second name for a `{type(x).__name__}`")
            seen.add(id(x))

    def require_same_keys(self, replaced: Iterable[Any]) -> None:
        """A container that is made anew takes over only the changes to the items that it had."""
        opened = {id(x): _keys_of(x, parts) for x in replaced if (parts := _opened(x))}
        for place in self.patterns:
            if id(place.owner) in opened and place.key not in opened[id(place.owner)]:
                raise UnstableState(f"it sets {place}, and also replaces that object")

    def require_unchanged(self, replaced: Iterable[Any]) -> None:
        """A container that is made anew is filled from what it held before the trial."""
        identities = set(map(id, replaced))
        for place in self.patterns:
            if id(place.owner) in identities:
                raise UnstableState(f"it sets {place}, and also replaces that object")


def note_possible_aliases(
    merged: Sequence[Any], sources: Sequence[Any], path: Path | None, is_taken: Callable[[], Value]
) -> None:
    """If `is_taken()`, each of the `merged` containers is in Python one of the `sources`."""
    aliases, trial = current_scope().aliases, active_trial()
    first_taker: dict[int, Any] = {}
    for new, source in zip(merged, sources, strict=True):
        if new is UNBOUND or source is UNBOUND:
            continue
        if trial:
            trial.created[id(new)] = new
        others = path.originals(source) if path else with_partners(source)
        others.append(first_taker.setdefault(id(source), new))
        for other in (x for x in others if x is not new):
            aliases.add(new, other, is_taken())


def with_partners(container: Any) -> list[Any]:
    scopes = current_scope().outwards()
    return [container, *(x for scope in scopes for x in scope.aliases.partners_of(container))]


def always() -> Value:
    return ops.constant(True, np.dtype(bool))
