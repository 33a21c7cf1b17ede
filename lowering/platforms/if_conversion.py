"""Small branches in loops. XLA's conditional costs more than both arms do, and forces copies."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.fusion import is_fusible
from tracer import ops
from tracer.ir import Node, Pass, Region, Value

_MOST_OPS, _MOST_ELEMENTS = 40, 16


def _is_small(x: Value) -> bool:
    return x.size <= _MOST_ELEMENTS


def _is_row_write(node: Node | None, arm: Region, other: Region) -> bool:
    """Whether it stores a little into a result of `arm` that `other` passes on as it is."""
    if node is None or node.op is not ops.dynamic_update_slice or node not in arm.nodes:
        return False
    (whole, row, *_), (result,) = node.operands, node.results
    rivals = [y for x, y in zip(arm.results, other.results, strict=True) if x is result]
    is_read = any(result in inner.operands for inner in arm.nodes)
    return _is_small(row) and rivals == [whole] and not is_read


def _is_cheap(arm: Region, other: Region) -> bool:
    return len(arm.nodes) <= _MOST_OPS and all(
        _is_row_write(node, arm, other) or (is_fusible(node) and all(map(_is_small, node.results)))
        for node in arm.nodes
    )


def _is_convertible(node: Node) -> bool:
    if node.op is not ops.case or len(node.regions) != 2:
        return False
    first, second = node.regions
    return (
        _is_cheap(first, second)
        and _is_cheap(second, first)
        and all(
            _is_small(x)
            or _is_row_write(x.producer, first, second)
            or _is_row_write(y.producer, second, first)
            for x, y in zip(first.results, second.results, strict=True)
        )
    )


def _chosen(condition: Value, x: Value, y: Value) -> Value:
    return ops.select(ops.broadcast_to(condition, x.shape), x, y)


def _written_if(condition: Value, written: Value) -> Value:
    """Otherwise the old row is written back, which XLA can do in place."""
    assert written.producer is not None
    whole, row, *starts = written.producer.operands
    old = ops.dynamic_slice(whole, *starts, slice_sizes=row.shape)
    return ops.dynamic_update_slice(whole, _chosen(condition, row, old), *starts)


class ConvertSmallBranches(Pass):
    """Run both arms, and select."""

    def run(self, region: Region) -> Region:
        loops = (node for node in region.walk() if node.op is ops.loop)
        applies = any(_is_convertible(inner) for loop in loops for inner in loop.walk())
        return super().run(region) if applies else region

    def visit(self, node: Node) -> Sequence[Value]:
        if not _is_convertible(node):
            return self.copy(node)
        (index,), (first, second) = self.copies_of(node.operands), node.regions
        is_first = ops.equal(index, 0)
        results = []
        for old, x, y in zip(
            first.results, self.inline(first, ()), self.inline(second, ()), strict=True
        ):
            if _is_small(x):
                results.append(_chosen(is_first, x, y))
            elif _is_row_write(old.producer, first, second):
                results.append(_written_if(is_first, x))
            else:
                results.append(_written_if(~is_first, y))
        return results
