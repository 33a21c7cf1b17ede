"""Sums over a short last axis of what broadcasts make, such as the distances of all pairs.

XLA stores every term, and vectorises along the short axis. Written out term by term, the sum is one
elementwise kernel that stores only its result, and vectorises along the axis before.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowering.passes import costs, narrowing
from lowering.passes.narrowing import Index, Part
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value

FEWEST_TERMS = 2**16
_MOST_OPS = 256
"""In the kernel, for all the terms of one result."""


def _is_short_sum(node: Node) -> bool:
    if node.op is not ops.reduce_sum or not narrowing.rule_for(node):
        return False
    (x,) = node.operands
    is_last = x.ndim > 2 and node.attrs["dimensions"] == (x.ndim - 1,)
    is_wide = x.kind == "f" and x.dtype.itemsize >= 4  # a narrower sum accumulates in float32
    return is_last and is_wide and x.size >= FEWEST_TERMS and x.shape[-1] < x.shape[-2]


def _is_cheap(node: Node) -> bool:
    """Another use of its result would compute it again."""
    is_fusible = node.op.has(Trait.ELEMENTWISE) or node.op is ops.broadcast_in_dim
    return is_fusible and not node.op.has(Trait.SLOW) and narrowing.rule_for(node) is not None


def _chain(terms: Value) -> set[Node]:
    """The ops that make `terms`, if they are few and all that they read is much smaller."""
    chain: set[Node] = set()
    pending = [terms]
    while pending:
        x = pending.pop()
        if x.producer in chain or costs.is_sparse(x, terms):
            continue
        if not (x.producer and _is_cheap(x.producer)) or len(chain) * terms.shape[-1] >= _MOST_OPS:
            return set()
        chain.add(x.producer)
        pending += x.producer.operands
    return chain


class UnrollShortSums(Pass):
    def run(self, region: Region) -> Region:
        return super().run(region) if any(map(_is_short_sum, region.walk())) else region

    def visit(self, node: Node) -> Sequence[Value]:
        if not (_is_short_sum(node) and (chain := _chain(node.operands[0]))):
            return self.copy(node)
        (terms,) = node.operands
        numbers = {Index(ops.integer(i), ()): i for i in range(terms.shape[-1])}

        @functools.cache
        def columns(x: Value, axis: int) -> Value:
            """Flat, or XLA would choose a layout in which the transpose moves nothing."""
            return ops.barrier(ops.reshaped(ops.moved_axis(x, axis, 0), (x.size,)))

        def read(part: Part, old: Value) -> Value:
            (x,) = self.copies_of([old])
            for axis, pick in enumerate(part.picks):
                if isinstance(pick, Index):
                    start = numbers[pick] * part.size
                    column = ops.window(columns(x, axis), (start,), (part.size,))
                    return ops.reshaped(column, list(part.labelled_sizes().values()))
            return x

        rest = (None,) * (terms.ndim - 1)
        pieces = [(terms, Part(terms.shape, (*rest, index))) for index in numbers]
        found = narrowing.computed(pieces, chain, read)
        # Stored, since a reader that computed it again might round it otherwise.
        return [ops.barrier(functools.reduce(ops.add, map(found.__getitem__, pieces)))]
