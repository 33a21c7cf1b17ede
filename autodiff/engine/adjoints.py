"""The accumulator into which reverse rules add."""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence

import numpy as np

from lowering.passes import costs
from tracer import ops
from tracer.ir import Axes, Node, Shape, Value


def _unscaled(d: Value, depth: int = 3) -> tuple[Value, complex]:
    """`d` as an array times a finite number."""
    match d.producer:
        case Node(ops.negate, [x]):
            number = -1
        case Node(ops.multiply | ops.strong_multiply, [x, factor]):
            element = ops.uniform_element(factor)
            number = 0 if element is None or not np.isfinite(element) else element.item()
        case _:
            return d, 1
    if not (number and depth):
        return d, 1
    array, inner = _unscaled(x, depth - 1)
    return (array, number * inner) if abs(inner) == 1 or abs(number) == 1 else (x, number)


def _shifted_copies(d: Value, terms: Sequence[tuple[Axes, complex]], shape: Shape) -> list[Value]:
    """Shifted, scaled copies of `d`, as in a stencil's adjoint: pad once, slice for each term."""
    firsts, lasts = (
        [extreme(corner[i] for corner, _ in terms) for i in range(d.ndim)] for extreme in (min, max)
    )
    padded = ops.padded(
        d, lasts, [n - part - at for n, part, at in zip(shape, d.shape, firsts, strict=True)]
    )
    return [
        ops.window(padded, tuple(map(operator.sub, lasts, corner)), shape) * factor
        for corner, factor in terms
    ]


class Adjoints:
    """The sum so far for each active value. A value with no entry has the adjoint zero."""

    def __init__(self, active: set[Value], restorable: Container[Value] = ()) -> None:
        self._active = active
        self.restorable = restorable
        """The arrays that the loop around this sweep can get back from an undo log."""
        self.rewound: dict[Value, tuple[Value, Value]] = {}
        """For an inner loop's array: its initial value, and the reverse loop's copy of that."""
        self._sums: dict[Value, Value] = {}
        self._windows: dict[Value, dict[Value, list[tuple[Axes, complex]]]] = {}
        """Large windows yet to be added: `{target: {array: [(corner, factor), ...]}}`."""

    def wants(self, x: Value) -> bool:
        return x in self._active

    def seeded(self) -> list[Value]:
        """The values that have an adjoint so far."""
        return [*self._sums, *self._windows]

    def _flush_windows(self, x: Value) -> None:
        for d, terms in self._windows.pop(x, {}).items():
            for copy in _shifted_copies(d, terms, x.shape):
                self.add(x, copy)

    def take(self, x: Value) -> Value | None:
        self._flush_windows(x)
        return self._sums.pop(x, None)

    def total(self, x: Value) -> Value:
        self._flush_windows(x)
        return self._sums[x] if x in self._sums else ops.zeros_like(x)

    def take_total(self, x: Value) -> Value:
        """Remove and return the sum so far, for a nested region to add to and hand back."""
        total = self.total(x)
        self.take(x)
        return total

    def add(self, x: Value, d: Value) -> None:
        assert d.type == x.type, f"the adjoint of a {x.type} cannot be a {d.type}"
        if self.wants(x):
            self._sums[x] = self._sums[x] + d if x in self._sums else d

    def add_window(self, x: Value, starts: Sequence[Value], d: Value) -> None:
        """Add `d` to the window of `x` at `starts`. A large, fixed window is padded later."""
        corner = ops.fixed_corner(starts, d.shape, x.shape)
        if corner is not None and not costs.is_sparse(d, x):
            array, factor = _unscaled(d)
            terms = self._windows.setdefault(x, {}).setdefault(array, [])
            terms.append((corner, factor))
            return
        total = self.total(x)
        window = ops.dynamic_slice(total, *starts, slice_sizes=d.shape)
        self._sums[x] = ops.dynamic_update_slice(total, window + d, *starts)

    def scatter_add(self, x: Value, indices: Sequence[Value], axes: Axes, d: Value) -> None:
        self._sums[x] = ops.scatter_add(self.total(x), d, *indices, axes=axes)
