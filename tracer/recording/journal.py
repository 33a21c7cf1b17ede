"""Trials: speculative runs of a branch or a loop body, whose writes can be rolled back."""

from __future__ import annotations

import itertools
from typing import Any, Protocol

next_serial = itertools.count().__next__


class Journalled(Protocol):
    """What a trial can roll back: an array's buffer."""

    contents: Any
    serial: int


class CannotRoll(BaseException):
    """The code must run as plain Python. Not an `Exception`, so that user code cannot catch it."""


class Trial:
    def __init__(self) -> None:
        self.serial = next_serial()
        self.has_fixed_count = False
        """Whether this is a loop body with a constant trip count, which can always be unrolled."""
        self.is_raising = False
        """Whether the trial is evaluating the exception of a `raise` statement."""
        self.written: dict[Any, Any] = {}
        """The undo log: each older buffer that was written, with its contents before the trial."""
        self.created: dict[int, object] = {}
        """The containers and iterators created in the trial, by id. It may mutate only these."""

    def predates(self, buffer: Journalled) -> bool:
        """Whether `buffer` was there before the trial."""
        return buffer.serial < self.serial

    def roll_back(self) -> None:
        for buffer, contents in self.written.items():
            buffer.contents = contents
