"""Run work on many short rows as one loop over the rows, on XLA's threads.

XLA vectorises along the last axis, so it is slow for vectors of three, and it stores an array at
each slice, sum or concatenation. In such a loop a row stays in registers from start to end.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.native import effort
from lowering.platforms.native.clustering import OutlineClusters
from lowering.platforms.native.kernels import kernel
from lowering.platforms.native.splitting import Split, row_axis, rows_of, split_of, work_per_row
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value, build_region, closed

_LONGEST_LAST_AXIS = 8
_MOST_LINES = 5000
"""The work on a row is unrolled, and LLVM takes about a second to vectorise so much."""
_ELEMENTS_PER_TASK, _MOST_TASKS = 2**18, 256

Splits = dict[Node, Split]
"""A node that splits no operand has rows that are all alike, and each kernel makes its own."""


def _is_slow_in_xla(node: Node) -> bool:
    """Whether it moves or combines elements along a short last axis."""
    if node.op.has(Trait.ELEMENTWISE) or node.op is ops.reshape:
        return False
    arrays = (x for x in (*node.operands, *node.results) if rows_of(x) == rows_of(node.results[0]))
    return any(x.shape[ops.long_axes(x.shape)[-1]] <= _LONGEST_LAST_AXIS for x in arrays)


class _OneRow(Pass):
    """Emits row `number` of each value. `whole` is the pass that copies the program around it."""

    def __init__(self, whole: Pass, splits: Splits, number: Value) -> None:
        super().__init__()
        self._whole, self._splits, self._number = whole, splits, number

    def corner(self, x: Value) -> list[Value]:
        return [self._number if axis == row_axis(x) else ops.integer(0) for axis in range(x.ndim)]

    def _row(self, x: Value) -> Value:
        if x not in self.copies:
            if x.producer in self._splits and not any(self._splits[x.producer]):
                (self.copies[x],) = self.visit(x.producer)
            else:
                (array,), sizes = self._whole.copies_of([x]), ops.replaced(x.shape, row_axis(x), 1)
                self.copies[x] = ops.dynamic_slice(array, *self.corner(x), slice_sizes=sizes)
        return self.copies[x]

    def visit(self, node: Node) -> Sequence[Value]:
        pairs = zip(node.operands, self._splits[node], strict=True)
        operands = [
            self._row(x) if is_split else self._whole.copies_of([x])[0] for x, is_split in pairs
        ]
        sized = node.attrs.keys() & {"shape", "slice_sizes", "limit_indices"}
        attrs = {key: ops.replaced(node.attrs[key], row_axis(node.results[0]), 1) for key in sized}
        return node.op.emit(*operands, **{**node.attrs, **attrs})


class OutlineRows(OutlineClusters):
    def __init__(self) -> None:
        super().__init__()
        self._splits: Splits = {}

    def kind_of(self, node: Node) -> int:
        if node not in self._splits and (split := split_of(node)) is not None:
            self._splits[node] = split
        return rows_of(node.results[0]) if any(self._splits.get(node, ())) else 0

    def needs_finished(self, node: Node) -> Sequence[bool]:
        return [not is_split for is_split in self._splits[node]]

    def pays(self, nodes: Sequence[Node]) -> bool:
        lines = sum(work_per_row(node) * effort.lines_per_element(node) for node in nodes)
        return lines <= _MOST_LINES and sum(map(_is_slow_in_xla, nodes)) > 1

    def emit_kernel(self, body: Region) -> Sequence[Value]:
        rows = rows_of(body.results[0])
        work = rows * sum(map(work_per_row, body.nodes))
        tasks = max(min(work // _ELEMENTS_PER_TASK, _MOST_TASKS, rows), 1)

        def task(number: Value) -> Sequence[Value]:
            number = ops.minimum(ops.maximum(number, 0), tasks - 1)  # tells the range analysis
            first, end = number * rows / tasks, (number + 1) * rows / tasks

            def step(i: Value, *arrays: Value) -> list[Value]:
                row = _OneRow(self, self._splits, first + i)
                pairs = zip(arrays, row.inline(body, ()), strict=True)
                return [ops.dynamic_update_slice(x, new, *row.corner(x)) for x, new in pairs]

            blanks = [ops.empty(shape=y.shape, dtype=y.dtype) for y in body.results]
            return ops.repeat(end - first, blanks, step)

        region = build_region([ops.COUNTER], task)
        return kernel.emit(*region.captures, regions=(closed(region),), aliases=(), tasks=tasks)
