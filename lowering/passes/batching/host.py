"""Batching of host calls. The host must not see an item that is not executing."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.passes.batching.transform import CONTROL_RULES, Batcher, Operand
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Value, build_region


def _call_if(is_live: Value, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    skip = build_region([], lambda: list(map(ops.zeros_like, node.results)))
    call = build_region([], lambda: node.op.emit(*operands, **node.attrs))
    return ops.case.emit(ops.cast(is_live, dtypes.int32), regions=(skip, call))


def host_call(batcher: Batcher, node: Node) -> Sequence[Operand]:
    operands, size, live = list(map(batcher.operand, node.operands)), batcher.size, batcher.live
    if live is not None and not any(x.is_batched for x in operands):
        once = _call_if(ops.any_true(live), node, [x.value for x in operands])
        return [Operand(y, False, size) for y in once]

    def step(i: Value, *stacks: Value) -> list[Value]:
        items = [ops.item_of(x.value, i) if x.is_batched else x.value for x in operands]
        if live is None:
            results: Sequence[Value] = node.op.emit(*items, **node.attrs)
        else:
            results = _call_if(ops.item_of(live, i), node, items)
        return [ops.with_item(stack, i, y) for stack, y in zip(stacks, results, strict=True)]

    stacks = [ops.new_stack(y, size) for y in node.results]
    return batcher.stacks(ops.repeat(ops.integer(size), stacks, step, size) if size else stacks)


CONTROL_RULES[ops.host_call] = host_call
