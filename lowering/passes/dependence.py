"""Which values depend on some others, through ops of any kind and at any depth."""

from __future__ import annotations

from collections.abc import Iterable

from tracer import ops
from tracer.ir import Node, Region, Value


def dependents(region: Region, sources: Iterable[Value]) -> set[Value]:
    """`sources`, and all that is computed from them. What they only steer does not count."""
    found = set(sources)
    _spread(region, found)
    return found


def _spread(region: Region, found: set[Value]) -> list[int]:
    """Add to `found`, and return the places of the results that are in it."""
    for node in region.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.results[i] for i in _reached(node, found))
    return [i for i, y in enumerate(region.results) if y in found]


def _reached(node: Node, found: set[Value]) -> Iterable[int]:
    def through(region: Region, places: Iterable[int]) -> list[int]:
        found.update(region.parameters[i] for i in places)
        return _spread(region, found)

    if node.op is ops.loop:
        initial = (i for i, x in enumerate(node.operands) if x in found)
        return ops.state_fixed_point(initial, lambda places: through(node.regions[0], places))
    reached = {i for inner in node.regions for i in through(inner, range(len(inner.parameters)))}
    return reached if node.op is ops.case else range(len(node.results))
