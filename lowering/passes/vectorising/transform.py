"""Run each op of a loop's body for all trips at once.

Dead lanes compute garbage, which is never written, summed or checked. Their adjoints are zero,
and strong zeros keep them so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.passes.batching.transform import BATCHING_RULES, Batcher, Operand
from lowering.passes.sums import Addend, addends
from lowering.passes.vectorising import dependence
from lowering.passes.vectorising.dependence import Access
from lowering.passes.vectorising.lanes import Box, Lanes
from lowering.passes.vectorising.summing import in_live_lanes, inner_products, sum_over_lanes
from lowering.passes.vectorising.trips import Trips
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Region, Trait, Value, current

_SAFE_TRAITS = Trait.ELEMENTWISE, Trait.RELAYOUT, Trait.SHIFT, Trait.REDUCTION
_SAFE_OPS = frozenset(
    {ops.iota, ops.cumsum, ops.argmax, ops.check, ops.dynamic_update_slice}
    | {ops.dot_general, ops.masked_dot, ops.strong_dot}
)


def _tolerates_garbage(node: Node) -> bool:
    config, checkpoints = node.origin.settings
    return (
        (node.op in _SAFE_OPS or any(map(node.op.has, _SAFE_TRAITS)))
        and "algorithm" not in node.attrs
        and config.strong_zero
        and not config.debug_nans
        and checkpoints == current().origin.settings.checkpoints
    )


def _varying(body: Region, writes: Sequence[Node]) -> set[Value]:
    """The values that get a lane for each trip. The state does not: all lanes share it."""
    found = {body.parameters[0]}
    for node in body.nodes:
        if node not in writes and not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


class Plan(NamedTuple):
    """How to vectorise a loop whose trips are proved independent."""

    body: Region
    lanes: Lanes
    varying: set[Value]
    accesses: dict[Node, Access]
    """The reads and writes of the state."""
    boxes: dict[Node, Box]
    """For each read or write of a shared array that moves with the lanes."""
    sums: dict[int, Sequence[Addend]]
    """By its place, the state that the body only adds to."""

    @classmethod
    def of(cls, body: Region, trips: Trips) -> Plan | None:
        if not all(map(_tolerates_garbage, body.nodes)):
            return None
        uses = Counter([*body.results, *(x for node in body.nodes for x in node.operands)])
        accesses: dict[Node, Access] = {}
        sums: dict[int, Sequence[Addend]] = {}
        for place, before in enumerate(body.parameters[1:], 1):
            if found := addends(body.results[place], {before}.__contains__, uses):
                sums[place] = found[1]
                continue
            own = dependence.accesses(body, place, trips, uses)
            if own is None or not dependence.are_independent(trips, own):
                return None
            accesses |= {access.node: access for access in own}

        writes = [node for node, access in accesses.items() if access.is_write]
        varying = _varying(body, writes)
        reads = [node for node in body.nodes if node.op is ops.dynamic_slice]
        moving = {
            node: access
            for node in (*writes, *reads)
            if node.operands[0] not in varying and sum(x in varying for x in _starts(node)) == 1
            if (access := dependence.access_of(node, trips))
        }
        lanes = Lanes.following(trips, moving.values())
        boxes = {node: box for node, access in moving.items() if (box := lanes.box(access))}
        are_written = all(
            node in boxes or (accesses[node].addends and varying.isdisjoint(_starts(node)))
            for node in writes
        )
        if not are_written or (lanes.step < 0 and body.has_effects):  # the first failure counts
            return None
        return cls(body, lanes, varying, accesses, boxes, sums)

    @property
    def reads_state(self) -> bool:
        return any(access.addends or not access.is_write for access in self.accesses.values())

    def emit(self, state: Sequence[Value]) -> list[Value]:
        """The final state."""
        vectoriser, size = _Vectoriser(self), self.lanes.size
        shared = [Operand(x, False, size) for x in state]
        _, *results = vectoriser.apply(
            self.body, [Operand(self.lanes.counters(), True, size), *shared]
        )
        return [
            vectoriser.accumulated(initial, self.sums[place]) if place in self.sums else y.value
            for place, (initial, y) in enumerate(zip(state, results, strict=True), 1)
        ]


def _starts(node: Node) -> Sequence[Value]:
    return node.operands[-node.operands[0].ndim :] if node.operands[0].ndim else ()


class _Vectoriser(Batcher):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.lanes.size)
        self._plan, self.live = plan, plan.lanes.live()

    def visit(self, node: Node) -> Sequence[Value]:
        access, box = self._plan.accesses.get(node), self._plan.boxes.get(node)
        if access and access.is_write:
            return [self._write(access, box) if box else self._accumulate(access)]
        if box:
            x, *starts = self.copies_of(node.operands)
            found = Operand(box.as_batch(box.read(x, starts)), True, self.size)
        elif node.op is ops.dot_general and self.live is not None and _is_inexact(node):
            found = self._product(node)
        elif _is_total(node) and (sums := inner_products(self, node.operands[0])) is not None:
            found = Operand(sums, True, self.size)
        else:
            return super().visit(node)
        if not box and found.is_batched:  # so that a native kernel skips the dead lanes' sums
            found = found._replace(value=in_live_lanes(self, found.value))
        return self.note_batched(node.results, [found])

    def _product(self, node: Node) -> Operand:
        """A plain product's adjoint has no strong zeros, so it would add up the dead lanes."""
        lhs, rhs = map(self.operand, node.operands)
        everywhere = ops.full(node.operands[0].shape, True, dtypes.bool_)
        if lhs.is_batched or rhs.is_batched:
            (rule,), mask = BATCHING_RULES[ops.masked_dot], Operand(everywhere, False, self.size)
            return Operand(rule(lhs, rhs, mask, **node.attrs), True, self.size)
        return lhs._replace(value=ops.masked_dot(lhs.value, rhs.value, everywhere, **node.attrs))

    def _write(self, access: Access, box: Box) -> Value:
        x, _, *starts = self.copies_of(access.node.operands)
        new = box.read(x, starts)

        def where_live(value: Value, otherwise: object) -> Value:
            found = box.of_batch(self.operand(value).stacked)
            return (
                found
                if self.live is None
                else ops.select(box.of_flags(self.live), found, otherwise)
            )

        # An increment stays one, since its adjoint then leaves that of the array as it is.
        for combine, term in access.addends:
            zero = np.zeros((), x.dtype)
            new = combine(new, where_live(term, -zero if combine is ops.add else zero))
        if not access.addends:
            new = where_live(access.node.operands[1], new)
        return ops.dynamic_update_slice(x, new, *box.corner(starts))

    def _accumulate(self, access: Access) -> Value:
        x, _, *starts = self.copies_of(access.node.operands)
        old = ops.dynamic_slice(x, *starts, slice_sizes=access.sizes)
        return ops.dynamic_update_slice(x, self.accumulated(old, access.addends), *starts)

    def accumulated(self, initial: Value, terms: Sequence[Addend]) -> Value:
        for combine, term in terms:
            initial = combine(initial, ops.reshaped(sum_over_lanes(self, term), initial.shape))
        return initial


def _is_inexact(node: Node) -> bool:
    return dtypes.is_inexact(node.results[0].dtype)


def _is_total(node: Node) -> bool:
    return node.op is ops.reduce_sum and not node.results[0].ndim
