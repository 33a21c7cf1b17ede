"""Steer XLA's fusion, where left alone it would make a program asymptotically slower.

XLA fuses a cheap producer into each of its readers. Along an unrolled chain of stencils the work
then multiplies with each step.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import ClassVar

from lowering.passes import costs
from tracer import ops
from tracer.ir import (
    Node,
    Pass,
    Peephole,
    Region,
    Trait,
    Value,
)

_MOST_COPIES = 8
"""How often one element may be recomputed before it is stored instead."""
_LONGEST_CHAIN = 24
"""In ops. Each fusion that reads a shared value gets its own copy of the chain behind it."""

_MOST_STAGES, _MOST_DEPTH = 8, 128
"""XLA's GPU compiler weighs each fusion's cost. Along chains with more stencils or ops than these,
that takes it minutes."""

_FEWEST_SINES = 256


def is_fusible(node: Node) -> bool:
    """The results of any other op are in memory anyway."""
    traits = Trait.ELEMENTWISE, Trait.RELAYOUT, Trait.SHIFT
    is_loop_fusion = any(map(node.op.has, traits)) or node.op is ops.dynamic_update_slice
    return is_loop_fusion and not node.op.has(Trait.HOST)


def _shifted_by(node: Node) -> Sequence[Value]:
    """The arrays that it reads at other places than it writes; not its indices."""
    if node.op is ops.concatenate:
        return node.operands
    return node.operands[:1] if node.op.has(Trait.SHIFT) else ()


def _updated_in_place(region: Region) -> set[Value]:
    """The versions of a loop's state that sparse writes make. They are in memory anyway."""
    versions = {x for x in region.parameters if x.scope and x.scope.parent}
    for node in region.nodes:
        if node.op is ops.loop:
            versions.update(node.results if versions.intersection(node.operands) else ())
        elif node.op.has(Trait.WRITE) and node.operands[0] in versions:
            versions.update(
                node.results if costs.is_sparse(node.operands[1], node.results[0]) else ()
            )
    return versions


def long_chains(region: Region) -> set[Value]:
    """The values at which a chain must be cut, or its copies would pile up."""
    uses = Counter(x for node in region.nodes for x in set(node.operands))
    shifted = Counter(x for node in region.nodes for x in _shifted_by(node))
    copies: dict[Value, int] = {}
    depths: dict[Value, int] = {}
    stored, in_memory = set(), _updated_in_place(region)
    for node in filter(is_fusible, region.nodes):
        behind = max((copies.get(x, 1) for x in node.operands), default=1)
        depth = max((depths.get(x, 0) for x in node.operands), default=0) + 1
        for value in (y for y in node.results if y not in in_memory):
            count = behind * (shifted[value] + 1)
            is_deep = depth > _LONGEST_CHAIN * (1 if uses[value] > 1 else 4)
            if is_deep or (shifted[value] and count > _MOST_COPIES):
                stored.add(value)
            else:
                copies[value], depths[value] = count, depth
    return stored


def _is_shallow(region: Region) -> bool:
    shifted = Counter(x for node in region.nodes for x in _shifted_by(node))
    stages, depths = Counter[Value](), Counter[Value]()
    for node in filter(is_fusible, region.nodes):
        stencils = {x for x in _shifted_by(node) if shifted[x] > 1}
        for y in node.results:
            stages[y] = max((stages[x] + (x in stencils) for x in node.operands), default=0)
            depths[y] = max((depths[x] for x in node.operands), default=0) + 1
    return all(stages[y] <= _MOST_STAGES and depths[y] <= _MOST_DEPTH for y in depths)


def forks_in(region: Region) -> set[Value]:
    """The values whose readers end up in different kernels."""
    kernels: dict[Value, set[object]] = defaultdict(set, {y: {y} for y in region.results})
    for node in reversed(region.nodes):
        after = kernels[node.results[0]] if node.op.has(Trait.ELEMENTWISE) else set()
        for x in node.inputs:
            kernels[x] |= after if len(after) == 1 else {node}
    return {x for x, found in kernels.items() if len(found) > 1}


def shared_sines(region: Region) -> set[Value]:
    """XLA takes sines and cosines for cheap, and repeats them for each reader."""
    forks = forks_in(region)
    behind_a_sine: set[Value] = set()
    for node in filter(is_fusible, region.nodes):
        if node.op in (ops.sin, ops.cos) or behind_a_sine.intersection(node.operands) - forks:
            behind_a_sine.update(node.results)
    return {x for x in behind_a_sine & forks if x.size >= _FEWEST_SINES}


class _Store(Pass):
    """Puts a barrier on each chosen value, which makes XLA store it."""

    def __init__(self) -> None:
        super().__init__()
        self._stored: set[Value] = set()

    def choose(self, region: Region) -> set[Value]:
        raise NotImplementedError

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self._stored |= self.choose(region)
        return super().inline(region, arguments)

    def visit(self, node: Node) -> Sequence[Value]:
        pairs = zip(node.results, self.copy(node), strict=True)
        return [ops.barrier(new) if old in self._stored else new for old, new in pairs]


class CutLongChains(_Store):
    def choose(self, region: Region) -> set[Value]:
        return long_chains(region)


def _unsliced(x: Value) -> Value:
    return x.producer.operands[0] if x.producer and x.producer.op is ops.static_slice else x


class CutChainsTooLongToWeigh(_Store):
    """For a GPU. It stores an array and not its slices, as each store is a kernel."""

    def choose(self, region: Region) -> set[Value]:
        return set() if _is_shallow(region) else set(map(_unsliced, long_chains(region)))


class CutLongChainsAndStoreSines(_Store):
    def choose(self, region: Region) -> set[Value]:
        return long_chains(region) | shared_sines(region)


def _nested_selects(a: Value, b: Value) -> Value:
    return ops.select(ops.equal(b, 0), 0, ops.select(ops.equal(a, 0), 0, a * b))


class SplitZeroTests(Peephole):
    """On a GPU, XLA may store a strong product's joint test of both factors, by one more kernel."""

    rules: ClassVar = {ops.strong_multiply: _nested_selects}
