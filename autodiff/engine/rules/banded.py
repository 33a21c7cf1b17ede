"""Adjoints for band matrices. Each takes banded solves, and an outer product within the band."""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.factorising import nan_where_arbitrary
from autodiff.engine.rules.registry import general
from tracer import ops
from tracer.ir import Value


def _band_of_product(left: Value, right: Value, above: int, width: int) -> Value:
    """The band of `left @ right.T`."""
    rows, shape = left.ndim - 2, (width, left.shape[-2])
    padded = ops.pad_axis(left, rows, above, width - 1 - above)
    shifted = ops.gather(padded, ops.positions(shape, 0) + ops.positions(shape, 1), axes=(rows,))
    shifted = ops.transposed(shifted, (*range(2, rows + 2), 0, 1, rows + 2))
    terms = shifted * ops.spread(right, shifted.shape, (rows,))
    return ops.reduce_sum(terms, dimensions=(rows + 2,))


@general(ops.banded_solve)
def banded_solve(
    adjoints: Adjoints, d: Value, *values: Value, above: int, transposed: bool, definite: bool
) -> None:
    _, x, _, band, b = values
    db, _ = ops.banded_solve.emit(band, d, above=above, transposed=not transposed, definite=False)
    adjoints.add(b, db)
    if adjoints.wants(band):
        left, right = (x, db) if transposed else (db, x)
        adjoints.add(band, -_band_of_product(left, right, above, band.shape[-2]))


def _over_shifted(band: Value, w: Value, v: Value, g: Value) -> Value:
    """Solve `(T - w) x = g` orthogonally to `v`, for each row of `v`, by Nelson's method.

    The equation where `v` is largest follows from the others. In its place, that unknown is zero.
    """
    last = v.ndim - 1

    def projected(x: Value) -> Value:
        return x - v * ops.spread(ops.reduce_sum(v * x, dimensions=(last,)), v.shape, (last,))

    d, e = (ops.broadcast_to(ops.slice_axis(band, last - 1, i, i + 1), v.shape) for i in (0, 1))
    largest = ops.spread(ops.argmax(ops.absolute(v), dimension=last), v.shape, (last,))
    offset = ops.positions(v.shape, last) - largest
    is_fixed = ops.equal(offset, 0)
    below = ops.select(is_fixed | ops.equal(offset, -1), 0, e)
    above = ops.pad_axis(ops.slice_axis(below, last, 0, -1), last, 1, 0)
    diagonal = ops.select(is_fixed, 1, d - ops.spread(w, v.shape, (last,)))
    rows = (ops.reshaped(x, (*w.shape, 1, v.shape[last])) for x in (above, diagonal, below))
    right = ops.reshaped(ops.select(is_fixed, 0, projected(g)), (*v.shape, 1))
    form = {"above": 1, "transposed": False, "definite": False}
    x, _ = ops.banded_solve.emit(ops.concatenate(*rows, dimension=last), right, **form)
    return projected(ops.reshaped(x, v.shape))


@general(ops.tridiagonal_eigh)
def tridiagonal_eigh(
    adjoints: Adjoints, dw: Value | None, dv: Value | None, *values: Value, **_: object
) -> None:
    w, v, is_repeated, band = values[1:]
    last = v.ndim - 1
    weighted = v * ops.for_each_column(ops.zeros_like(w) if dw is None else dw, v)
    if dv is not None:
        # A repeated value's system is singular, so it gets a shift that lies beyond the spectrum.
        size = ops.reduce_max(ops.absolute(ops.stop_gradient(band)), dimensions=(last - 1, last))
        shifts = ops.select(is_repeated, ops.spread(size * 4 + 1, w.shape, (last - 1,)), w)
        seeds = ops.flipped(nan_where_arbitrary(dv, is_repeated))
        weighted -= ops.flipped(_over_shifted(band, shifts, ops.flipped(v), seeds))
    halves = _band_of_product(weighted, v, 0, 2), _band_of_product(v, weighted, 0, 2)
    is_diagonal = ops.equal(ops.positions(band.shape, last - 1), 0)
    adjoints.add(band, ops.select(is_diagonal, halves[0], halves[0] + halves[1]))
