"""The accumulator into which reverse rules add."""

from __future__ import annotations

from collections.abc import Sequence

from tracer import ops
from tracer.ir import Axes, Constant, Value

_SPARSE_RATIO = 8
"""A window this many times smaller than its array is updated in place; larger ones fuse."""


class Adjoints:
    """The sum so far for each active value. A value with no entry has the adjoint zero."""

    def __init__(self, active: set[Value]) -> None:
        self._active = active
        self._sums: dict[Value, Value] = {}

    def wants(self, x: Value) -> bool:
        return x in self._active

    def take(self, x: Value) -> Value | None:
        return self._sums.pop(x, None)

    def total(self, x: Value) -> Value:
        return self._sums[x] if x in self._sums else ops.zeros_like(x)

    def take_total(self, x: Value) -> Value:
        """The sum so far, for a nested region to add to and hand back."""
        total = self.total(x)
        self.take(x)
        return total

    def add(self, x: Value, d: Value) -> None:
        assert d.type == x.type, f"the adjoint of a {x.type} cannot be a {d.type}"
        if self.wants(x):
            self._sums[x] = self._sums[x] + d if x in self._sums else d

    def add_window(self, x: Value, starts: Sequence[Value], d: Value) -> None:
        """Add `d` to the window of `x` at `starts`, touching no more than is worth it."""
        fixed = [start.array for start in starts if isinstance(start, Constant)]
        if len(fixed) == len(starts) and d.size * _SPARSE_RATIO >= x.size:
            low = ops.clamped_starts(fixed, d.shape, x.shape)
            high = [size - part - at for size, part, at in zip(x.shape, d.shape, low, strict=True)]
            self.add(x, ops.padded(d, low, high))
            return
        total = self.total(x)
        window = ops.dynamic_slice(total, *starts, slice_sizes=d.shape)
        self._sums[x] = ops.dynamic_update_slice(total, window + d, *starts)

    def scatter_add(self, x: Value, indices: Sequence[Value], axes: Axes, d: Value) -> None:
        self._sums[x] = ops.scatter_add(self.total(x), d, *indices, axes=axes)
