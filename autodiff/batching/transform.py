"""The pass. A batched value has the batch as its first axis; the others are computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tracer import ops
from tracer.ir import Constant, Op, Region, Tensor, Value, build_region, current, op, require
from tracer.ir.builder import replay_node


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


class _Batcher:
    def __init__(self, size: int) -> None:
        self._size = size
        self._copies: dict[Value, Value] = {}
        self._batched: set[Value] = set()

    def run(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        builder = current()
        outer_origin = builder.origin
        self._bind(region.parameters, arguments)
        for node in region.nodes:
            if self._batched.isdisjoint(node.inputs):
                replay_node(builder, node, self._copies)
                continue
            builder.origin = node.origin
            regions = map(self._nested, node.regions)
            results = BATCHING_RULES[node.op](
                *map(self._operand, node.operands), *regions, **node.attrs
            )
            self._bind(node.results, [results] if isinstance(results, Value) else results)
        builder.origin = outer_origin
        return [self._operand(y).stacked for y in region.results]

    def _bind(self, old: Sequence[Value], new: Iterable[Value]) -> None:
        self._copies.update(zip(old, new, strict=True))
        self._batched.update(old)

    def _operand(self, x: Value) -> Operand:
        copy = ops.constant(x.array, x.dtype) if isinstance(x, Constant) else self._copies.get(x, x)
        return Operand(copy, x in self._batched, self._size)

    def _nested(self, region: Region) -> Region:
        types = [stacked_type(type, self._size) for type in region.parameter_types]
        return build_region(types, lambda *arguments: self.run(region, arguments))


def _expand(*inputs: Any) -> list[Value]:
    *operands, body = inputs
    return _Batcher(operands[0].shape[0]).run(body, operands)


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
