"""The pass. A batched value has the batch as its first axis; the others are computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tracer import ops
from tracer.ir import (
    Constant,
    Node,
    Op,
    Region,
    Tensor,
    Value,
    build_region,
    current,
    op,
    replay_node,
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


BatchingRule = Callable[..., Any]
"""Takes `(*operands, *regions, **attrs)`, some of them batched, and returns batched results."""
R = TypeVar("R", bound=BatchingRule)

BATCHING_RULES: dict[Op, BatchingRule] = {}


def batches(*targets: Op) -> Callable[[R], R]:
    def register(rule: R) -> R:
        BATCHING_RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def stacked_type(type: Tensor, size: int) -> Tensor:
    return Tensor((size, *type.shape), type.dtype)


class Batcher:
    def __init__(self, size: int) -> None:
        self.size = size
        self.live: Value | None = None
        """Inside a branch or a loop that only some items take: which ones."""
        self._copies: dict[Value, Value] = {}
        self._batched: set[Value] = set()

    def run(self, region: Region, arguments: Sequence[Operand]) -> list[Operand]:
        builder = current()
        outer_origin = builder.origin
        self._bind(region.parameters, arguments)
        for node in region.nodes:
            builder.origin = node.origin
            is_guarded = self.live is not None and (node.has_effects or node.op is ops.loop)
            if self._batched.isdisjoint(node.inputs) and not is_guarded:
                replay_node(node, self._copies)
                self._batched.difference_update(node.results)
            elif node.op in CONTROL_RULES:
                self._bind(node.results, CONTROL_RULES[node.op](self, node))
            elif node.op not in BATCHING_RULES:
                self._bind(node.results, self.stacks(self._one_by_one(node)))
            else:
                inputs = [*map(self.operand, node.operands), *map(self._nested, node.regions)]
                results = BATCHING_RULES[node.op](*inputs, **node.attrs)
                self._bind(
                    node.results, self.stacks([results] if isinstance(results, Value) else results)
                )
        builder.origin = outer_origin
        return list(map(self.operand, region.results))

    def _one_by_one(self, node: Node) -> Sequence[Value]:
        """For an op that we know nothing about: a loop over the items."""

        def step(i: Value, *stacks: Value) -> list[Value]:
            given = {x: self.operand(x) for x in node.inputs}
            items = {
                x: ops.item_of(v.value, i) if v.is_batched else v.value for x, v in given.items()
            }
            replay_node(node, items)
            return [
                ops.with_item(s, i, items[y]) for s, y in zip(stacks, node.results, strict=True)
            ]

        stacks = [ops.new_stack(y, self.size) for y in node.results]
        return ops.repeat(ops.integer(self.size), stacks, step, self.size) if self.size else stacks

    def stacks(self, values: Iterable[Value]) -> list[Operand]:
        return [Operand(value, True, self.size) for value in values]

    def batched_results(self, region: Region, parameters: Iterable[Value]) -> set[int]:
        """Which results may be batched if these parameters are."""
        reached = {*parameters, *self._batched.intersection(region.captures)}
        for node in region.nodes:
            has_masked_loop = self.live is not None and any(
                n.op is ops.loop for n in node.and_nested()
            )
            if has_masked_loop or not reached.isdisjoint(node.inputs):
                reached.update(node.results)
        return {i for i, y in enumerate(region.results) if y in reached}

    def _bind(self, old: Sequence[Value], new: Iterable[Operand]) -> None:
        for x, operand in zip(old, new, strict=True):
            self._copies[x] = operand.value
            (self._batched.add if operand.is_batched else self._batched.discard)(x)

    def operand(self, x: Value) -> Operand:
        copy = ops.constant(x.array, x.dtype) if isinstance(x, Constant) else self._copies.get(x, x)
        return Operand(copy, x in self._batched, self.size)

    def _nested(self, region: Region) -> Region:
        types = [stacked_type(type, self.size) for type in region.parameter_types]
        return build_region(
            types, lambda *xs: [y.stacked for y in self.run(region, self.stacks(xs))]
        )


CONTROL_RULES: dict[Op, Callable[[Batcher, Node], Sequence[Operand]]] = {}
"""For the ops that must know which items are live."""


def _expand(*inputs: Any) -> list[Value]:
    *operands, body = inputs
    batcher = Batcher(operands[0].shape[0])
    return [y.stacked for y in batcher.run(body, batcher.stacks(operands))]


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
