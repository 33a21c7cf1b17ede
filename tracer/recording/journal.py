"""Trials: speculative runs of a branch or a loop body, whose writes can be rolled back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tracer.base.places import Place
from tracer.base.source import Source, user_line
from tracer.recording.aliases import Snapshot

next_serial = itertools.count().__next__


class Dated(Protocol):
    """An array's buffer."""

    serial: int


class CannotRoll(BaseException):
    """The code must run as plain Python. Not an `Exception`, so that user code cannot catch it."""

    def __init__(self, cause: str, way_out: str = "", source: Source | None = None) -> None:
        super().__init__(cause)
        self.way_out = way_out or "Move that out of it."
        self.source = source or user_line()


class UnstableState(CannotRoll):
    """The first trips of a loop differ from the rest. Peeling one or two may help."""

    def __init__(self, cause: str, way_out: str = "", source: Source | None = None) -> None:
        way_out = way_out or "Give each variable one type and shape on every path."
        super().__init__(cause, way_out, source)


class FillingUp(UnstableState):
    """A list will be long enough after some more trips, and those may be many."""


class Resized(UnstableState):
    """An array has another length on another path."""


class Restart(BaseException):
    """Trace `construct` again, after `prepare()` outside of it."""

    def __init__(self, construct: Construct, prepare: Callable[[], object]) -> None:
        self.construct, self.prepare = construct, prepare


class Listed:
    """The arrays and containers that were copied into a list, where Python puts in the object."""

    def __init__(self) -> None:
        self.buffers: dict[Any, Any] = {}
        """Each with a snapshot of its contents then."""
        self.containers: dict[int, Snapshot] = {}

    def add_buffer(self, buffer: Any) -> None:
        if buffer not in self.buffers:
            self.buffers[buffer] = buffer.snapshot()

    def add_container(self, x: object) -> None:
        self.containers.setdefault(id(x), Snapshot(x))

    def update(self, other: Listed) -> None:
        self.buffers = other.buffers | self.buffers
        self.containers = other.containers | self.containers

    def require_unchanged(self) -> None:
        is_same = all(b.still_holds(old) and b.is_readable for b, old in self.buffers.items())
        if not is_same or any(x.has_changed() for x in self.containers.values()):
            raise changed_while_listed()


def changed_while_listed() -> CannotRoll:
    return CannotRoll("it changes an object that is also in a list", "Put a copy into the list.")


class Construct:
    """A loop or a branch that is being compiled. It outlasts its trials."""

    def __init__(self, scope: Any, is_trusted: bool) -> None:
        self.scope, self.serial = scope, next_serial()
        self.is_trusted = is_trusted
        """Whether its code has promised to have no host effects, and so is not policed."""
        self.tables: dict[Hashable, Any] = {}
        """The lists, messages and draws of which it is the outermost construct."""
        self.queues: dict[int, Any] = {}
        """By identity, the short lists that it carries whole, as it takes items out of them."""
        self.has_try = False
        self.lists_an_array_twice = False
        """Whether two rows of its tables may be one array in Python."""
        self.undo: list[Callable[[], object]] = []
        """For what outlasts a trial, in case the whole construct is given up."""
        self.afterwards: dict[int, Callable[[], None] | None] = {}
        """By identity, what completes each sparse matrix that it changes; None for one it reads."""
        self.hints: dict[Hashable, Any] = {}
        """What each loop inside it carried when it was last traced."""
        self.columns: dict[Hashable, Any] = {}
        """The fields of lists of records that are not numbers, kept so as to be one object."""
        self.listed = Listed()
        """Of its last trials."""

    def forget_tables(self) -> None:
        for table in self.tables.values():
            table.close()
        self.tables.clear()
        self.hints.clear()


class Contents(Place):
    """What a buffer holds: an ndarray or an IR value."""

    def get(self) -> Any:
        return self.owner.contents

    def set(self, value: Any) -> None:
        self.owner.contents = value


class Trial:
    def __init__(self, site: Hashable, construct: Construct, outer: Trial | None) -> None:
        self.serial, self.construct = next_serial(), construct
        self.site = site
        """The code that is tried, to tell recursion from mere nesting."""
        self._visits: dict[Hashable, list[object]] = {}
        self.position: Hashable = outer.position_of(site, construct) if outer else site
        """Equal for the trials of one block, in all the rounds of the loops around it."""
        self.is_loop = False
        self.most_runs: int = 1
        """How often the block may run each time that its construct does."""
        self.refusal: CannotRoll | None = None
        """Why it must fail, if compiled code has swallowed that exception."""
        self.has_fixed_count = False
        """Whether this is a loop body with a constant trip count, which can always be unrolled."""
        self.is_raising = False
        """Whether the trial is evaluating the exception of a `raise` statement."""
        self.written: dict[Place, Any] = {}
        """The journal: each older place that was written, with what it held before the trial."""
        self.carried: list[Any] = []
        """For a loop body, the containers that it is given, each made anew for the trial."""
        self.carried_buffers: list[Any] = []
        self.created: dict[int, object] = {}
        """The objects created in the trial, by id. Changes to these need no record."""
        self.borrowed: dict[int, object] = {}
        """Copies of the mutable items of a list, for one at a traced position."""
        self.listed = Listed()

    def position_of(self, site: Hashable, visitor: object) -> Hashable:
        """Tells one visit of `site` in this trial from another."""
        visitors = self._visits.setdefault(site, [])
        if not visitors or visitors[-1] is not visitor:
            visitors.append(visitor)
        return self.position, site, len(visitors)

    def predates(self, buffer: Dated) -> bool:
        """Whether `buffer` was there before the trial."""
        return buffer.serial < self.serial

    def note_write(self, place: Place) -> None:
        """Call this before `place` is set."""
        if place not in self.written and id(place.owner) not in self.created:
            self.written[place] = place.get()

    def buffers(self) -> list[Any]:
        return [place.owner for place in self.written if type(place) is Contents]

    def references(self) -> list[Place]:
        """The variables, attributes and items that were written."""
        return [place for place in self.written if type(place) is not Contents]

    def roll_back(self) -> None:
        for place, before in self.written.items():
            place.set(before)
