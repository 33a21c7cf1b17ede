"""Double buffering, for loops on a GPU.

A stencil cannot overwrite the array that it reads, so XLA writes another and copies it back in each
trip. With two trips in one body, the second writes back what the first wrote out.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.aliasing import versions_of
from lowering.platforms.fusion import is_fusible
from tracer import ops
from tracer.ir import Constant, Node, Pass, Region, Trait, Value

_MOST_OPS = 48
"""A longer body would take twice as long to compile, to save a small share of its kernels."""
_FEWEST_TRIPS = 4


def _is_copied_back(body: Region, before: Value, after: Value) -> bool:
    """Whether one kernel makes `after` out of shifted elements of `before`."""
    fused, shifted = {before}, set[Value]()
    for node in filter(is_fusible, body.nodes):
        if fused.intersection(node.operands):
            fused.update(node.results)
            if node.op.has(Trait.SHIFT) or shifted.intersection(node.operands):
                shifted.update(node.results)
    return after in shifted and before not in versions_of(after)


def _copied_state(body: Region) -> list[int]:
    is_plain = not (body.has_effects or any(node.regions for node in body.nodes))
    if not is_plain or len(body.nodes) > _MOST_OPS or ops.may_stop_early(body):
        return []
    pairs = zip(body.parameters[1:], body.results[1:], strict=True)
    return [k for k, pair in enumerate(pairs) if _is_copied_back(body, *pair)]


class DoubleBuffer(Pass):
    """Unroll such a loop by two, which also halves the kernels that step its counter."""

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is not ops.loop:
            return self.copy(node)
        (count, *state), (body,) = self.copies_of(node.operands), node.regions
        trips = int(count.array) if isinstance(count, Constant) else 0
        if trips < _FEWEST_TRIPS or not (copied := _copied_state(body)):
            return self.copy(node)

        def trip(i: Value, state: Sequence[Value]) -> list[Value]:
            return self.inline(body, [i, *state])[1:]

        def two_trips(k: Value, *state: Value) -> list[Value]:
            between = trip(2 * k, state)
            # Or XLA would fuse the first trip into the second.
            stored = {x: ops.barrier(x) for x in dict.fromkeys(between[i] for i in copied)}
            return trip(2 * k + 1, [stored.get(x, x) for x in between])

        final = ops.repeat(ops.integer(trips // 2), state, two_trips, trips // 2)
        return [count, *(trip(ops.integer(trips - 1), final) if trips % 2 else final)]
