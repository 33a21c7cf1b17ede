"""The items that a compiled loop leaves in a list. Each is a row of one array, and costs next to
nothing until it is used."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tracer.arrays import views
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.layout import Order
from tracer.arrays.merged import MergedScalar, Variant
from tracer.arrays.traced import Traced, TracedArray, fresh, fresh_in_order
from tracer.base.collector import collection_paused
from tracer.base.dtypes import NDArray
from tracer.ir import Tensor, Value
from tracer.recording.trace import current_scope


class Stack:
    def __init__(
        self,
        values: Sequence[Value],
        python_kind: PythonKind,
        order: Order,
        variants: Sequence[Variant],
    ) -> None:
        """`values` has the rows, and then their tags if there are several `variants`."""
        self.array = fresh_in_order(values[0], order and (0, *(axis + 1 for axis in order)))
        self.tags = fresh(values[1]) if len(variants) > 1 else None
        self.python_kind, self.variants = python_kind, variants
        self.row_type = Tensor(self.array.shape[1:], self.array.dtype)
        self.is_uniform = True
        """Whether its rows are as they were made, and so can be read together."""
        current_scope().trace.has_rows = True

    def rows(self, positions: Sequence[int]) -> list[Any]:
        """No Python runs for each row, as there may be millions."""
        cls = ArrayRow if self.python_kind is PythonKind.ARRAY else NumberRow
        with collection_paused():
            rows = list(map(object.__new__, itertools.repeat(cls, len(positions))))
        deque(map(setattr, rows, itertools.repeat("stack"), itertools.repeat(self)), 0)
        deque(map(setattr, rows, itertools.repeat("position"), positions), 0)
        return rows


def _window(position: int, shape: Sequence[int]) -> tuple[views.Step, ...]:
    spans = (views.Span(position, 1), *(views.Span(0, size) for size in shape))
    return (views.Window(spans, tuple(range(1, len(spans)))),)


class _Row(Traced):
    """The attributes of a stand-in, each made when it is first read."""

    __slots__ = ("position", "stack")
    stack: Stack
    position: int
    buffer = cached_property(lambda self: self.stack.array.buffer)
    type = cached_property(lambda self: self.stack.row_type)
    python_kind = cached_property(lambda self: self.stack.python_kind)
    writeable = cached_property(lambda self: self.stack.array.writeable)
    steps = cached_property(lambda self: _window(self.position, self.shape))


class ArrayRow(_Row, TracedArray):
    def rebind(self, buffer: Buffer, type: Tensor, steps: tuple[views.Step, ...]) -> None:
        self.stack.is_uniform = False
        super().rebind(buffer, type, steps)


class NumberRow(_Row, MergedScalar):
    variants = cached_property(lambda self: self.stack.variants)
    tag: Any = cached_property(lambda self: _Tag(self.stack.tags, self.position))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(x.buffer for x in (self.stack.array, self.stack.tags) if x is not None)

    def on_host(self, whole: NDArray) -> Any:
        return self.given(whole[self.position, ...])


class _Tag:
    """As much of a `Buffer` as a merged number asks of its tag."""

    def __init__(self, tags: Any, position: int) -> None:
        self._tags, self._position = tags, position

    def known(self) -> Any:
        return self._tags.known()[self._position] if self._tags.is_known else None

    def read(self) -> Value:
        return views.read(_window(self._position, ()), self._tags.read())


ROWS = frozenset({ArrayRow, NumberRow})


def is_row(x: object) -> bool:
    return type(x) in ROWS
