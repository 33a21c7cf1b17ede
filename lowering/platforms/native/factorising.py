"""Factorisations and solves of small real matrices, for which a call of LAPACK costs the most."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lowering.platforms.native import arrays
from lowering.platforms.native.arithmetic import (
    absolute,
    apply,
    both,
    divide,
    equal,
    less,
    multiply,
    select,
    subtract,
)
from lowering.platforms.native.arrays import Array, Axis, View
from lowering.platforms.native.assembly import TRUE, Variable, code
from lowering.platforms.native.boxes import ORIGIN, Index, Position, clamped, counting, points
from lowering.platforms.native.frames import Frame
from lowering.platforms.native.operations import emits
from tracer import ops
from tracer.ir import Node, Value

_LONGEST_SIDE = 24
_ONE = Position(1)

OPS = ops.cholesky, ops.lu, ops.triangular_solve, ops.solve


def is_small(node: Node) -> bool:
    a = node.operands[0]
    return a.kind == "f" and a.shape[-2] == a.shape[-1] <= _LONGEST_SIDE


def _between(start: Position, stop: Position | int) -> Iterator[Position]:
    stop = stop if isinstance(stop, Position) else Position(stop)
    return counting(start.scalar(), stop.scalar())


def _each_matrix(x: Value) -> Iterator[Index]:
    return points(x.shape[:-2], unrolls=False)


def _new(frame: Frame, y: Value) -> View:
    return View.of(frame.new_buffer(y.type, y), y.shape)


def _swap(x: View, first: Index, second: Index) -> None:
    a, b = x.load(first), x.load(second)
    x.store(first, b)
    x.store(second, a)


@emits(ops.cholesky)
def _cholesky(frame: Frame, y: Value, x: Value) -> Array:
    a, n = View.of(frame.own(x, y), x.shape), x.shape[-1]
    for at in _each_matrix(x):
        is_definite = Variable(TRUE)
        for j in _between(ORIGIN, n):
            for i in _between(j, n):
                rest = Variable(a.load((*at, i, j)))
                for k in _between(ORIGIN, j):
                    rest.set(
                        subtract(rest.get(), multiply(a.load((*at, i, k)), a.load((*at, j, k))))
                    )
                a.store((*at, i, j), rest.get())
            is_definite.set(both(is_definite.get(), less(0, pivot := a.load((*at, j, j)))))
            a.store((*at, j, j), root := apply(ops.sqrt, pivot))
            for i in _between(j.plus(_ONE), n):
                a.store((*at, i, j), divide(a.load((*at, i, j)), root))
        for i, j in points((n, n)):
            element = select(less(i.scalar(), j.scalar()), 0, a.load((*at, i, j)))
            a.store((*at, i, j), select(is_definite.get(), element, math.nan))
    return arrays.in_memory(a, x.shape)


@emits(ops.lu)
def _lu(frame: Frame, *values: Value) -> list[Array]:
    """With partial pivoting. As in LAPACK, a column with no pivot is left as it is."""
    *results, x = values
    a, n = View.of(frame.own(x, results[0]), x.shape), x.shape[-1]
    rows, swaps = (_new(frame, y) for y in results[1:])
    for at in _each_matrix(x):
        for (i,) in points((n,)):
            rows.store((*at, i), i.scalar())
        for k in _between(ORIGIN, n):
            largest, place = Variable(absolute(a.load((*at, k, k)))), Variable(k.scalar())
            for i in _between(k.plus(_ONE), n):
                with code().when(less(largest.get(), size := absolute(a.load((*at, i, k))))):
                    largest.set(size)
                    place.set(i.scalar())
            chosen = Position.of(place.get())
            swaps.store((*at, k), chosen.scalar())
            _swap(rows, (*at, k), (*at, chosen))
            for (j,) in points((n,)):
                _swap(a, (*at, k, j), (*at, chosen, j))
            pivot = select(equal(largest.get(), 0), 1, a.load((*at, k, k)))
            for i in _between(k.plus(_ONE), n):
                a.store((*at, i, k), factor := divide(a.load((*at, i, k)), pivot))
                for j in _between(k.plus(_ONE), n):
                    change = multiply(factor, a.load((*at, k, j)))
                    a.store((*at, i, j), subtract(a.load((*at, i, j)), change))
    return [
        arrays.in_memory(view, y.shape) for view, y in zip((a, rows, swaps), results, strict=True)
    ]


def _substitute(a: Array, x: View, y: Value, *, lower: bool, transposed: bool, unit: bool) -> None:
    """Overwrite the right-hand sides in `x`, which has the shape of `y`, with the solution."""
    *batch, n, columns = y.shape
    stack = [Axis(i) for i in range(len(batch))]
    # Backwards, an upper triangle is a lower one.
    start, step = (ORIGIN, 1) if lower != transposed else (Position(n - 1), -1)
    down, across = (Axis(i, start, step) for i in (len(batch), len(batch) + 1))
    a = a.rearranged(a.shape, [*stack, *((across, down) if transposed else (down, across))])
    x = x.rearranged(y.shape, [*stack, down, Axis(len(batch) + 1)])
    for at in _each_matrix(y):
        for i in _between(ORIGIN, n):
            for k in _between(ORIGIN, i):
                factor = a.at((*at, i, k))
                for (j,) in points((columns,)):
                    change = multiply(factor, x.load((*at, k, j)))
                    x.store((*at, i, j), subtract(x.load((*at, i, j)), change))
            for (j,) in () if unit else points((columns,)):
                x.store((*at, i, j), divide(x.load((*at, i, j)), a.at((*at, i, i))))


@emits(ops.triangular_solve)
def _triangular_solve(frame: Frame, y: Value, a: Value, b: Value, **flags: bool) -> Array:
    x = View.of(frame.own(b, y), b.shape)
    _substitute(frame.use(a), x, y, **flags)
    return arrays.in_memory(x, y.shape)


@emits(ops.solve)
def _solve(frame: Frame, y: Value, *operands: Value, transposed: bool) -> Array:
    _, b, factors, rows = map(frame.use, operands)
    result = _new(frame, y)
    x = View.of(frame.new_buffer(y.type), y.shape) if transposed else result

    def permuted(index: Index) -> Index:
        return (*index[:-2], clamped(rows.at(index[:-1]), y.shape[-2] - 1), index[-1])

    for index in points(y.shape):
        x.store(index, b.at(index if transposed else permuted(index)))
    for lower in (not transposed, transposed):
        _substitute(factors, x, y, lower=lower, transposed=transposed, unit=lower)
    for index in points(y.shape) if transposed else ():
        result.store(permuted(index), x.load(index))
    return arrays.in_memory(result, y.shape)
