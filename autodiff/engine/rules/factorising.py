"""Adjoints of solves, determinants and factorisations.

The formulas for the factorisations are the usual ones, in terms of gradients, so adjoints are
conjugated in and out. Where a vector is not determined by the matrix (a repeated value, a
complex phase, the completion of a basis), using it gives NaN and never a finite wrong number.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import general
from tracer import ops
from tracer.ir import Op, Value
from tracer.ops import dagger, flipped, for_each_column, for_each_matrix, matmul


@general(ops.solve)
def solve(
    adjoints: Adjoints, d: Value, y: Value, a: Value, b: Value, *lu: Value, transposed: bool
) -> None:
    db = ops.solve(a, d, *lu, transposed=not transposed)
    adjoints.add(b, db)
    if adjoints.wants(a):
        adjoints.add(a, _for_the_matrix(db, y, transposed))


@general(ops.triangular_solve)
def triangular_solve(
    adjoints: Adjoints, d: Value, y: Value, a: Value, b: Value, **form: bool
) -> None:
    db = ops.triangular_solve(a, d, **{**form, "transposed": not form["transposed"]})
    adjoints.add(b, db)
    if adjoints.wants(a):
        da, skipped = _for_the_matrix(db, y, form["transposed"]), int(form["unit"])
        adjoints.add(
            a,
            ops.lower_triangle(da, -skipped) if form["lower"] else ops.upper_triangle(da, skipped),
        )


def _for_the_matrix(db: Value, solution: Value, transposed: bool) -> Value:
    return -(matmul(solution, flipped(db)) if transposed else matmul(db, flipped(solution)))


@general(ops.as_determinant)
def determinant(adjoints: Adjoints, d: Value, y: Value, a: Value, _: Value) -> None:
    if a.size:
        adjoints.add(a, ops.strong_multiply(for_each_matrix(d, a), ops.cofactors(a)))


@general(ops.as_log_determinant)
def log_determinant(adjoints: Adjoints, d: Value, y: Value, a: Value, _: Value) -> None:
    adjoints.add(a, ops.strong_multiply(for_each_matrix(d, a), flipped(ops.inverse(a))))


@general(ops.cofactors)
def cofactors(adjoints: Adjoints, d: Value, y: Value, a: Value) -> None:
    """In the SVD's basis, each second derivative is a product of all but two singular values."""
    u, s, vh = ops.svd.emit(a, full=False)
    on_diagonal, last = ops.equal(ops.offsets(a.shape), 0), a.ndim - 1
    all_but_two = ops.product_of_others(ops.select(on_diagonal, 1, for_each_column(s, a)), last)
    all_but_two = ops.select(on_diagonal, 0, all_but_two)
    e = matmul(dagger(u), d, dagger(vh))
    sums = ops.reduce_sum(all_but_two * for_each_column(ops.diagonal_of(e), a), dimensions=(last,))
    inner = ops.diagonal_matrix(sums, a) - all_but_two * flipped(e)
    phase = for_each_matrix(ops.determinant(matmul(u, vh)), a)
    adjoints.add(a, phase * matmul(ops.conjugate(u), inner, ops.conjugate(vh)))


def gradient_formula(op: Op) -> Callable[[Callable[..., Value]], None]:
    """Register `formula(*gradients, *results, a)`, which returns the gradient of `a`."""

    def register(formula: Callable[..., Value]) -> None:
        @general(op)
        def sweep(adjoints: Adjoints, *values: Value | None, **_: object) -> None:
            count = (len(values) - 1) // 2
            primals = [x for x in values[count:] if x is not None]
            gradients = [d if d is None else ops.conjugate(d) for d in values[:count]]
            if (a := primals[count]).size:
                adjoints.add(a, ops.conjugate(formula(*gradients, *primals[: count + 1])))

    return register


@gradient_formula(ops.as_pseudoinverse)
def pseudoinverse(g: Value, p: Value, a: Value) -> Value:
    """Golub and Pereyra's formula, which holds as long as the rank is constant."""
    ph, gh = dagger(p), dagger(g)
    left, right = matmul(gh, matmul(p, ph)), matmul(ph, matmul(p, gh))
    beside = left - matmul(a, matmul(p, left)) + right - matmul(right, p, a)
    return beside - matmul(ph, g, ph)


def _solve_right(x: Value, triangle: Value, *, lower: bool) -> Value:
    """`x` times the inverse of `triangle`."""
    form = {"lower": lower, "transposed": True, "unit": False}
    return flipped(ops.triangular_solve(triangle, flipped(x), **form))


@gradient_formula(ops.cholesky)
def cholesky(g: Value, factor: Value, a: Value) -> Value:
    inner = ops.lower_triangle(matmul(dagger(factor), g))
    inner = ops.select(ops.equal(ops.offsets(a.shape), 0), inner * 0.5, inner)
    once = _solve_right(inner, factor, lower=True)
    return dagger(_solve_right(dagger(once), factor, lower=True))


def _columns(x: Value, start: int, stop: int | None) -> Value:
    return ops.slice_axis(x, x.ndim - 1, start, stop)


def _rows(x: Value, start: int, stop: int | None) -> Value:
    return ops.slice_axis(x, x.ndim - 2, start, stop)


@general(ops.lu)
def lu(adjoints: Adjoints, d: Value, *values: Value) -> None:
    """Treats a wide or tall matrix as a square LU, and a triangular solve for the rest."""
    *_, factors, rows, _, a = values
    if not a.size:
        return
    n = min(a.shape[-2:])
    square, inner = (_rows(_columns(x, 0, n), 0, n) for x in (factors, d))
    lower = ops.lower_triangle(square, -1) + ops.identity_like(square)
    upper = ops.upper_triangle(square)

    def under_lower(x: Value) -> Value:
        return ops.triangular_solve(lower, x, lower=True, transposed=True, unit=True)

    def over_upper(x: Value) -> Value:
        return _solve_right(x, flipped(upper), lower=True)

    beside = under_lower(_rows(_columns(d, n, None), 0, n))
    below = over_upper(_columns(_rows(d, n, None), 0, n))
    d_lower = inner - matmul(beside, flipped(_rows(_columns(factors, n, None), 0, n)))
    d_upper = inner - matmul(flipped(_columns(_rows(factors, n, None), 0, n)), below)
    core = ops.lower_triangle(matmul(flipped(lower), ops.lower_triangle(d_lower, -1)), -1)
    core += ops.upper_triangle(matmul(ops.upper_triangle(d_upper), flipped(upper)))
    rest, axis = (below, a.ndim - 2) if below.size else (beside, a.ndim - 1)
    permuted = ops.concatenate(over_upper(under_lower(core)), rest, dimension=axis)
    adjoints.add(a, ops.with_rows(permuted, ops.argsort(rows, dimension=a.ndim - 2)))


def nan_where_arbitrary(g: Value, is_arbitrary: Value) -> Value:
    """`g`, with NaN for each nonzero entry in the columns that `is_arbitrary` marks."""
    factor = ops.select(is_arbitrary, math.nan, ops.full(is_arbitrary.shape, 1, g.dtype))
    return ops.strong_multiply(g, for_each_column(factor, g))


def _within_basis(g: Value, basis: Value, count: int) -> tuple[Value, Value]:
    """Cut a completed `basis` and its gradient to `count` columns; fold in the rest of `g`."""
    if basis.shape[-1] == count:
        return g, basis
    head = _columns(basis, 0, count)
    tail = _columns(basis, count, None)
    g_tail = _columns(g, count, None)
    if tail.shape[-1] > 1 or tail.kind == "c":
        g_tail = ops.strong_multiply(g_tail, math.nan)
    return _columns(g, 0, count) - matmul(tail, matmul(dagger(g_tail), head)), head


@gradient_formula(ops.qr)
def qr(gq: Value | None, gr: Value | None, q: Value, r: Value, a: Value) -> Value:
    count = a.shape[-1]
    gq, q = _within_basis(ops.zeros_like(q) if gq is None else gq, q, count)
    gr, r = (_rows(x, 0, count) for x in (ops.zeros_like(r) if gr is None else gr, r))
    m = matmul(r, dagger(ops.upper_triangle(gr))) - matmul(dagger(gq), q)
    return _solve_right(gq + matmul(q, ops.hermitian_from_lower(m)), dagger(r), lower=True)


def _rounding_error(values: Value) -> Value:
    """For each value, how far rounding may have moved it."""
    last = values.ndim - 1
    largest = ops.reduce_max(ops.absolute(values), dimensions=(last,))
    factor = 8 * math.sqrt(values.shape[last]) * float(np.finfo(values.dtype).eps)
    return ops.spread(largest * factor, values.shape, (last,))


def _inverse_gaps(values: Value) -> tuple[Value, Value]:
    """1 / (values[j] - values[i]), or NaN for a repeated value; and which values are repeated."""
    shape, rows = (*values.shape, values.shape[-1]), (values.ndim - 1,)
    across = ops.spread(values, shape, rows)
    gaps = across - flipped(across)
    alike = ops.absolute(gaps) <= ops.spread(_rounding_error(values), shape, rows)
    is_pair = alike & ops.not_equal(ops.offsets(shape), 0)
    inverse = ops.select(is_pair, math.nan, ops.select(alike, 0, 1 / ops.select(alike, 1, gaps)))
    return inverse, ops.reduce_max(is_pair, dimensions=rows)


def _depends_on_phase(*pairs: tuple[Value, Value]) -> Value:
    """For each column of these `(gradient, vectors)`, whether its phase matters to the result."""
    turns, sizes = [], []
    for g, vectors in pairs:
        rows, products = (g.ndim - 2,), ops.conjugate(vectors) * g
        turns.append(ops.reduce_sum(ops.imag(products), dimensions=rows))
        sizes.append(ops.reduce_max(ops.magnitude(g), dimensions=rows))
    turn, size = sum(turns[1:], turns[0]), sum(sizes[1:], sizes[0])
    largest = ops.spread(
        ops.reduce_max(size, dimensions=(size.ndim - 1,)), size.shape, (size.ndim - 1,)
    )
    return ops.absolute(turn) > largest * math.sqrt(np.finfo(turn.dtype).eps)


@gradient_formula(ops.eigh)
def eigh(gw: Value | None, gv: Value | None, w: Value, v: Value, a: Value) -> Value:
    scaled = v * for_each_column(ops.zeros_like(w) if gw is None else gw, v)
    if gv is not None:
        inverse_gaps, is_arbitrary = _inverse_gaps(w)
        if v.kind == "c":
            is_arbitrary |= _depends_on_phase((gv, v))
        overlaps = matmul(dagger(v), nan_where_arbitrary(gv, is_arbitrary))
        scaled += matmul(v, ops.strong_multiply(overlaps, ops.cast(inverse_gaps, v.dtype)))
    return matmul(scaled, dagger(v))


@gradient_formula(ops.svd)
def svd(
    gu: Value | None, gs: Value | None, gvh: Value | None, u: Value, s: Value, vh: Value, a: Value
) -> Value:
    uses_vectors, rank = gu is not None or gvh is not None, s.shape[-1]
    gu, u = _within_basis(ops.zeros_like(u) if gu is None else gu, u, rank)
    gv, v = _within_basis(dagger(ops.zeros_like(vh) if gvh is None else gvh), dagger(vh), rank)
    gradient = matmul(u * for_each_column(ops.zeros_like(s) if gs is None else gs, u), dagger(v))
    if not uses_vectors:
        return gradient
    inverse_gaps, is_arbitrary = _inverse_gaps(s)
    if u.shape != v.shape or a.kind == "c":
        is_arbitrary |= s <= _rounding_error(s)
    if a.kind == "c":
        is_arbitrary |= _depends_on_phase((gu, u), (gv, v))
    gu, gv = nan_where_arbitrary(gu, is_arbitrary), nan_where_arbitrary(gv, is_arbitrary)
    pu, pv = matmul(dagger(u), gu), matmul(dagger(v), gv)
    ku, kv, across = pu - dagger(pu), pv - dagger(pv), for_each_column(s, pu)
    inner = ops.strong_multiply(ku + kv, ops.cast(inverse_gaps, a.dtype))
    inner += ops.strong_divide(ku - kv, across + flipped(across))
    gradient += matmul(u, inner * 0.5, dagger(v))
    if u.shape[-2] > rank:
        gradient += matmul(ops.strong_divide(gu - matmul(u, pu), for_each_column(s, u)), dagger(v))
    if v.shape[-2] > rank:
        gradient += matmul(u, dagger(ops.strong_divide(gv - matmul(v, pv), for_each_column(s, v))))
    return gradient
