"""What a trace tells the user about slow paths: values that Python needed, and unrolled loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tracer.base.errors import TracingError, warn_of_slow_path
from tracer.base.source import Source, user_line
from tracer.ir import Node

LONG_TRACE = 20_000
LONGEST_TRACE = 500_000
AUTO_TRACE_IS_OFF = "`auto_trace` is off. Put it under `ad.trace`, which compiles a loop once."
IS_SHORT = "it is short."
NO_SOURCE = (
    "its source was not found or has been edited, or compiled code calls it. `ad.fori_loop`, "
    "`ad.while_loop` and `ad.cond` need no source."
)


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
        self.length = 0
        self.open_loops: list[LoopRun] = []
        """The loops of rewritten code that are running just now, outer ones first."""
        self._long_loops: list[LoopRun] = []
        """Unrolled ones that have ended. Their reverse sweep may be what passes a limit."""
        self.why_branch_is_python = ""
        """For the condition whose value Python is about to need."""
        self.idle_steps = 0
        """How many trips and calls of rewritten code have passed since the last operation."""
        self.rolled_loops = 0

    @contextlib.contextmanager
    def loop(self) -> Iterator[LoopRun]:
        self.open_loops.append(run := LoopRun(user_line()))
        start = self.length
        try:
            yield run
        finally:
            self.open_loops.pop()
            if run.why_unrolled and self.length - start > LONG_TRACE // 8:
                self._long_loops.append(run)

    @property
    def wants_needed_values(self) -> bool:
        return self._warns_of_values

    def note_needed_value(self, purpose: str, may_warn: bool, advice: str) -> None:
        if self._warns_of_values and may_warn:
            self._warns_of_values = False
            warn_of_slow_path(
                f"{purpose} needs a traced value, so it was computed while tracing as well, and "
                f"each new outcome compiles a new program. {advice}",
                user_line(),
            )

    def note_node(self, node: Node, in_trial: bool, why_plain: Callable[[], str]) -> None:
        """`why_plain()` tells why a loop that never calls us is not compiled."""
        self.length += 1
        self.idle_steps = 0
        if self.length <= LONG_TRACE:
            return
        if self.length > LONGEST_TRACE:
            cause = f"the trace has passed its limit of {LONGEST_TRACE:,} operations."
            raise TracingError.at_line(cause, *self._culprit(node, why_plain))
        if self._warns_of_length and not in_trial:
            self._warns_of_length = False
            advice, source = self._culprit(node, why_plain)
            warn_of_slow_path(f"over {LONG_TRACE:,} operations were traced. {advice}", source)

    def _culprit(self, node: Node, why_plain: Callable[[], str]) -> tuple[str, Source]:
        unrolled = [loop for loop in (*self.open_loops, *self._long_loops) if loop.why_unrolled]
        unrolled.sort(key=lambda loop: loop.why_unrolled == IS_SHORT)
        loop = unrolled[0] if unrolled else LoopRun(node.source, why_plain())
        return f"This loop is unrolled: {loop.why_unrolled}", loop.source


class QuietLog(Log):
    """For a trace whose draws are stand-ins: a value that Python needs may be only one of those."""

    def note_needed_value(self, purpose: str, may_warn: bool, advice: str) -> None:
        pass
