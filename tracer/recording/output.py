"""What the function prints and logs. A message waits until the program has computed its values."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tracer.base.dtypes import NDArray
from tracer.ir import Value


class Messages(NamedTuple):
    """One call such as `print`, or all those of a compiled loop."""

    values: Sequence[Value]
    show: Callable[[Sequence[NDArray]], object]


class Output:
    def __init__(self) -> None:
        self.stdout = sys.stdout
        """As it was when the function was called."""
        self.warning_filters = warnings.filters
        """The same. `catch_warnings` puts another list in its place."""
        self.shown: list[Messages] = []
        """Those that came out while tracing. A compiled function repeats them in each call."""
        self.pending: list[Messages] = []
        self.is_complete = True
        """False once a message has come out that is not recorded here."""

    def add(self, messages: Messages) -> None:
        if messages.values or self.pending:
            self.pending.append(messages)
        else:
            messages.show(())
            self.shown.append(messages)

    @property
    def values(self) -> list[Value]:
        return [value for messages in self.pending for value in messages.values]

    def replace_values(self, copies: dict[Value, Value]) -> None:
        self.pending = [
            Messages([copies.get(x, x) for x in values], show) for values, show in self.pending
        ]

    def for_later_calls(self) -> list[Messages]:
        """Only the number of values matters then, and the real ones would keep the trace alive."""
        return [
            batch._replace(values=[Value(x.type, None, None) for x in batch.values])
            for batch in (*self.shown, *self.pending)
        ]

    def flush(self, find: Callable[[Value], NDArray | None]) -> None:
        """Show the messages up to the first whose values cannot be found."""
        while self.pending:
            found = (find(value) for value in self.pending[0].values)
            arrays = [array for array in found if array is not None]
            if len(arrays) < len(self.pending[0].values):
                return
            show = self.pending.pop(0).show
            show(arrays)
            self.shown.append(Messages((), functools.partial(_show_again, show, arrays)))


def _show_again(show: Callable[..., object], arrays: list[NDArray], _: object) -> None:
    show(arrays)


def show_all(batches: Iterable[Messages], arrays: Iterable[NDArray]) -> None:
    """`arrays` are those for the values of all the batches."""
    remaining = iter(arrays)
    for values, show in batches:
        show([next(remaining) for _ in values])
