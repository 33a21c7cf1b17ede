"""Writes at fixed places as elementwise work, since on a GPU a write in place is a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.passes import costs
from lowering.platforms.aliasing import may_overlap, versions_of
from lowering.platforms.fusion import is_fusible
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Constant, Node, Pass, Region, Value

_MOST_WRITES = 8
"""In a row. Each one that is fused costs a test for every element of the array."""


def _corner(write: Node) -> Axes | None:
    if write.op is not ops.dynamic_update_slice:
        return None
    x, update, *starts = write.operands
    return ops.fixed_corner(starts, update.shape, x.shape)


def _are_apart(a: Node, b: Node) -> bool:
    first, second = _corner(a), _corner(b)
    if first is None or second is None:
        return False
    spans = zip(first, a.operands[1].shape, second, b.operands[1].shape, strict=True)
    return any(i + m <= j or j + n <= i for i, m, j, n in spans)


def _small_increment(write: Node) -> Value | None:
    """What `write` adds to a small part of an array that is itself being computed."""
    x, update, *starts = write.operands
    versions = versions_of(x)
    first = versions[-1]
    is_fused = first.producer and is_fusible(first.producer) and first.scope is update.scope
    if not (is_fused and x.kind == "f" and costs.is_sparse(update, x)):
        return None
    for version in versions if len(versions) <= _MOST_WRITES else ():
        if found := ops.increment(version, update, starts):
            # XLA would add a padded constant to any other first, which changes the rounding.
            is_constant = (
                isinstance(found[1], Constant) or ops.uniform_element(found[1]) is not None
            )
            return None if is_constant else found[1]
        # The optimiser reads a window from before the writes that miss it.
        if not (version.producer and _are_apart(version.producer, write)):
            break
    return None


def _is_large_and_overlaps(write: Node) -> bool:
    """Its update would be stored, read and written again. A new array is read and written once."""
    x, update, *_ = write.operands
    return 3 * update.size >= 2 * x.size and may_overlap(update, x)


class FuseFixedWrites(Pass):
    """Serves stencils on the interior of an array, and the adjoints of rolls."""

    def run(self, region: Region) -> Region:
        applies = any(_corner(node) is not None for node in region.walk())
        return super().run(region) if applies else region

    def visit_region(self, owner: Node, region: Region) -> Region:
        return super().visit_region(owner, region).without_dead_code()

    def visit(self, node: Node) -> Sequence[Value]:
        if (low := _corner(node)) is None:
            return self.copy(node)
        x, update = self.copies_of(node.operands[:2])
        high = [n - size - at for n, size, at in zip(x.shape, update.shape, low, strict=True)]
        if (term := _small_increment(node)) is not None:
            # Only this zero leaves the sign of another as it is.
            return [x + ops.padded(self.copies_of([term])[0], low, high, filler=-0.0)]
        if _is_large_and_overlaps(node):
            inside = ops.padded(ops.full(update.shape, True, dtypes.bool_), low, high)
            return [ops.select(inside, ops.padded(update, low, high), x)]
        return self.copy(node)
