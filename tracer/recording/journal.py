"""Trials: speculative runs of a branch or a loop body, whose writes can be rolled back."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any, Protocol

from tracer.base.places import Place

next_serial = itertools.count().__next__


class Dated(Protocol):
    """An array's buffer."""

    serial: int


class CannotRoll(BaseException):
    """The code must run as plain Python. Not an `Exception`, so that user code cannot catch it."""


class UnstableState(CannotRoll):
    """The first trips of a loop differ from the rest. Peeling one or two may help."""


class Contents(Place):
    """What a buffer holds: an ndarray or an IR value."""

    def get(self) -> Any:
        return self.owner.contents

    def set(self, value: Any) -> None:
        self.owner.contents = value


class Trial:
    def __init__(self, site: Hashable) -> None:
        self.serial = next_serial()
        self.site = site
        """The code that is tried, to tell recursion from mere nesting."""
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
        self.created: dict[int, object] = {}
        """The objects created in the trial, by id. Changes to these need no record."""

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
