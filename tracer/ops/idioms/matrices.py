"""Idioms on stacks of matrices."""

from __future__ import annotations

import numpy as np

from tracer.base.precision import PrecisionConfig
from tracer.ir import Shape, Value, current
from tracer.ops import factorising, indexing, pointwise, reductions
from tracer.ops.constants import zeros_like
from tracer.ops.contraction import DotDimensions, dot_general
from tracer.ops.idioms.arranging import broadcast_to, moved_axis, positions, slice_axis, spread
from tracer.ops.idioms.common import (
    cast,
    conjugate,
    direction,
    equal,
    magnitude,
    not_equal,
    take_along,
)
from tracer.ops.shapes import concatenate


def matmul(*factors: Value) -> Value:
    """A chain of products at the highest precision, which the formulas for factorisations need."""
    product, *others = factors
    batch = tuple(range(product.ndim - 2))
    dims = DotDimensions((product.ndim - 1,), (product.ndim - 2,), batch, batch)
    exactly = {"dot_general_precision": PrecisionConfig.HIGHEST, "dot_general_algorithm": None}
    with current().configured(**exactly):
        for factor in others:
            product = dot_general(product, factor, dot_dimension_numbers=dims)
    return product


def flipped(a: Value) -> Value:
    """The transpose."""
    return moved_axis(a, -1, -2)


def dagger(a: Value) -> Value:
    """The conjugate transpose."""
    return conjugate(flipped(a))


def offsets(shape: Shape) -> Value:
    """Which diagonal each element is on; positive above the main one."""
    return positions(shape, len(shape) - 1) - positions(shape, len(shape) - 2)


def lower_triangle(a: Value, k: int = 0) -> Value:
    return pointwise.select(offsets(a.shape) <= k, a, 0)


def upper_triangle(a: Value, k: int = 0) -> Value:
    return pointwise.select(offsets(a.shape) >= k, a, 0)


def identity_like(a: Value) -> Value:
    return cast(equal(offsets(a.shape), 0), a.dtype)


def diagonal_of(a: Value) -> Value:
    index = positions(a.shape[-1:], 0)
    return moved_axis(indexing.gather(a, index, index, axes=(a.ndim - 2, a.ndim - 1)), 0, -1)


def for_each_column(vector: Value, like: Value) -> Value:
    """A matrix like `like` that has `vector[j]` all down column `j`."""
    return spread(cast(vector, like.dtype), like.shape, (like.ndim - 2,))


def for_each_matrix(number: Value, like: Value) -> Value:
    return spread(number, like.shape, (like.ndim - 2, like.ndim - 1))


def diagonal_matrix(vector: Value, like: Value) -> Value:
    on_diagonal = equal(offsets(like.shape), 0)
    return pointwise.select(on_diagonal, for_each_column(vector, like), zeros_like(like))


def hermitian_from_lower(a: Value) -> Value:
    below = lower_triangle(a, -1)
    diagonal = pointwise.select(
        equal(offsets(a.shape), 0), (a + conjugate(a)) * 0.5 if a.kind == "c" else a, 0
    )
    return below + dagger(below) + diagonal


def factored(a: Value) -> tuple[Value, ...]:
    """`lu(a)` without a derivative, for the ops that have a rule of their own."""
    return factorising.lu.emit(pointwise.stop_gradient(a))


def inverse(a: Value) -> Value:
    factors, rows, _ = factored(a)
    return factorising.solve(a, identity_like(a), factors, rows, transposed=False)


def sign_and_log_determinant(a: Value) -> tuple[Value, Value]:
    """The sign and the log magnitude of the determinant. Neither has a derivative."""
    factors, _, swaps = factored(a)
    pivots, last = diagonal_of(factors), (a.ndim - 2,)
    moves = cast(not_equal(swaps, positions(swaps.shape, *last)), swaps.dtype)
    is_odd = equal(reductions.reduce_sum(moves, dimensions=last) & 1, 1)
    sign = reductions.reduce_prod(direction(pivots), dimensions=last)
    logarithm = reductions.reduce_sum(pointwise.log(magnitude(pivots)), dimensions=last)
    return pointwise.select(is_odd, -sign, sign), logarithm


def determinant(a: Value) -> Value:
    """Computed through logarithms, as in NumPy, since a product of the pivots may overflow."""
    sign, logarithm = sign_and_log_determinant(a)
    return factorising.as_determinant(a, sign * cast(pointwise.exp(logarithm), a.dtype))


def qr_of_any(a: Value, *, full: bool) -> tuple[Value, Value]:
    """`qr`, also of a wide matrix."""
    last, rows = a.ndim - 1, a.shape[-2]
    q, r = factorising.qr.emit(slice_axis(a, last, 0, rows), full=full)
    if a.shape[last] > rows:
        r = concatenate(r, matmul(dagger(q), slice_axis(a, last, rows, None)), dimension=last)
    return q, r


def with_rows(a: Value, order: Value) -> Value:
    """Row `i` of the result is row `order[i]` of `a`."""
    return take_along(a, spread(order, a.shape, (a.ndim - 1,)), a.ndim - 2)


def as_lapacks(vectors: Value, lapacks: Value) -> Value:
    """Columns of unit norm whose largest component is real, with the sign that LAPACK gave it."""
    if not vectors.size:
        return vectors
    rows, lapacks = vectors.ndim - 2, pointwise.stop_gradient(lapacks)
    sizes = magnitude(lapacks)
    is_real = magnitude(pointwise.imag(lapacks)) <= sizes * float(4 * np.finfo(sizes.dtype).eps)
    # Of two components of about one size, LAPACK has chosen the one that is real.
    largest = reductions.argmax(pointwise.select(is_real, sizes * 1.001, sizes), dimension=rows)
    pivots = spread(largest, (*largest.shape[:-1], 1, largest.shape[-1]), (rows,))
    wanted = cast(pointwise.select(is_real, pointwise.real(lapacks), sizes), vectors.dtype)
    factors = take_along(wanted, pivots, rows) / take_along(vectors, pivots, rows)
    scaled = vectors * broadcast_to(factors, vectors.shape)
    squares = reductions.reduce_sum(pointwise.real(scaled * conjugate(scaled)), dimensions=(rows,))
    return scaled / for_each_column(cast(pointwise.sqrt(squares), scaled.dtype), scaled)
