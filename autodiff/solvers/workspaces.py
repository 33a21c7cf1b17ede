"""Whether an array that a function writes into can pass anything from one call to the next."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.passes.optimiser import optimise
from tracer import ops
from tracer.ir import Constant, Node, Region, Value, closed


def _is_fixed_store(node: Node | None) -> bool:
    is_store = node is not None and node.op is ops.dynamic_update_slice
    return is_store and all(type(x) is Constant for x in node.operands[2:])  # type: ignore[union-attr]


def is_only_overwritten(region: Region, before: Sequence[Value]) -> bool:
    """The last results of `region` are the new contents of the arrays that held `before`.

    Each must be a chain of stores at fixed places, of which nothing else reads any but the last.
    """
    whole = optimise(closed(region))  # which forwards a store to a read of the same place
    inner = dict(zip(region.captures, whole.parameters[len(region.parameters) :], strict=True))
    for old, link in zip(before, whole.results[-len(before) :], strict=True):
        stores, stale = [], []
        while (node := link.producer) and _is_fixed_store(node):
            stores.append(node)
            stale.append(link := node.operands[0])
        if old not in inner:
            continue
        if link is not inner[old]:  # it has new contents throughout
            stores, stale = [], [inner[old]]
        reads = [x for node in whole.nodes for x in node.inputs[node in stores :]]
        if not set(stale).isdisjoint([*reads, *whole.results]):
            return False
    return True
