"""In a loop, order each sparse read of an array before the write that follows it.

If XLA fuses such a read into something after the write, it copies the array in every iteration.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from lowering.passes import costs
from lowering.writing.spelling.registry import raw
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Copies, Node, Region, Value, replay, replay_node


def _overwritten(node: Node) -> Sequence[Value]:
    """The arrays that `node` may change in place."""
    return node.operands[:1] if node.op in ops.WRITES else node.inputs if node.regions else ()


def _reads_before_writes(body: Region) -> set[Node]:
    written = {x for node in body.nodes for x in _overwritten(node)}
    return {
        node
        for node in body.nodes
        if node.op in ops.READS and node.operands[0] in written
        if node.results[0].size and costs.is_sparse(node.results[0], node.operands[0])
    }


def _in_place_barrier(*values: Value) -> tuple[Value, ...]:
    """Raw, so that no later pass copies an operand."""
    return raw(ops.barrier.name, values, [x.type for x in values])


def _with_barriers(
    region: Region, arguments: Sequence[Value], outer: Copies, in_loop: bool = False
) -> list[Value]:
    reads = _reads_before_writes(region) if in_loop else set()
    arrays = {node.operands[0] for node in reads}

    def copy_node(node: Node, copies: Copies) -> None:
        repeats = in_loop or node.op is ops.loop
        replay_node(node, copies, functools.partial(_with_barriers, in_loop=repeats))
        for array in arrays.intersection(node.results):  # see `aliasing` for why none may bypass it
            (copies[array],) = _in_place_barrier(copies[array])
        if node in reads:
            array, read = node.operands[0], node.results[0]
            copies[array], copies[read] = _in_place_barrier(copies.get(array, array), copies[read])

    # What a region puts behind barriers is not visible after it, so it has copies of its own.
    return replay(region, arguments, {x: outer[x] for x in region.captures}, copy_node)


def by_barriers(region: Region) -> Region:
    return Builder().build(region.parameter_types, lambda *xs: _with_barriers(region, xs, {}))


def _zero_after(reads: Sequence[Value]) -> Value:
    """Zero, for XLA only once `reads` are done. LLVM sees through it, so it costs nothing."""
    elements = [ops.slice_axis(ops.reshaped(x, (x.size,)), 0, 0, 1) for x in reads]
    flags = [(x < 0) & (x > 0) for x in (ops.real_part(ops.reshaped(e, ())) for e in elements)]
    return ops.cast(functools.reduce(ops.bit_or, flags), dtypes.int64)


def _with_dependences(
    region: Region, arguments: Sequence[Value], outer: Copies, in_loop: bool = False
) -> list[Value]:
    reads = _reads_before_writes(region) if in_loop else set()
    pending: dict[Value, list[Value]] = defaultdict(list)

    def copy_node(node: Node, copies: Copies) -> None:
        earlier = [copies[y] for x in _overwritten(node) for y in pending.pop(x, ())]
        if earlier and node.op is not ops.custom_adjoint:
            index = node.operands[0 if node.regions else -1]  # or a count
            zero = ops.broadcast_to(ops.cast(_zero_after(earlier), index.dtype), index.shape)
            copies[index] = copies.get(index, index) + zero
        repeats = in_loop or node.op is ops.loop
        replay_node(node, copies, functools.partial(_with_dependences, in_loop=repeats))
        if node in reads:
            pending[node.operands[0]].append(node.results[0])

    return replay(region, arguments, {x: outer[x] for x in region.captures}, copy_node)


def by_dependence(region: Region) -> Region:
    return Builder().build(region.parameter_types, lambda *xs: _with_dependences(region, xs, {}))
