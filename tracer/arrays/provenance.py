"""What compiled loops and branches copy, where Python would pass on the array itself.

These records cost next to nothing. `addresses` reads them, once a write makes identity matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.extents import Extents, fixed
from tracer.arrays.views import Step
from tracer.ir import Node, Shape, Value
from tracer.recording.journal import Trial
from tracer.recording.trace import current_scope


class Reference(NamedTuple):
    """An array, without the stand-in, which a record must not keep alive."""

    buffer: Buffer | None
    """None for one that is not a stand-in."""
    steps: tuple[Step, ...]
    shape: Shape
    """Of the copy. That has padding if the array's length varies."""
    extents: Extents = ()

    @classmethod
    def to(cls, x: Any, shape: Shape) -> Reference:
        if not isinstance(buffer := getattr(x, "buffer", None), Buffer):
            return cls(None, (), shape)
        if (padded := _padded(x)) is not x:
            return cls(buffer, padded.steps, shape, x.extents)
        return cls(buffer, x.steps, shape, () if x.shape == shape else tuple(map(fixed, x.shape)))


def _padded(x: Any) -> Any:
    """Bounded arrays are defined later, in terms of this module."""
    return getattr(x, "padded", x)


class Block(NamedTuple):
    """A loop's body, or an arm of a branch."""

    serial: int
    """Later buffers are made anew in each run of it."""
    final: list[Reference]


class Merge(NamedTuple):
    """The arrays that a loop carries or a branch merges."""

    results: list[Buffer]
    blocks: list[Block]
    """One for each region."""
    initial: list[Reference]
    given: list[Buffer]
    """A loop's arrays as its body gets them."""
    columns: list[Buffer]
    """Those that it lists arrays in."""
    stacks: dict[Buffer, Buffer]
    """For each buffer of the rows that it leaves in a list, the column."""


class Listing(NamedTuple):
    """An array is put into a row of a table."""

    column: Buffer
    row: Value
    item: Reference


def note_merge(
    node: Node,
    results: Sequence[Any],
    paths: Iterable[tuple[Trial, Sequence[Any]]],
    written: Iterable[Buffer],
    initial: Sequence[Any] = (),
    given: Sequence[Any] = (),
) -> None:
    """Each sequence has the leaves of the state. `paths` has them at the end of each region."""
    arrays = {i: x for i, x in enumerate(results) if x.python_kind is PythonKind.ARRAY}

    def references(leaves: Sequence[Any]) -> list[Reference]:
        return [Reference.to(leaves[i], _padded(x).shape) for i, x in arrays.items() if leaves]

    for x in arrays.values():
        x.buffer.copied_by = node
    current_scope().trace.provenance[node] = Merge(
        [x.buffer for x in arrays.values()],
        [Block(trial.serial, references(final)) for trial, final in paths],
        references(initial),
        [given[i].buffer for i in arrays if given],
        [buffer for buffer in written if buffer.lists_arrays],
        {},
    )


def note_listing(column: Buffer, row: Value, item: Any) -> None:
    """Call this after the write into `column`."""
    column.lists_arrays = True
    listing = Listing(column, row, Reference.to(item, column.type.shape[1:]))
    current_scope().trace.provenance[column.read().producer] = listing


def note_stack(stack: Buffer, column: Buffer) -> None:
    """Call this after the construct that fills `column`."""
    stack.copied_by = node = column.read().producer
    current_scope().trace.provenance[node].stacks[stack] = column
