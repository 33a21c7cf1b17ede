"""Write out reductions of a few terms, as in pooling or in the distances of all pairs of points.

XLA stores every term first, and then runs a short inner loop for each result. Written out, the
reduction is one elementwise kernel that stores only its result and vectorises along it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lowering.passes import costs, narrowing
from lowering.passes.narrowing import Index, Part
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value

FEWEST_TERMS = 2**16
"""In all."""
_LARGEST_WINDOW, _SHORTEST_VECTOR = 9, 8
_MOST_OPS = 256
"""In the kernel, for all the terms of one result."""
_COMBINERS = {ops.reduce_sum: ops.add, ops.reduce_max: ops.maximum, ops.reduce_min: ops.minimum}


def _is_large(node: Node) -> bool:
    if node.op not in _COMBINERS or not narrowing.rule_for(node):
        return False
    (x,) = node.operands
    is_wide = x.kind == "f" and x.dtype.itemsize >= 4  # a narrower sum accumulates in float32
    return is_wide and x.ndim > 2 and x.size >= FEWEST_TERMS


def _is_cheap(node: Node) -> bool:
    """Another use of its result would compute it again."""
    is_fusible = node.op.has(Trait.ELEMENTWISE) or node.op is ops.broadcast_in_dim
    return is_fusible and not node.op.has(Trait.SLOW) and narrowing.rule_for(node) is not None


def _chain_for(node: Node) -> set[Node] | None:
    """The ops to write out with the reduction, or None if it is better left to XLA."""
    (terms,), (y,), axes = node.operands, node.results, node.attrs["dimensions"]
    count, is_window = terms.size // y.size, terms.ndim - 1 not in axes
    if is_window and (count > _LARGEST_WINDOW or terms.shape[-1] < _SHORTEST_VECTOR):
        return None
    if not is_window and (len(axes) > 1 or count >= terms.shape[-2]):
        return None
    chain: set[Node] = set()
    pending = [terms]
    while pending:
        x = pending.pop()
        if x.producer in chain or costs.is_sparse(x, terms):
            continue
        if x.producer and _is_cheap(x.producer) and len(chain) * count < _MOST_OPS:
            chain.add(x.producer)
            pending += x.producer.operands
        elif not is_window:  # `x` would have to be transposed, and is too large for that
            return None
    return chain


class UnrollShortReductions(Pass):
    def run(self, region: Region) -> Region:
        applies = any(_chain_for(node) is not None for node in filter(_is_large, region.walk()))
        return super().run(region).without_dead_code() if applies else region

    def visit(self, node: Node) -> Sequence[Value]:
        if not _is_large(node) or (chain := _chain_for(node)) is None:
            return self.copy(node)
        (terms,), axes = node.operands, node.attrs["dimensions"]
        lengths = [terms.shape[axis] for axis in axes]
        indices = [Index(ops.integer(i), ()) for i in range(max(lengths))]
        pieces = []
        for place in np.ndindex(*lengths):
            picks = {axis: indices[i] for axis, i in zip(axes, place, strict=True)}
            pieces.append((terms, Part(terms.shape, tuple(map(picks.get, range(terms.ndim))))))

        @functools.cache
        def stored_by_columns(x: Value, axis: int) -> Value:
            """Flat, or XLA would choose a layout in which the transpose moves nothing."""
            return ops.barrier(ops.reshaped(ops.moved_axis(x, axis, 0), (x.size,)))

        def read(part: Part, old: Value) -> Value:
            (x,), shape = self.copies_of([old]), list(part.labelled_sizes().values())
            at = {i: indices.index(p) for i, p in enumerate(part.picks) if isinstance(p, Index)}
            if at and terms.ndim - 1 in axes:
                ((axis, i),) = at.items()
                x = ops.window(stored_by_columns(x, axis), (i * part.size,), (part.size,))
            elif at:
                sizes = tuple(1 if axis in at else n for axis, n in enumerate(x.shape))
                x = ops.window(x, [at.get(axis, 0) for axis in range(x.ndim)], sizes)
            return ops.reshaped(x, shape)

        found = narrowing.computed(pieces, chain, read)
        total = functools.reduce(_COMBINERS[node.op], map(found.__getitem__, pieces))
        # Stored, since a reader that computed it again might round it otherwise.
        return [ops.barrier(total)]
