"""Find the ops that can run as one, and an order for the packs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from lowering.passes.packing.wiring import Wiring
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Region, Trait, Value

_LARGEST_LANE = 256
"""In elements. A larger op is worth a kernel of its own."""

_SUMS = (ops.dot_general, ops.cumsum)
_OTHER_LANES = (ops.gather, ops.dynamic_slice, ops.argmax)
_FLAT = (
    *(ops.floor, ops.ceil, ops.round_even, ops.round_away, ops.sign),
    *(ops.bitcast, ops.stop_gradient),
)
"""No derivative flows through these."""


@dataclass(eq=False)
class _Task:
    node: Node
    number: int
    kind: Hashable
    """Equal for those that can share a pack, and None for one that runs alone."""
    needs: list[_Task]
    users: list[_Task] = field(default_factory=list)
    height: int = 0
    """The longest path from it to a result."""


def _kind(node: Node) -> Hashable:
    op, settings = node.op, node.origin.settings
    is_sum = op.has(Trait.REDUCTION) or op in _SUMS  # a batch may be added up in another order
    if not (
        op.has(Trait.ELEMENTWISE) or op in _OTHER_LANES or (is_sum and settings.config.reassociate)
    ):
        return None
    if not all(0 < x.size <= _LARGEST_LANE for x in (*node.operands, *node.results)):
        return None
    return op, settings, *(x.type for x in node.operands), *node.attrs.items()


def _distinct_work(region: Region, wiring: Wiring) -> list[Node]:
    """The nodes that compute. Of those that do the same to the same elements, the first."""
    nodes, seen = [], dict[Hashable, Node]()
    for node in region.nodes:
        if wiring.follow(node):
            continue
        if kind := _kind(node):
            key = kind, *(wiring.addresses(x).tobytes() for x in node.operands)
            if seen.setdefault(key, node) is not node:
                wiring.equate(node.results[0], seen[key].results[0])
                continue
        nodes.append(node)
    return nodes


class _Activity:
    """A pack must not mix active lanes with others: their zero derivatives could meet an `inf`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        wiring: Wiring,
        variables: Iterable[Value],
        outputs: Iterable[Value],
    ) -> None:
        self._wiring, self._varied = wiring, set(variables)
        self._useful = {root for y in outputs for root in wiring.sources(y)}
        passing = [n for n in nodes if n.op not in _FLAT and any(map(_is_inexact, n.results))]
        for node in passing:
            if any(map(self._is_varied, node.inputs)):
                self._varied.update(filter(_is_inexact, node.results))
        for node in reversed(passing):
            if not self._useful.isdisjoint(node.results):
                self._useful.update(root for x in node.inputs for root in wiring.sources(x))

    def _is_varied(self, x: Value) -> bool:
        return not self._varied.isdisjoint(self._wiring.sources(x))

    def of(self, node: Node) -> Hashable:
        return node.results[0] in self._useful, *map(self._is_varied, node.operands)


def _is_inexact(x: Value) -> bool:
    return dtypes.is_inexact(x.dtype)


def _tasks(region: Region, wiring: Wiring, outputs: Sequence[Value] | None) -> list[_Task]:
    nodes = _distinct_work(region, wiring)
    activity = None if outputs is None else _Activity(nodes, wiring, region.parameters, outputs)
    makers: dict[Value, _Task] = {}

    def makers_of(values: Iterable[Value]) -> list[_Task]:
        roots = (root for x in values for root in wiring.sources(x))
        return list(dict.fromkeys(makers[root] for root in roots if root in makers))

    tasks, in_order = [], list[_Task]()
    for number, node in enumerate(nodes):
        kind = _kind(node)
        kind = (kind, activity.of(node)) if kind and activity else kind
        task = _Task(node, number, kind, makers_of(node.inputs))
        if node.has_effects or node.regions:  # a check may be what stops an endless loop
            task.needs += in_order[-1:]
            in_order.append(task)
        makers.update(dict.fromkeys(node.results, task))
        tasks.append(task)
    live = {*makers_of(region.results), *in_order}
    for task in reversed(tasks):
        for needed in task.needs if task in live else ():
            live.add(needed)
            needed.users.append(task)
            needed.height = max(needed.height, task.height + 1)
    return [task for task in tasks if task in live]


def packs_of(region: Region, wiring: Wiring, outputs: Sequence[Value] | None) -> list[list[Node]]:
    """List scheduling: the ready op on the longest path takes all ready ones of its kind along.

    So an op waits for others like it as long as it can. `outputs` are the results that will be
    differentiated, if any will.
    """
    tasks = _tasks(region, wiring, outputs)
    waiting = {task: len(task.needs) for task in tasks}
    ready: dict[Hashable, list[_Task]] = defaultdict(list)
    queue: list[tuple[bool, int, int, _Task]] = []

    def release(task: _Task) -> None:
        is_lane = task.kind is not None  # any other op gains nothing by waiting
        ready[task.kind or task].append(task)
        heapq.heappush(queue, (is_lane, -task.height * is_lane, task.number, task))

    for task in tasks:
        if not task.needs:
            release(task)
    packs = []
    while queue:
        first = heapq.heappop(queue)[-1]
        if first not in waiting:
            continue
        pack = sorted(ready.pop(first.kind or first), key=lambda task: task.number)
        packs.append([task.node for task in pack])
        for task in pack:
            del waiting[task]
            for user in task.users:
                waiting[user] -= 1
                if not waiting[user]:
                    release(user)
    return packs
