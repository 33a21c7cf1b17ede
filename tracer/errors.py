"""The errors and the warning that users see."""

from __future__ import annotations

import linecache
from typing import Self

from tracer.source import Source, user_line


def explain(cause: str, way_out: str, source: Source | None = None) -> str:
    """A message with the user's line, the cause and a way out."""
    source = source or user_line()
    code = linecache.getline(source.file, source.line).strip()
    lines = [f"{source}: {cause}", code and f"    {code}", way_out]
    return "\n".join(line for line in lines if line)


class Error(Exception):
    """The base of this library's errors."""

    @classmethod
    def at_line(cls, cause: str, way_out: str, source: Source | None = None) -> Self:
        return cls(explain(cause, way_out, source))


class TracingError(Error):
    """The function does something that cannot be traced faithfully."""


class TracingTypeError(TracingError, TypeError):
    """An argument or a result is of a kind that the call cannot take."""


class DifferentiationError(Error):
    """An active operation has no derivative rule."""


class CompileError(Error):
    """XLA cannot compile the program."""


class PerformanceWarning(UserWarning):
    """The result is right, but the code took a slow path."""
