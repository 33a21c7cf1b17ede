"""A run of the user's code that can be taken back, as tracing a branch or a loop body must be."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracer.arrays.buffer import Buffer

next_serial = itertools.count().__next__


class CannotRoll(BaseException):
    """The code must run as plain Python. Not an `Exception`, so that user code cannot catch it."""


class Trial:
    def __init__(self) -> None:
        self.serial = next_serial()
        self.has_fixed_count = False
        """Whether it is the body of a loop that can be unrolled without any traced value."""
        self.is_raising = False
        """Whether it is making the exception of a `raise`."""
        self.written: dict[Buffer, Any] = {}
        """The older buffers that were written, with their contents before."""
        self.created: dict[int, object] = {}
        """The containers and iterators that began here, and so may change."""

    def predates(self, buffer: Buffer) -> bool:
        """Whether `buffer` was there before the trial."""
        return buffer.serial < self.serial

    def roll_back(self) -> None:
        for buffer, contents in self.written.items():
            buffer.contents = contents
