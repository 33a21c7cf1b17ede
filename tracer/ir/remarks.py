"""Optimisation remarks: what passes did with the user's loops, for `explain` to report."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal, NamedTuple

from tracer.base.source import Source
from tracer.ir.builder import current

Topic = Literal["batched", "split", "mapped", "reversed"]


class Remark(NamedTuple):
    source: Source
    topic: Topic
    text: str


_REMARKS: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def remark(topic: Topic, text: str) -> None:
    """Say something about the node that is being rewritten, if anyone is listening."""
    if (remarks := _REMARKS.get()) is not None:
        remarks.append(Remark(current().origin.source, topic, text))


@contextlib.contextmanager
def collecting_remarks() -> Iterator[list[Remark]]:
    remarks: list[Remark] = []
    token = _REMARKS.set(remarks)
    try:
        yield remarks
    finally:
        _REMARKS.reset(token)
