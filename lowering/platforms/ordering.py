"""In a loop, order each read of an array before the write that follows it.

If XLA fuses such a read into something after the write, it copies the array in every iteration.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from lowering.passes import costs
from lowering.platforms.fusion import is_fusible
from lowering.writing.spelling.registry import raw
from tracer import ops
from tracer.ir import (
    Copies,
    Node,
    Pass,
    Region,
    Trait,
    Value,
    build_region,
)


def _overwritten(node: Node) -> Sequence[Value]:
    """The arrays that `node` may change in place."""
    return node.operands[:1] if node.op.has(Trait.WRITE) else node.inputs if node.regions else ()


def _reads_before_writes(body: Region) -> set[Node]:
    written = {x for node in body.nodes for x in _overwritten(node)}
    return {
        node
        for node in body.nodes
        if node.op.has(Trait.READ) and node.operands[0] in written
        if node.results[0].size and costs.is_sparse(node.results[0], node.operands[0])
    }


def _changes_a_part(node: Node, x: Value) -> bool:
    """Whether `node` may write a small part of `x` in place, so that a copy would cost more."""
    writes = (inner for inner in node.walk() if inner.op.has(Trait.WRITE))
    is_input = x in (node.operands if node.op is ops.loop else _overwritten(node))
    return is_input and any(
        write.results[0].type == x.type and costs.is_sparse(write.operands[1], x)
        for write in writes
    )


def _split_by_dependence(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Those that could run before the first, and the rest. No write passes a read of its array."""
    free, bound, tainted, read = [], [nodes[0]], set(nodes[0].results), set[Value]()
    for node in nodes[1:]:
        arrays = node.operands[:1] if node.op.has(Trait.WRITE) else ()
        if node.has_effects or tainted.intersection(node.inputs) or read.intersection(arrays):
            bound.append(node)
            tainted.update(node.results)
            read.update(node.inputs)
        else:
            free.append(node)
    return free, bound


def reads_first(body: Region) -> Region:
    """`body`, with each small write put off until the array has been read for the last time."""
    nodes = list(body.nodes)
    last = {x: node for node in nodes for x in node.inputs}
    for write in (node for node in body.nodes if node.op.has(Trait.WRITE)):
        x, update, *_ = write.operands
        if last[x] is not write and costs.is_sparse(update, x):
            start, end = nodes.index(write), nodes.index(last[x]) + 1
            free, bound = _split_by_dependence(nodes[start:end] or [write])
            if last[x] in free:
                nodes[start:end] = *free, *bound
    return Region(body.parameters, nodes, body.results)


class _BulkReads:
    """Finds the kernels that read all of an array, and that a later write to it does not await."""

    def __init__(self, body: Region) -> None:
        self._body = body
        self._order = {node: i for i, node in enumerate(body.nodes)}
        self._users: dict[Value, list[Node]] = defaultdict(list)
        for node in body.nodes:
            for x in node.inputs:
                self._users[x].append(node)

    def _fuses_before(self, node: Node, end: int) -> bool:
        """Whether it becomes part of kernels that come before node number `end`, as a mask does."""
        y = node.results[0]
        is_done = all(self._order[user] < end for user in self._users[y])
        return is_fusible(node) and is_done and y not in self._body.results

    def _readers(self, x: Value, end: int) -> set[Node]:
        found, seen, pending = set(), set(), list(self._users[x])
        while pending:
            node = pending.pop()
            if node in seen or self._order[node] >= end or not node.results:
                continue
            seen.add(node)
            is_small = costs.is_sparse(node.results[0], x)
            if not is_small and self._fuses_before(node, end):
                pending += self._users[node.results[0]]
            elif not (is_small and node.op.has(Trait.READ) and node.operands[0] is x):
                found.add(node)
        return found

    def unordered(self) -> dict[Node, list[Value]]:
        """The arrays that each such node reads."""
        reads, nodes = defaultdict(list), self._body.nodes
        for end, write in enumerate(nodes):
            for x in dict.fromkeys(_overwritten(write)):
                if (found := self._readers(x, end)) and _changes_a_part(write, x):
                    between = nodes[min(map(self._order.__getitem__, found)) : end]
                    awaited = Region((), between, write.inputs).only_for_results().nodes
                    for node in found.difference(awaited):
                        reads[node].append(x)
        return reads


class _Order(Pass):
    """What one region needs ordered. Each inner region gets a pass of its own, since what it makes
    of an outer value is not visible after it."""

    def __init__(self, copies: Copies | None = None, body: Region | None = None) -> None:
        """`body` is the region, if it is inside a loop."""
        super().__init__(copies)
        self.body = body
        self.reads = _reads_before_writes(body) if body else set()

    def visit_region(self, owner: Node, region: Region) -> Region:
        repeats = self.body is not None or owner.op is ops.loop
        region = reads_first(region) if repeats else region
        inner = type(self)(
            {x: self.copies[x] for x in region.captures}, region if repeats else None
        )
        return build_region(region.parameter_types, lambda *xs: inner.inline(region, xs))


def _in_place_barrier(*values: Value) -> tuple[Value, ...]:
    """Raw, so that `UnshareBarriers` does not copy an operand."""
    return raw(ops.barrier.name, values, [x.type for x in values])


class OrderByBarriers(_Order):
    """Pass the array and the value read from it through one barrier."""

    @functools.cached_property
    def _read_by(self) -> dict[Node, list[Value]]:
        bulk = _BulkReads(self.body).unordered() if self.body else {}
        return bulk | {node: [node.operands[0]] for node in self.reads}

    @functools.cached_property
    def _arrays(self) -> set[Value]:
        return {x for arrays in self._read_by.values() for x in arrays}

    def visit(self, node: Node) -> Sequence[Value]:
        # Every use of such an array must be behind a barrier: `UnshareBarriers` says why.
        pairs = zip(node.results, self.copy(node), strict=True)
        results = [_in_place_barrier(new)[0] if old in self._arrays else new for old, new in pairs]
        for array in self._read_by.get(node, ()):
            self.copies[array], *results = _in_place_barrier(*self.copies_of([array]), *results)
        return results


def _is_needed_after_a_write(read: Node, body: Region) -> bool:
    """Whether a node needs both what `read` gives and the result of the next write to its array."""
    from_read, from_write = set(read.results), set[Value]()
    for node in body.nodes[body.nodes.index(read) + 1 :]:
        uses_read = not from_read.isdisjoint(node.inputs)
        if not from_write.isdisjoint(node.inputs):
            if uses_read:
                return True
            from_write.update(node.results)
        elif read.operands[0] in _overwritten(node):
            from_write.update(node.results)
        elif uses_read:
            from_read.update(node.results)
    return False


class OrderByFewBarriers(OrderByBarriers):
    """For a GPU, where each barrier costs a launch, and XLA orders the other reads itself."""

    def __init__(self, copies: Copies | None = None, body: Region | None = None) -> None:
        super().__init__(copies, body)
        self.reads = {read for read in self.reads if body and _is_needed_after_a_write(read, body)}
