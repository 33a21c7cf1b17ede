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
        """Whether it is the body of a loop that can be unrolled without any traced value."""
        self.is_raising = False
        """Whether it is making the exception of a `raise`."""
        self.written: dict[Any, Any] = {}
        """The older buffers that were written, with their contents before."""
        self.created: dict[int, object] = {}
        """By identity, the containers and iterators made in the trial. Only those may change."""

    def predates(self, buffer: Journalled) -> bool:
        """Whether `buffer` was there before the trial."""
        return buffer.serial < self.serial

    def roll_back(self) -> None:
        for buffer, contents in self.written.items():
            buffer.contents = contents
