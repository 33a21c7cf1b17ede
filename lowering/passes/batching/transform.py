"""The batching pass. A batched value has the batch as axis 0; the others are computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lowering.passes.rule_table import RuleTable
from tracer import ops
from tracer.ir import (
    Node,
    Op,
    Pass,
    Region,
    Tensor,
    Trait,
    Value,
    build_region,
    op,
    require,
)


class Operand(NamedTuple):
    value: Value
    is_batched: bool
    size: int

    @property
    def stacked(self) -> Value:
        """The value with a batch axis, repeated if it had none."""
        x = self.value
        return x if self.is_batched else ops.broadcast_to(x, (self.size, *x.shape))


BATCHING_RULES = RuleTable()
"""A rule takes `(*operands, *regions, **attrs)`, some batched, and returns batched results."""
batches = BATCHING_RULES.register


def stacked_type(type: Tensor, size: int) -> Tensor:
    return Tensor((size, *type.shape), type.dtype)


class Batcher(Pass):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.live: Value | None = None
        """Inside divergent control flow, the mask of the items that are executing."""
        self.after_read: dict[Value, Callable[[Value], Value]] = {}
        """For some arrays, what to do to each part that is read of them."""
        self.masked_arrays: set[Value] = set()
        """Those in which only the live items may store."""
        self._batched: set[Value] = set()

    def apply(self, region: Region, arguments: Sequence[Operand]) -> list[Operand]:
        """Like `inline`, for arguments and results that may be batched."""
        results = self.inline(region, self.note_batched(region.parameters, arguments))
        pairs = zip(results, region.results, strict=True)
        return [Operand(new, old in self._batched, self.size) for new, old in pairs]

    def visit(self, node: Node) -> Sequence[Value]:
        is_masked = self.live is not None and (node.has_effects or node.op is ops.loop)
        if self._batched.isdisjoint(node.inputs) and not is_masked:
            self._batched.difference_update(node.results)
            return Pass(self.copies).copy(node)
        if node.op in CONTROL_RULES:
            return self.note_batched(node.results, CONTROL_RULES[node.op](self, node))
        if rules := BATCHING_RULES[node.op]:
            regions = [self.visit_region(node, region) for region in node.regions]
            results = rules[0](*map(self.operand, node.operands), *regions, **node.attrs)
        else:
            results = self._one_by_one(node)
        self._batched.update(node.results)
        results = [results] if isinstance(results, Value) else results
        if node.op.has(Trait.READ) and node.operands[0] in self.after_read:
            return list(map(self.after_read[node.operands[0]], results))
        return results

    def visit_region(self, owner: Node, region: Region) -> Region:
        types = [stacked_type(type, self.size) for type in region.parameter_types]
        return build_region(
            types, lambda *xs: [y.stacked for y in self.apply(region, self.stacks(xs))]
        )

    def _one_by_one(self, node: Node) -> Sequence[Value]:
        """The fallback for an op with no batching rule: a loop over the items."""

        def step(i: Value, *stacks: Value) -> list[Value]:
            given = {x: self.operand(x) for x in node.inputs}
            items = {
                x: ops.item_of(v.value, i) if v.is_batched else v.value for x, v in given.items()
            }
            results = Pass(items).copy(node)
            return [ops.with_item(s, i, y) for s, y in zip(stacks, results, strict=True)]

        stacks = [ops.new_stack(y, self.size) for y in node.results]
        return ops.repeat(ops.integer(self.size), stacks, step, self.size) if self.size else stacks

    def stacks(self, values: Iterable[Value]) -> list[Operand]:
        return [Operand(value, True, self.size) for value in values]

    def batched_results(self, region: Region, parameters: Iterable[Value]) -> set[int]:
        """Which results may be batched if these parameters are."""
        reached = {*parameters, *self._batched.intersection(region.captures)}
        for node in region.nodes:
            if node.op in SHARING and node.operands[-1] in reached:
                continue
            has_masked_loop = self.live is not None and any(n.op is ops.loop for n in node.walk())
            if has_masked_loop or not reached.isdisjoint(node.inputs):
                reached.update(node.results)
        return {i for i, y in enumerate(region.results) if y in reached}

    def note_batched(self, old: Sequence[Value], new: Sequence[Operand]) -> list[Value]:
        """Note which of `old` are batched, according to `new`, and return the values of `new`."""
        for x, operand in zip(old, new, strict=True):
            (self._batched.add if operand.is_batched else self._batched.discard)(x)
        return [operand.value for operand in new]

    def operand(self, x: Value) -> Operand:
        return Operand(self.copies_of([x])[0], x in self._batched, self.size)


CONTROL_RULES: dict[Op, Callable[[Batcher, Node], Sequence[Operand]]] = {}
"""The rules of the ops that need the mask `Batcher.live`, or whose results may not be batched."""
SHARING: set[Op] = set()
"""The ops that give all items one result if their last operand is batched."""


def _expand(*inputs: Any) -> list[Value]:
    *operands, body = inputs
    batcher = Batcher(operands[0].shape[0])
    return [y.stacked for y in batcher.apply(body, batcher.stacks(operands))]


@op("ad.batch", expand=_expand)
def batch(*inputs: Any) -> list[Tensor]:
    """The body, applied along the first axis of every operand."""
    *operands, body = inputs
    size = operands[0].shape[0]
    require(operands == [stacked_type(t, size) for t in body.parameter_types], "stacked arguments")
    return [stacked_type(type, size) for type in body.result_types]


def mapped(function: Callable[..., Sequence[Value]], *stacks: Value) -> Sequence[Value]:
    """`function`, which emits IR for one item, over the first axis of `stacks`."""
    body = build_region([Tensor(x.shape[1:], x.dtype) for x in stacks], function)
    return batch.emit(*stacks, regions=(body,))
