"""Small branches in loops. XLA's conditional costs more than both arms do, and forces copies."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from lowering.platforms.fusion import is_fusible
from tracer import ops
from tracer.ir import Copies, Node, Pass, Region, Trait, Value

_MOST_OPS, _MOST_ELEMENTS = 40, 16
_MOST_OPS_TO_SAVE_A_COPY = 200


def _is_small(x: Value) -> bool:
    return x.size <= _MOST_ELEMENTS


def _stores_into(result: Value, arm: Region) -> tuple[Value, list[Node]]:
    """The array from which stores in `arm` make `result`, and those."""
    stores = []
    while (node := result.producer) and node.op is ops.dynamic_update_slice and node in arm.nodes:
        stores.append(node)
        result = node.operands[0]
    return result, stores


class _InPlace(NamedTuple):
    """The arrays that both arms of a branch return, after any stores into them."""

    arrays: dict[int, Value]
    """By the position of the result."""
    stores: set[Node]

    @classmethod
    def of(cls, node: Node) -> _InPlace:
        found = cls({}, set())
        for place, y in enumerate(node.results):
            if not _is_small(y):
                (x, first), (same, second) = (
                    _stores_into(a.results[place], a) for a in node.regions
                )
                if x is same and x not in found.arrays.values():
                    found.arrays[place] = x
                    found.stores.update(first, second)
        return found


def _elements(node: Node, stores: Container[Node]) -> int:
    """How many it works on."""
    if node in stores:
        return node.operands[1].size
    return max(x.size for x in (node.results if is_fusible(node) else node.operands))


def _can_speculate(node: Node) -> bool:
    is_inner_product = node.op is ops.dot_general and min(x.ndim for x in node.operands) < 2
    return (
        is_fusible(node) or is_inner_product or node.op.has(Trait.REDUCTION) or node.op is ops.check
    )


def _is_convertible(node: Node) -> bool:
    """If both arms are tiny, or do less work than a copy of the arrays that they store into."""
    if node.op is not ops.case or len(node.regions) != 2:
        return False
    longest = max(len(arm.nodes) for arm in node.regions)
    nodes = [inner for arm in node.regions for inner in arm.nodes]
    if longest > _MOST_OPS_TO_SAVE_A_COPY or not all(map(_can_speculate, nodes)):
        return False
    arrays, stores = _InPlace.of(node)
    sizes = [_elements(inner, stores) for inner in nodes]
    sizes += (y.size for place, y in enumerate(node.results) if place not in arrays)
    is_tiny = longest <= _MOST_OPS and max(sizes, default=0) <= _MOST_ELEMENTS
    copied = sum(x.size for x in arrays.values()) if stores else 0
    return is_tiny or sum(max(size, _MOST_ELEMENTS) for size in sizes) <= copied


def _chosen(condition: Value, x: Value, y: Value) -> Value:
    return ops.select(ops.broadcast_to(condition, x.shape), x, y)


class _Predicate(Pass):
    """Copies an arm. Unless it `is_taken`, its checks pass and its `stores` change nothing."""

    def __init__(self, copies: Copies, is_taken: Value, stores: Container[Node]) -> None:
        super().__init__(copies)
        self._is_taken, self._stores = is_taken, stores

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is ops.check:
            failed, culprit = self.copies_of(node.operands)
            return ops.check.emit(failed & self._is_taken, culprit, **node.attrs)
        if node not in self._stores:
            return self.copy(node)
        x, update, *starts = self.copies_of(node.operands)
        old = ops.dynamic_slice(x, *starts, slice_sizes=update.shape)
        return [ops.dynamic_update_slice(x, _chosen(self._is_taken, update, old), *starts)]


def _has_any(region: Region) -> bool:
    loops = (node for node in region.walk() if node.op is ops.loop)
    return any(_is_convertible(inner) for loop in loops for inner in loop.walk())


class ConvertSmallBranches(Pass):
    """Run both arms, and select."""

    def run(self, region: Region) -> Region:
        while _has_any(region):  # an `elif` at a time
            region = super().run(region)
        return region

    def visit(self, node: Node) -> Sequence[Value]:
        if not _is_convertible(node):
            return self.copy(node)
        copies = dict(zip(node.inputs, self.copies_of(node.inputs), strict=True))
        is_first, (arrays, stores) = ops.equal(copies[node.operands[0]], 0), _InPlace.of(node)
        first = _Predicate(copies, is_first, stores).inline(node.regions[0], ())
        # The second arm goes on from the first one's arrays, so that they are changed in place.
        copies.update({x: first[place] for place, x in arrays.items()})
        second = _Predicate(copies, ~is_first, stores).inline(node.regions[1], ())
        pairs = enumerate(zip(first, second, strict=True))
        return [y if place in arrays else _chosen(is_first, x, y) for place, (x, y) in pairs]
