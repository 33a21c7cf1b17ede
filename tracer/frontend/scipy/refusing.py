"""Checks of arguments that are usually constant, but need not be."""

from __future__ import annotations

from typing import Any

from tracer.arrays.conversion import as_array, as_value
from tracer.recording.trace import raise_if


def refuse_where(is_bad: Any, cause: str, error: type[Exception] = ValueError) -> None:
    """Raise at once if the answer is known, and otherwise when the program runs."""
    is_bad = as_array(is_bad)
    if not is_bad.is_known:
        raise_if(as_value(is_bad), error, cause)
    elif is_bad.known().any():
        raise error(cause)
