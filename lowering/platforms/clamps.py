"""Clamps on run-time indices: put in for XLA's sake, and taken out where they cannot matter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Constant, Node, Pass, Peephole, Ranges, Region, Shape, Value


def _clamped(start: Value, last: int) -> Value:
    if isinstance(start, Constant):
        return ops.integer(min(max(int(start.array), 0), last))
    return ops.minimum(ops.maximum(start, 0), last)


def _corner(x: Value, starts: Sequence[Value], sizes: Shape) -> list[Value]:
    return [_clamped(i, n - size) for i, n, size in zip(starts, x.shape, sizes, strict=True)]


def _read(x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    return ops.dynamic_slice(x, *_corner(x, starts, slice_sizes), slice_sizes=slice_sizes)


def _write(x: Value, update: Value, *starts: Value) -> Value:
    return ops.dynamic_update_slice(x, update, *_corner(x, starts, update.shape))


class ClampSliceStarts(Peephole):
    """XLA clamps a start itself, but to the wrong range once it has merged a slice of a slice."""

    rules: ClassVar = {ops.dynamic_slice: _read, ops.dynamic_update_slice: _write}


def _is_clamp(node: Node) -> bool:
    return node.op in (ops.minimum, ops.maximum) and node.results[0].kind in dtypes.INTEGER


class DropNeedlessClamps(Pass):
    """Replace an integer `min` or `max` by the operand that range analysis proves it to be."""

    def __init__(self) -> None:
        super().__init__()
        self._ranges = Ranges()

    def run(self, region: Region) -> Region:
        return super().run(region) if any(map(_is_clamp, region.walk())) else region

    def visit_region(self, owner: Node, region: Region) -> Region:
        if owner.op is ops.loop:
            self._ranges.assume_counter(
                region.parameters[0], owner.operands[0], owner.attrs["bound"]
            )
        return super().visit_region(owner, region)

    def visit(self, node: Node) -> Sequence[Value]:
        if _is_clamp(node):
            # The first operand is the one to keep if both will do, since it is the index.
            for kept, other in (node.operands, node.operands[::-1]):
                lesser, greater = (kept, other) if node.op is ops.minimum else (other, kept)
                if self._ranges.is_at_most(lesser, greater):
                    return self.copies_of([kept])
        return self.copy(node)
