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
    negate,
    select,
    subtract,
)
from lowering.platforms.native.arrays import Array, Axis, View
from lowering.platforms.native.assembly import TRUE, Variable, code, literal
from lowering.platforms.native.boxes import ORIGIN, Index, Position, clamped, counting, points
from lowering.platforms.native.frames import Frame
from lowering.platforms.native.operations import emits
from tracer import ops
from tracer.base.dtypes import int64
from tracer.ir import Node, Tensor, Value

_LONGEST_SIDE = 24
_ONE = Position(1)

OPS = ops.cholesky, ops.lu, ops.triangular_solve, ops.solve, ops.cofactors


def is_small(node: Node) -> bool:
    a = node.operands[0]
    return a.kind == "f" and a.shape[-2] == a.shape[-1] <= _LONGEST_SIDE


def _between(start: Position, stop: Position | int) -> Iterator[Position]:
    stop = stop if isinstance(stop, Position) else Position(stop)
    return counting(start.scalar(), stop.scalar())


def _down_from(first: Position, last: Position) -> Iterator[Position]:
    return (first.plus(last).plus(k, -1) for k in _between(last, first.plus(_ONE)))


def _each_matrix(x: Value) -> Iterator[Index]:
    return points(x.shape[:-2], unrolls=False)


def _new(frame: Frame, y: Value) -> View:
    return View.of(frame.new_buffer(y.type, y), y.shape)


def swap(x: View, first: Index, second: Index) -> None:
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


def _factorise(a: View, rows: View, swaps: View, x: Value) -> None:
    """LU in place, with partial pivoting. As in LAPACK, a column with no pivot stays as it is."""
    n = x.shape[-1]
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
            swap(rows, (*at, k), (*at, chosen))
            for (j,) in points((n,)):
                swap(a, (*at, k, j), (*at, chosen, j))
            pivot = select(equal(largest.get(), 0), 1, a.load((*at, k, k)))
            for i in _between(k.plus(_ONE), n):
                a.store((*at, i, k), factor := divide(a.load((*at, i, k)), pivot))
                for j in _between(k.plus(_ONE), n):
                    change = multiply(factor, a.load((*at, k, j)))
                    a.store((*at, i, j), subtract(a.load((*at, i, j)), change))


@emits(ops.lu)
def _lu(frame: Frame, factors: Value, rows: Value, swaps: Value, x: Value) -> list[Array]:
    views = View.of(frame.own(x, factors), x.shape), _new(frame, rows), _new(frame, swaps)
    _factorise(*views, x)
    return list(map(arrays.in_memory, views, (x.shape, rows.shape, swaps.shape)))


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


def _triangular_cofactors(u: View, c: View, at: Index, n: int) -> None:
    """Back substitution with every pivot multiplied out, so that one of them may be zero."""
    one = literal(1, u.buffer.dtype)
    for j in _between(ORIGIN, n):
        c.store((*at, j, j), one)
        for i in _down_from(j.plus(_ONE, -1), ORIGIN):
            total = Variable(literal(0, one.dtype))
            for k in _down_from(j, i.plus(_ONE)):
                term = multiply(u.load((*at, i, k)), c.load((*at, j, k)))
                total.set(subtract(multiply(total.get(), u.load((*at, k, k))), term))
            c.store((*at, j, i), total.get())
        pivots = Variable(one)
        for k in _between(j.plus(_ONE), n):
            pivots.set(multiply(pivots.get(), u.load((*at, k, k))))
            c.store((*at, j, k), literal(0, one.dtype))
        for i in _between(ORIGIN, j.plus(_ONE)):
            c.store((*at, j, i), multiply(c.load((*at, j, i)), pivots.get()))
            pivots.set(multiply(pivots.get(), u.load((*at, i, i))))


@emits(ops.cofactors)
def _cofactors(frame: Frame, y: Value, x: Value) -> Array:
    """Those of `P L U` are `det(P) P inv(L).T` times those of `U`."""
    a, n, indices = View.of(frame.own(x, y), x.shape), x.shape[-1], Tensor(x.shape[:-1], int64)
    rows, swaps, c = (View.of(frame.new_buffer(t), t.shape) for t in (indices, indices, y.type))
    _factorise(a, rows, swaps, x)
    for at in _each_matrix(x):
        _triangular_cofactors(a, c, at, n)
    _substitute(arrays.in_memory(a, x.shape), c, y, lower=True, transposed=True, unit=True)
    for at in _each_matrix(x):
        sign = Variable(literal(1, x.dtype))
        for (k,) in points((n,)):
            sign.set(
                select(equal(swaps.load((*at, k)), k.scalar()), sign.get(), negate(sign.get()))
            )
        for i, j in points((n, n)):
            row = Position.of(rows.load((*at, i)))
            a.store((*at, row, j), multiply(sign.get(), c.load((*at, i, j))))
    return arrays.in_memory(a, y.shape)
