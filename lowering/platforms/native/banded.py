"""Solves with a narrow band, so that a loop which makes one in each trip can be a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lowering.platforms.native import arrays
from lowering.platforms.native.arithmetic import (
    absolute,
    add,
    apply,
    both,
    divide,
    less,
    multiply,
    select,
    subtract,
    unequal,
)
from lowering.platforms.native.arrays import Array, View
from lowering.platforms.native.assembly import TRUE, Scalar, Variable, code, literal
from lowering.platforms.native.boxes import Index, Position, counting, points
from lowering.platforms.native.factorising import swap
from lowering.platforms.native.frames import Frame
from lowering.platforms.native.operations import emits
from tracer import ops
from tracer.base.dtypes import int64
from tracer.ir import Node, Tensor, Value

_WIDEST = 9
"""The code is unrolled across the band."""


def is_narrow(node: Node) -> bool:
    return node.operands[0].shape[-2] <= _WIDEST


def _between(start: int, stop: int) -> Iterator[Position]:
    return counting(literal(start, int64), literal(stop, int64)) if start < stop else iter(())


def _real(x: Scalar) -> Scalar:
    return apply(ops.real, x) if x.dtype.kind == "c" else x


def _size(x: Scalar) -> Scalar:
    """LAPACK's measure of a pivot."""
    size = absolute(_real(x))
    return add(size, absolute(apply(ops.imag, x))) if x.dtype.kind == "c" else size


class _System:
    """A row of storage for each equation, with room for what swaps fill in.

    Rows of zeros after the last one spare the loops any special case at the end.
    """

    def __init__(self, frame: Frame, y: Value, below: int, above: int) -> None:
        self.below, self.reach = below, below + above
        self.n, self.columns = y.shape[-2:]
        self.shapes = [(self.n + self.reach, k) for k in (below + self.reach + 1, self.columns)]
        self.rows, self.x = (View.of(frame.new_buffer(Tensor(s, y.dtype)), s) for s in self.shapes)

    def at(self, k: Position, down: int, across: int) -> Index:
        """Where element `k + down, k + across` is."""
        return k.plus(Position(down)), Position(across - down + self.below)

    def clear(self) -> None:
        for view, shape in zip((self.rows, self.x), self.shapes, strict=True):
            for index in points(shape):
                view.store(index, literal(0, view.buffer.dtype))

    def pivot(self, k: Position) -> None:
        for down in range(1, self.below + 1):
            sizes = (_size(self.rows.load(self.at(k, i, 0))) for i in (0, down))
            with code().when(less(*sizes)):
                for across in range(self.reach + 1):
                    swap(self.rows, self.at(k, 0, across), self.at(k, down, across))
                for (j,) in points((self.columns,)):
                    swap(self.x, (k, j), (k.plus(Position(down)), j))

    def eliminate(self, k: Position) -> None:
        def reduce(view: View, target: Index, source: Index, factor: Scalar) -> None:
            view.store(target, subtract(view.load(target), multiply(factor, view.load(source))))

        for down in range(1, self.below + 1):
            factor = divide(*(self.rows.load(self.at(k, i, 0)) for i in (down, 0)))
            for across in range(1, self.reach + 1):
                reduce(self.rows, self.at(k, down, across), self.at(k, 0, across), factor)
            for (j,) in points((self.columns,)):
                reduce(self.x, (k.plus(Position(down)), j), (k, j), factor)

    def substitute(self, k: Position) -> None:
        for (j,) in points((self.columns,)):
            rest = self.x.load((k, j))
            for across in range(self.reach, 0, -1):
                known = self.x.load((k.plus(Position(across)), j))
                rest = subtract(rest, multiply(self.rows.load(self.at(k, 0, across)), known))
            self.x.store((k, j), divide(rest, self.rows.load(self.at(k, 0, 0))))


@emits(ops.banded_solve)
def _solve(
    frame: Frame,
    y: Value,
    failed: Value,
    *sides: Value,
    above: int,
    transposed: bool,
    definite: bool,
) -> list[Array]:
    (band, b), n = map(frame.use, sides), y.shape[-2]
    below = band.shape[-2] - 1 - above
    system = _System(frame, y, *((above, below) if transposed else (below, above)))
    solutions, flags = (View.of(frame.new_buffer(x.type), x.shape) for x in (y, failed))
    for at in points(failed.shape, unrolls=False):
        system.clear()
        for down in range(-above, below + 1):
            for j in _between(max(-down, 0), min(n - down, n)):
                place = system.at(j, 0, down) if transposed else system.at(j, down, 0)
                system.rows.store(place, band.at((*at, Position(above + down), j)))
        for index in points(y.shape[-2:]):
            system.x.store(index, b.at((*at, *index)))
        is_regular = Variable(TRUE)
        for k in _between(0, n):
            if not definite:
                system.pivot(k)
            pivot = system.rows.load(system.at(k, 0, 0))
            is_fine = less(0, _real(pivot)) if definite else unequal(_size(pivot), 0)
            is_regular.set(both(is_regular.get(), is_fine))
            system.eliminate(k)
        for k in _between(0, n):
            system.substitute(Position(n - 1).plus(k, -1))
        flags.store(at, apply(ops.bit_not, is_regular.get()))
        for index in points(y.shape[-2:]):
            solutions.store((*at, *index), select(is_regular.get(), system.x.load(index), math.nan))
    return [arrays.in_memory(solutions, y.shape), arrays.in_memory(flags, failed.shape)]
