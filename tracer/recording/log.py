"""What a trace tells the user about slow paths: values that Python needed, and unrolled loops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tracer.base.errors import TracingError, warn_of_slow_path
from tracer.base.source import Source, user_line
from tracer.ir import Node

LONG_TRACE = 20_000
LONGEST_TRACE = 500_000
NOT_UNDER_TRACE = "it is not under `ad.trace`, which compiles a loop once"


@dataclass(eq=False)
class LoopRun:
    """One run of a loop statement."""

    source: Source
    why_unrolled: str | None = None
    """None if it is compiled."""
    peeled_trips: int = 0
    """How many first trips ran as Python before the rest was compiled."""


class Log:
    """Gives each kind of warning once. `explain` has a subclass that keeps the details."""

    def __init__(self, *, warns: bool = True) -> None:
        self._warns_of_values = self._warns_of_length = warns
        self._length = 0
        self.open_loops: list[LoopRun] = []
        """The loops under `ad.trace` that are running just now, outer ones first."""

    @contextlib.contextmanager
    def loop(self) -> Iterator[LoopRun]:
        self.open_loops.append(LoopRun(user_line()))
        try:
            yield self.open_loops[-1]
        finally:
            self.open_loops.pop()

    def note_needed_value(self, purpose: str, may_warn: bool) -> None:
        if self._warns_of_values and may_warn:
            self._warns_of_values = False
            warn_of_slow_path(
                f"{purpose} needs a traced value, so it was computed in NumPy as well, and each "
                "new outcome compiles a new program. `np.where` or `ad.trace` may avoid both.",
                user_line(),
            )

    def note_node(self, node: Node, in_trial: bool) -> None:
        self._length += 1
        if self._length <= LONG_TRACE:
            return
        unrolled = (loop for loop in self.open_loops if loop.why_unrolled)
        loop = next(unrolled, LoopRun(node.source, NOT_UNDER_TRACE))
        advice = f"This loop is unrolled: {loop.why_unrolled}."
        if self._length > LONGEST_TRACE:
            cause = f"the trace has passed its limit of {LONGEST_TRACE:,} operations."
            raise TracingError.at_line(cause, advice, loop.source)
        if self._warns_of_length and not in_trial:
            self._warns_of_length = False
            warn_of_slow_path(f"over {LONG_TRACE:,} operations were traced. {advice}", loop.source)
