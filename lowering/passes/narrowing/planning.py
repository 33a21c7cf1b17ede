"""Choose the nodes that compute only the parts of their results that are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from lowering.passes.narrowing.parts import Part
from lowering.passes.narrowing.rules import rule_for
from lowering.passes.narrowing.steps import Step, whole_cost
from tracer import ops
from tracer.ir import Node, Region, Trait, Value

FEWEST_ELEMENTS = 2048
"""In the largest array of a chain. Below it, a kernel takes longer to start than to run."""
_MOST_PARTS = 8
"""Each part gets its own copy of the chain."""


def candidate_reads(nodes: Sequence[Node], is_read: Callable[[Node], bool]) -> list[Node]:
    """The reads behind which a large array is computed by ops that can be narrowed."""
    large: set[Value] = set()
    reads = []
    for node in nodes:
        if is_read(node) and node.operands[0] in large and node.results[0].size:
            reads.append(node)
        for x in (*node.operands, *node.results):
            if x in large or x.size >= FEWEST_ELEMENTS:
                is_view = node.op is ops.reshape and x not in large
                large.update(node.results if rule_for(node) and not is_view else ())
                break
    return reads


def _steps_if_cheaper(node: Node, parts: Collection[Part], is_whole: bool) -> list[Step]:
    is_free = node.op is ops.broadcast_in_dim  # it is never stored, so other uses do not matter
    if len(parts) > _MOST_PARTS or (is_whole and not is_free):
        return []
    steps = [step for part in parts if (step := Step.of(node, part))]
    is_cheaper = is_free or sum(step.cost for step in steps) <= whole_cost(node)
    return steps if is_cheaper and len(steps) == len(parts) else []


def narrowed_nodes(
    nodes: Sequence[Node],
    outputs: Iterable[Value],
    reads: Mapping[Node, Part],
    may_narrow: Callable[[Node], bool],
    runs: Callable[[Node], bool] = lambda _: True,
) -> set[Node]:
    """The nodes of which only parts are needed, by `reads` and by each other, at a lower cost.

    `outputs` are needed whole, and so are the inputs of any other node that `runs`.
    """
    whole, narrowed = set(outputs), set()
    wanted: dict[Value, set[Part]] = defaultdict(set)
    for node in reversed(nodes):
        is_whole = not whole.isdisjoint(node.results)
        parts = wanted.pop(node.results[0], set()) if node.results else set()
        steps = _steps_if_cheaper(node, parts, is_whole) if parts and may_narrow(node) else []
        needs = [piece for step in steps for piece in step.needs]
        if steps:
            narrowed.add(node)
        if runs(node) and (is_whole or not steps):
            whole.update(node.inputs[node in reads :])
            needs += [(node.operands[0], reads[node])] if node in reads else []
        for x, part in needs:
            if part.is_whole:
                whole.add(x)
            else:
                wanted[x].add(part)
    for node in nodes:  # a reshape costs nothing, so it is worth passing only to reach more
        if node.op is ops.reshape and node.operands[0].producer not in narrowed:
            narrowed.discard(node)
    return narrowed


def planned(region: Region, is_repeated: bool) -> tuple[set[Node], set[Node]]:
    """The reads to move, and the nodes above which they move.

    If the region `is_repeated`, what does not depend on its parameters is better done once, whole.
    """
    candidates = candidate_reads(region.nodes, lambda node: node.op.has(Trait.READ))
    if not candidates:
        return set(), set()
    varying = set(region.parameters)
    for node in region.nodes:
        if not is_repeated or not varying.isdisjoint(node.inputs):
            varying.update(node.results)
    reads = {node: Part.read_by(node, node.operands) for node in candidates}
    narrowed = narrowed_nodes(
        region.nodes,
        region.results,
        reads,
        lambda node: node.results[0] in varying or node.op is ops.broadcast_in_dim,
    )
    return {node for node in reads if node.operands[0].producer in narrowed}, narrowed
