"""Run work on many short rows as one loop over the rows, on XLA's threads.

XLA vectorises along the last axis, so it is slow for vectors of three, and it stores an array at
each slice, sum or concatenation. In such a loop a row stays in registers from start to end.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.platforms.native import compiler
from lowering.platforms.native.kernels import kernel
from tracer import ops
from tracer.ir import Node, Op, Pass, Region, Trait, Value, build_region, closed

FEWEST_ROWS = 2000
_LONGEST_ROW, _LONGEST_LAST_AXIS = 64, 8
_MOST_ELEMENTS = 6000
"""Of one row, in all ops. They are unrolled, so LLVM's time grows with this."""
_ELEMENTS_PER_TASK, _MOST_TASKS = 2**18, 256

Split = tuple[bool, ...]
"""For each operand: whether the op takes it a row at a time, and not whole for each row."""


def _of_product(lhs: Value, *others: Value, dot_dimension_numbers: ops.DotDimensions, **_: Any) -> Split | None:
    dims, rhs = dot_dimension_numbers, others[0]
    if dims.lhs_batching:
        is_split = dims.lhs_batching[0] == dims.rhs_batching[0] == 0
        return (True,) * (1 + len(others)) if is_split else None
    if free := dims.lhs_free(lhs.ndim):
        return (True, False, True)[: 1 + len(others)] if free[0] == 0 else None
    return (False, True, False)[: 1 + len(others)] if dims.rhs_free(rhs.ndim)[0] == 0 else None


def _of_broadcast(x: Value, *, shape: Sequence[int], broadcast_dimensions: Sequence[int]) -> Split | None:
    if 0 not in broadcast_dimensions or x.shape[broadcast_dimensions.index(0)] == 1:
        return (False,)
    return (True,) if broadcast_dimensions[0] == 0 else None


def _first_if(condition: Callable[..., bool]) -> Callable[..., Split | None]:
    return lambda x, *rest, **attrs: (True, *[False] * len(rest)) if condition(**attrs) else None


_RULES: dict[Op, Callable[..., Split | None]] = {
    ops.broadcast_in_dim: _of_broadcast,
    ops.iota: lambda iota_dimension, **_: () if iota_dimension else None,
    ops.transpose: _first_if(lambda permutation: permutation[0] == 0),
    ops.concatenate: lambda *parts, dimension: (True,) * len(parts),
    ops.dynamic_update_slice: lambda x, update, *starts: (True, True, *[False] * len(starts)),
    ops.gather: lambda x, *indices, axes: (False, *[True] * len(indices)),
    **dict.fromkeys((ops.reshape, ops.static_slice, ops.dynamic_slice, ops.pad), _first_if(lambda **_: True)),
    **dict.fromkeys((ops.reverse, *ops.IDENTITIES), _first_if(lambda dimensions: 0 not in dimensions)),
    **dict.fromkeys((ops.argmax, ops.cumsum), _first_if(lambda dimension, **_: dimension > 0)),
    **dict.fromkeys((ops.dot_general, ops.strong_dot, ops.masked_dot), _of_product),
}
"""They hold if each operand that is split has as many rows as the result."""


def _split_of(node: Node) -> Split | None:
    """None unless each row of the result comes from that row of the operands."""
    if not (node.op in _RULES or node.op.has(Trait.ELEMENTWISE)) or not node.results[0].ndim:
        return None
    rows = node.results[0].shape[0]
    if rows < FEWEST_ROWS or not compiler.can_compile(node):
        return None
    rule = _RULES.get(node.op, lambda *operands, **_: (True,) * len(operands))
    if (split := rule(*node.operands, **node.attrs)) is None:
        return None
    arrays = [*node.results, *(x for x, is_split in zip(node.operands, split, strict=True) if is_split)]
    fits = all(x.shape[:1] == (rows,) and x.size <= rows * _LONGEST_ROW for x in arrays)
    return split if fits and _work(node) <= 4 * _LONGEST_ROW else None


def _work(node: Node) -> int:
    return compiler.elements_of(node) // node.results[0].shape[0]


def _is_slow_in_xla(node: Node) -> bool:
    """Whether it moves or combines elements along a short last axis."""
    if node.op.has(Trait.ELEMENTWISE) or node.op is ops.reshape or _is_shared(node):
        return False
    rows = node.results[0].shape[0]
    shapes = (x.shape[1:] for x in (*node.operands, *node.results) if x.shape[:1] == (rows,))
    return any(math.prod(shape) > 1 and shape[ops.long_axes(shape)[-1]] <= _LONGEST_LAST_AXIS for shape in shapes)


def _is_shared(node: Node) -> bool:
    """Whether all of its rows are the same. Each kernel then makes its own."""
    return node.op in (ops.broadcast_in_dim, ops.iota) and not any(_split_of(node) or ())


class _Stage(NamedTuple):
    """The nodes of a kernel, or with no `rows` those that XLA runs before the kernels of a level."""

    level: int
    rows: int = 0


def _stages(region: Region, splits: dict[Node, Split]) -> dict[_Stage, list[Node]]:
    """Each node goes to the earliest stage that has its inputs. Effects keep their order."""
    stages: dict[_Stage, list[Node]] = defaultdict(list)
    made_in: dict[Value, _Stage] = {}
    latest_effect = 0
    for node in region.nodes:
        is_member = node in splits and not _is_shared(node)
        split = splits[node] if is_member else (False,) * len(node.inputs)
        level = latest_effect if node.has_effects else 0
        for x, is_split in zip(node.inputs, split, strict=True):
            source = made_in.get(x, _Stage(0))
            level = max(level, source.level + bool(source.rows and not is_split))
        latest_effect = level if node.has_effects else latest_effect
        stage = _Stage(level, node.results[0].shape[0] if is_member else 0)
        stages[stage].append(node)
        made_in.update(dict.fromkeys(node.results, stage))
    return dict(sorted(stages.items()))


class _OneRow(Pass):
    """Emits row `number` of each value. `whole` is the pass that copies the program around it."""

    def __init__(self, whole: Pass, splits: dict[Node, Split], number: Value) -> None:
        super().__init__()
        self._whole, self._splits, self._number = whole, splits, number

    def corner(self, x: Value) -> list[Value]:
        return [self._number, *[ops.integer(0)] * (x.ndim - 1)]

    def _row(self, x: Value) -> Value:
        if x not in self.copies:
            if x.producer in self._splits and _is_shared(x.producer):
                (self.copies[x],) = self.visit(x.producer)
            else:
                (array,) = self._whole.copies_of([x])
                self.copies[x] = ops.dynamic_slice(array, *self.corner(x), slice_sizes=(1, *x.shape[1:]))
        return self.copies[x]

    def visit(self, node: Node) -> Sequence[Value]:
        pairs = zip(node.operands, self._splits[node], strict=True)
        operands = [self._row(x) if is_split else self._whole.copies_of([x])[0] for x, is_split in pairs]
        sized = node.attrs.keys() & {"shape", "slice_sizes", "limit_indices"}
        attrs = {name: (1, *node.attrs[name][1:]) for name in sized}
        return node.op.emit(*operands, **{**node.attrs, **attrs})


def _pays(nodes: Sequence[Node]) -> bool:
    is_bounded = sum(map(_work, nodes)) <= _MOST_ELEMENTS
    return is_bounded and sum(map(_is_slow_in_xla, nodes)) > 1


class OutlineRows(Pass):
    def __init__(self) -> None:
        super().__init__()
        self._splits: dict[Node, Split] = {}

    def run(self, region: Region) -> Region:
        self._splits = {node: split for node in _outside_kernels(region) if (split := _split_of(node)) is not None}
        if not any(map(_is_slow_in_xla, self._splits)):
            return region
        return super().run(region).without_dead_code()

    def visit_region(self, owner: Node, region: Region) -> Region:
        return region if owner.op is kernel else super().visit_region(owner, region).without_dead_code()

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
                self.copies.update(zip(results, self._kernel(Region((), nodes, results), stage.rows), strict=True))
            else:
                super().inline(Region((), nodes, ()), ())
        return self.copies_of(region.results)

    def _kernel(self, body: Region, rows: int) -> Sequence[Value]:
        work = rows * sum(map(_work, body.nodes))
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
