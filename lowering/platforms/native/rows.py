"""Run work on many short rows as one loop over the rows, on XLA's threads.

XLA vectorises along the last axis, so it is slow for vectors of three, and it stores an array at
each slice, sum or concatenation. In such a loop a row stays in registers from start to end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowering.platforms.native.kernels import kernel
from lowering.platforms.native.splitting import Split, row_axis, rows_of, split_of, work_per_row
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value, build_region, closed

_LONGEST_LAST_AXIS = 8
_MOST_ELEMENTS = 6000
"""Of one row, in all ops. They are unrolled, so LLVM's time grows with this."""
_ELEMENTS_PER_TASK, _MOST_TASKS = 2**18, 256

Splits = dict[Node, Split]
"""A node that splits no operand has rows that are all alike, and each kernel makes its own."""


def _is_slow_in_xla(node: Node) -> bool:
    """Whether it moves or combines elements along a short last axis."""
    if node.op.has(Trait.ELEMENTWISE) or node.op is ops.reshape:
        return False
    arrays = (x for x in (*node.operands, *node.results) if rows_of(x) == rows_of(node.results[0]))
    return any(x.shape[ops.long_axes(x.shape)[-1]] <= _LONGEST_LAST_AXIS for x in arrays)


class _Stage(NamedTuple):
    """The nodes of a kernel, or with no `rows` those that XLA runs before the kernels of a level."""

    level: int
    rows: int = 0


def _stages(region: Region, splits: Splits) -> dict[_Stage, list[Node]]:
    """Each node goes to the earliest stage that has its inputs. Effects keep their order."""
    stages: dict[_Stage, list[Node]] = defaultdict(list)
    made_in: dict[Value, _Stage] = {}
    latest_effect = 0
    for node in region.nodes:
        is_member = node in splits and any(splits[node])
        split = splits[node] if is_member else (False,) * len(node.inputs)
        level = latest_effect if node.has_effects else 0
        for x, is_split in zip(node.inputs, split, strict=True):
            source = made_in.get(x, _Stage(0))
            level = max(level, source.level + bool(source.rows and not is_split))
        latest_effect = level if node.has_effects else latest_effect
        stage = _Stage(level, rows_of(node.results[0]) if is_member else 0)
        stages[stage].append(node)
        made_in.update(dict.fromkeys(node.results, stage))
    return dict(sorted(stages.items()))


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


def _pays(nodes: Sequence[Node]) -> bool:
    is_bounded = sum(map(work_per_row, nodes)) <= _MOST_ELEMENTS
    return is_bounded and sum(map(_is_slow_in_xla, nodes)) > 1


class OutlineRows(Pass):
    def __init__(self) -> None:
        super().__init__()
        self._splits: Splits = {}

    def run(self, region: Region) -> Region:
        self._splits = {
            node: split
            for node in _outside_kernels(region)
            if (split := split_of(node)) is not None
        }
        if not any(_is_slow_in_xla(node) for node, split in self._splits.items() if any(split)):
            return region
        return super().run(region).without_dead_code()

    def visit_region(self, owner: Node, region: Region) -> Region:
        return (
            region
            if owner.op is kernel
            else super().visit_region(owner, region).without_dead_code()
        )

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self.copies.update(zip(region.parameters, arguments, strict=True))
        stages = _stages(region, self._splits)
        if not any(stage.rows and _pays(nodes) for stage, nodes in stages.items()):
            return super().inline(region, arguments)
        for stage, nodes in stages.items():
            if stage.rows and _pays(nodes):
                others = set(region.nodes).difference(nodes)
                used = {*region.results, *(x for node in others for x in node.inputs)}
                results = [y for node in nodes for y in node.results if y in used]
                self.copies.update(
                    zip(results, self._kernel(Region((), nodes, results), stage.rows), strict=True)
                )
            else:
                super().inline(Region((), nodes, ()), ())
        return self.copies_of(region.results)

    def _kernel(self, body: Region, rows: int) -> Sequence[Value]:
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


def _outside_kernels(region: Region) -> list[Node]:
    inner = (part for node in region.nodes if node.op is not kernel for part in node.regions)
    return [*region.nodes, *(node for part in inner for node in _outside_kernels(part))]
