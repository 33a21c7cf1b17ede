"""Keep XLA's fusion from running away on long unrolled programs.

XLA fuses a cheap producer into each of its readers. Along a chain of stencils every step is read
at several offsets, so the work multiplies with each step, and compiling or running never ends.
"""

from __future__ import annotations

from collections import Counter

from tracer import ops
from tracer.ir import Builder, Region, Value, current
from tracer.ir.builder import replay_node

_MOST_COPIES = 8
"""How often one element may be recomputed before it is stored instead."""


_LONGEST_CHAIN = 24
"""In ops. Each fusion that reads a shared value gets its own copy of the chain behind it."""

_SHIFTING = frozenset(
    {ops.static_slice, ops.dynamic_slice, ops.pad, ops.concatenate, ops.reverse, ops.gather}
)
_FUSED = _SHIFTING | {ops.broadcast_in_dim, ops.reshape, ops.transpose, ops.dynamic_update_slice}


def _worth_storing(region: Region) -> set[Value]:
    uses = Counter(x for node in region.nodes for x in set(node.operands))
    shifted = Counter(x for node in region.nodes if node.op in _SHIFTING for x in node.operands)
    copies: dict[Value, int] = {}
    depths: dict[Value, int] = {}
    stored = set()
    for node in region.nodes:
        if not (node.op.elementwise or node.op in _FUSED):
            continue  # its results are in memory anyway
        behind = max((copies.get(x, 1) for x in node.operands), default=1)
        depth = max((depths.get(x, 0) for x in node.operands), default=0) + 1
        for value in node.results:
            count = behind * (shifted[value] + 1)
            is_deep = depth > _LONGEST_CHAIN * (1 if uses[value] > 1 else 4)
            if is_deep or (shifted[value] and count > _MOST_COPIES):
                stored.add(value)
            else:
                copies[value], depths[value] = count, depth
    return stored


def with_barriers(region: Region) -> Region:
    """`region`, with the values that would be recomputed too often forced into memory."""
    stored = _worth_storing(region)
    if not stored:
        return region

    def body(*arguments: Value) -> list[Value]:
        copies = dict(zip(region.parameters, arguments, strict=True))
        for node in region.nodes:
            replay_node(current(), node, copies)
            for value in stored.intersection(node.results):
                copies[value] = ops.barrier(copies[value])
        return [copies.get(value, value) for value in region.results]

    return Builder().build(region.parameter_types, body)
