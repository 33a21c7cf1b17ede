"""Remember the answer to a question about a class or a code object."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def cached_by_class(question: Callable[[type], T]) -> Callable[[type], T]:
    """The cache is bounded, since a program may make classes without end."""
    return functools.lru_cache(maxsize=1024)(question)


def cached_by_code(question: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """By identity, since hashing code takes time in proportion to its length.

    An answer is kept for as long as its code lives, so it must not refer to that.
    """
    answers: dict[int, T] = {}

    @functools.wraps(question)
    def answer(code: CodeType) -> T:
        try:
            return answers[id(code)]
        except KeyError:
            weakref.finalize(code, answers.pop, id(code), None).atexit = False
        return answers.setdefault(id(code), question(code))

    return answer
