"""Remember the answer to a question about a class."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def cached_by_class(question: Callable[[type], T]) -> Callable[[type], T]:
    """The cache is bounded, since a program may make classes without end."""
    return functools.lru_cache(maxsize=1024)(question)
