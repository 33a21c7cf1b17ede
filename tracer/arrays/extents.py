"""Which positions along one axis of a padded array hold its elements. They are in order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from tracer import ops
from tracer.arrays import lengths
from tracer.arrays.lengths import Index, are_equal, minus, plus, spread, times
from tracer.base import dtypes
from tracer.ir import Value
from tracer.recording.trace import current_scope


@dataclass(frozen=True, eq=False)
class Run:
    """`length` evenly spaced positions among `bound`, as a slice leaves them."""

    bound: int
    length: Index
    offset: Index = 0
    step: Index = 1

    @property
    def mask(self) -> Value:
        return self.has(ops.positions((self.bound,), 0))

    def has(self, at: Value) -> Value:
        """Whether there is an element at each of these positions, which are not negative."""
        mask = at < spread(self.at(self.length), at)
        if not are_equal(self.offset, 0):
            mask &= at >= spread(self.offset, at)
        if not are_equal(self.step, 1):
            mask &= ops.equal(ops.remainder(at - spread(self.offset, at), spread(self.step, at)), 0)
        return mask

    def at(self, rank: Index) -> Index:
        """Where the element with this index is."""
        return plus(self.offset, times(rank, self.step))

    def position(self, rank: Value) -> Value:
        """The same for an array of indices."""
        scaled = rank if are_equal(self.step, 1) else rank * spread(self.step, rank)
        return scaled if are_equal(self.offset, 0) else scaled + spread(self.offset, rank)

    def rank(self, position: Value) -> Value:
        """The reverse. It is negative, or zero, before the first element."""
        is_first = are_equal(self.offset, 0)
        shifted = position if is_first else position - spread(self.offset, position)
        return shifted if are_equal(self.step, 1) else shifted / spread(self.step, position)

    def flipped(self) -> Run:
        if is_fixed(self):
            return self
        last = self.at(minus(self.length, 1))
        return Run(self.bound, self.length, minus(self.bound - 1, last), self.step)


@dataclass(frozen=True, eq=False)
class Selection:
    """The positions where `mask` is true. So `x[mask]` moves no element."""

    mask: Value
    length: Index
    ranks: Value
    positions: Value

    @classmethod
    def of(cls, mask: Value) -> Selection:
        """All is emitted now, where the mask is in scope. What goes unused is dead code."""
        ones, every = ops.cast(mask, dtypes.int64), ops.positions(mask.shape, 0)
        ranks = ops.cumsum(ones, dimension=0, reverse=False) - 1
        positions = ops.scatter_add(
            ops.zeros_like(every), every * ones, ops.maximum(ranks, 0), axes=(0,)
        )
        return cls(mask, ops.reduce_sum(ones, dimensions=(0,)), ranks, positions)

    @property
    def bound(self) -> int:
        return self.mask.size

    def position(self, rank: Value) -> Value:
        return ops.gather(self.positions, rank, axes=(0,))

    def rank(self, position: Value) -> Value:
        return ops.gather(self.ranks, position, axes=(0,))

    def flipped(self) -> Selection:
        return Selection.of(ops.reverse(self.mask, dimensions=(0,))).of_length(self.length)

    def of_length(self, length: Index) -> Selection:
        """With a formula for the length, by which it can be proved equal to another."""
        is_better = isinstance(length, Value)
        return Selection(self.mask, length, self.ranks, self.positions) if is_better else self


Extent: TypeAlias = Run | Selection
Extents: TypeAlias = tuple[Extent, ...]


def fixed(size: int) -> Run:
    """An axis with no padding."""
    return Run(size, size)


def packed(length: Index, bound: int) -> Run:
    """With all the padding at the end."""
    length = lengths.within(length, 0, bound)
    return Run(lengths.interval(length).high, length)


def is_fixed(extent: Extent) -> bool:
    return isinstance(extent.length, int)


def is_unit(extent: Extent) -> bool:
    return is_fixed(extent) and extent.length == 1


def are_alike(a: Extent, b: Extent) -> bool:
    """Whether both provably have the same padding."""
    if isinstance(a, Selection) and isinstance(b, Selection):
        leader = current_scope().trace.numbering.leader
        return a.mask is b.mask or leader(a.mask) is leader(b.mask)
    if isinstance(a, Selection) or isinstance(b, Selection) or a.bound != b.bound:
        return False
    return all(map(are_equal, (a.length, a.offset, a.step), (b.length, b.offset, b.step)))


def mask_of(extents: Extents) -> Value:
    """Which elements of the padded array are real."""
    shape = tuple([extent.bound for extent in extents])
    masks = [
        ops.broadcast_in_dim(extent.mask, shape=shape, broadcast_dimensions=(axis,))
        if len(shape) > 1
        else extent.mask
        for axis, extent in enumerate(extents)
        if not is_fixed(extent)
    ]
    mask = masks.pop() if masks else ops.full(shape, True, dtypes.bool_)
    for other in masks:
        mask &= other
    return mask


def with_padding(x: Value, extents: Extents, filler: Any) -> Value:
    """`x`, with `filler` for its padding, which no derivative then reaches."""
    if all(map(is_fixed, extents)):
        return x
    return ops.select(mask_of(extents), x, ops.full_like(x, filler))


def moved(x: Value, axis: int, source: Extent, target: Extent) -> Value:
    """`x`, with its elements along `axis` where `target` has them."""
    if are_alike(source, target):
        return x
    if not (source.bound and target.bound):
        return ops.full(ops.replaced(x.shape, axis, target.bound), 0, x.dtype)
    if isinstance(source, Run) and isinstance(target, Run) and are_equal(source.step, target.step):
        return _shifted(x, axis, minus(source.offset, target.offset), target.bound)
    ranks = target.rank(ops.positions((target.bound,), 0))
    return ops.take(x, source.position(ranks), axis)


def _shifted(x: Value, axis: int, start: Index, size: int) -> Value:
    """`size` positions from `start` on, which may reach past either end."""
    low, high = lengths.interval(start)
    before = min(max(-low, 0), size)
    after = min(max(high + size - x.shape[axis], 0), size)
    if before or after:
        x = ops.pad_axis(x, axis, before, after)
    corner = [lengths.as_ir(plus(start, before) if i == axis else 0) for i in range(x.ndim)]
    return ops.dynamic_slice(x, *corner, slice_sizes=ops.replaced(x.shape, axis, size))
