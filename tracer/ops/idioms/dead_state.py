"""Drop the results of branches, and the state of loops, that nothing uses.

The optimiser rewrites a loop as it meets it, before it has seen the uses. So this comes first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracer.ir import Builder, Node, Pass, Region, Value
from tracer.ops.control import case, loop
from tracer.ops.idioms.loops import state_fixed_point


def _with(region: Region, parameters: Iterable[int], results: Iterable[int]) -> Region:
    return Region(
        [region.parameters[i] for i in parameters],
        region.nodes,
        [region.results[i] for i in results],
    )


class DropDeadState(Pass):
    def __init__(self, *, keeps_effects: bool = True) -> None:
        super().__init__()
        self._keeps_effects = keeps_effects
        self._live: set[Value] = set()
        self._needed: dict[Node, list[int]] = {}
        """For each loop and branch that is live, the positions of its live results."""

    def run(self, region: Region) -> Region:
        if not any(node.op in (loop, case) for node in region.walk()):
            return region
        self._mark(region, region.results)
        return super().run(region)

    def only(self, result: Value) -> Value:
        """`result` of a loop or a branch, from a copy of that which computes nothing else."""
        assert result.producer is not None
        region = Region((), [result.producer], [result])
        self._mark(region, region.results)
        with Builder():
            return self.inline(region, ())[0]

    def _is_needed(self, node: Node) -> bool:
        return not self._live.isdisjoint(node.results) or (self._keeps_effects and node.has_effects)

    def _mark(self, region: Region, results: Iterable[Value]) -> None:
        live = self._live
        live.update(results)
        for node in reversed(region.nodes):
            if not self._is_needed(node):
                continue
            places = [i for i, y in enumerate(node.results) if y in live]
            if node.op is loop:
                self._needed[node] = places = self._live_state(node, places)
                live.update(node.operands[i] for i in places)
                continue
            live.update(node.operands)
            if node.op is case:
                self._needed[node] = places
            for inner in node.regions:
                wanted = places if node.op is case else range(len(inner.results))
                self._mark(inner, [inner.results[i] for i in wanted])

    def _live_state(self, node: Node, places: list[int]) -> list[int]:
        (body,) = node.regions

        def needed_by(places: list[int]) -> Iterable[int]:
            wanted = [body.results[i] for i in places]
            if node not in self._needed or not self._live.issuperset(wanted):
                self._needed[node] = places
                self._mark(body, wanted)
            return [i for i, x in enumerate(body.parameters) if x in self._live]

        return state_fixed_point({0, *places, *self._needed.get(node, ())}, needed_by)

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        nodes = list(filter(self._is_needed, region.nodes))
        return super().inline(Region(region.parameters, nodes, region.results), arguments)

    def visit(self, node: Node) -> Sequence[Value]:
        places = self._needed.get(node)
        if places is None:
            return self.copy(node)
        state = places if node.op is loop else ()
        regions = [self.visit_region(node, _with(inner, state, places)) for inner in node.regions]
        operands = self.copies_of([node.operands[i] for i in state or [0]])
        found = node.op.emit(*operands, regions=tuple(regions), **node.attrs)
        kept = dict(zip(places, found, strict=True))
        return [kept.get(i, y) for i, y in enumerate(node.results)]
