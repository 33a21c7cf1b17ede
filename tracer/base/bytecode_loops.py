"""Find the loops around an instruction, which needs no source."""

from __future__ import annotations

import dis
import functools
import itertools
from collections import defaultdict
from types import CodeType, FrameType

_NEVER_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE",
    "RERAISE",
)


def _predecessors(instructions: list[dis.Instruction]) -> dict[int, set[int]]:
    """By offset. Exceptions are left out, or the way back from a handler would seem a loop."""
    found = defaultdict(set)
    for before, i in itertools.pairwise(instructions):
        if not before.opname.startswith(_NEVER_FALL_THROUGH):
            found[i.offset].add(before.offset)
    for i in instructions:
        if i.opcode in dis.hasjrel:
            found[i.argval].add(i.offset)
    return found


def _natural_loop(head: int, last: int, predecessors: dict[int, set[int]]) -> set[int]:
    """What leads from `head` to the backward jump at `last`. Empty if nothing does."""
    body, pending = {last}, [last]
    while pending:
        if (offset := pending.pop()) != head:
            pending += predecessors[offset] - body
            body |= predecessors[offset]
    return body if head in body else set()


@functools.lru_cache(maxsize=1024)
def _loops(code: CodeType) -> list[tuple[range, int]]:
    """The offsets that each loop spans, and its first line."""
    instructions = list(dis.get_instructions(code))
    lines = {i.offset: i.positions.lineno for i in instructions if i.positions}
    predecessors, loops = _predecessors(instructions), []
    for i in instructions:
        if i.opcode in dis.hasjrel and i.argval <= i.offset:
            body = _natural_loop(i.argval, i.offset, predecessors)
            if first_line := min(filter(None, map(lines.get, body)), default=0):
                loops.append((range(i.argval, i.offset + 1), first_line))
    return loops


def loop_lines(frame: FrameType) -> set[int]:
    """The first line of each loop or comprehension that `frame` is in just now."""
    return {line for span, line in _loops(frame.f_code) if frame.f_lasti in span}
