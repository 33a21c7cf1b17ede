"""Band matrices. Time and memory are linear in their length."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array, Raw, static
from tracer.frontend.scipy.linalg.arguments import (
    implements_lapack,
    like_columns,
    matrix,
    one_flag,
    system,
)
from tracer.ir import Value
from tracer.recording.trace import raise_if


def _solved(band: Value, b: Value, above: int, *, definite: bool = False) -> Value:
    x, failed = ops.banded_solve.emit(band, b, above=above, transposed=False, definite=definite)
    raise_if(
        failed,
        LinAlgError,
        "the matrix is not positive definite" if definite else "singular matrix",
    )
    return x


def _daggered(band: Value, *, lower: bool) -> Value:
    """The conjugate transpose of a triangular band, with anything in the corner that is unused."""
    width, n = band.shape[-2:]
    rows, across = (ops.positions(band.shape, band.ndim - i) for i in (2, 1))
    source = across + rows - (width - 1 if lower else 0)
    flipped = ops.reverse(ops.conjugate(band), dimensions=(band.ndim - 2,))
    return ops.take_along(flipped, ops.minimum(ops.maximum(source, 0), n - 1), band.ndim - 1)


def _with_real_diagonal(lower_band: Value) -> Value:
    is_diagonal = ops.equal(ops.positions(lower_band.shape, lower_band.ndim - 2), 0)
    return ops.select(
        is_diagonal, ops.cast(ops.real_part(lower_band), lower_band.dtype), lower_band
    )


def _lower_band(band: Value, lower: bool) -> Value:
    """Of the Hermitian matrix for which one triangle is given."""
    return _with_real_diagonal(band if lower else _daggered(band, lower=False))


@implements_lapack(scipy.linalg.solve_banded, on_host=True)
def solve_banded(
    l_and_u: Any,
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    (below, above), (band, right) = map(int, l_and_u), system(ab, b, check_finite)
    if below + above + 1 != band.shape[-2]:
        raise ValueError(f"{below} + {above} + 1 diagonals were declared, but `ab` is {ab.shape}")
    return like_columns(_solved(band, right, above), b)


@implements_lapack(scipy.linalg.solveh_banded, on_host=True)
def solveh_banded(
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Value:
    band, right = system(ab, b, check_finite)
    half, rows = _lower_band(band, lower), band.ndim - 2
    above = ops.slice_axis(_daggered(half, lower=True) if lower else band, rows, 0, -1)
    whole = ops.concatenate(above, half, dimension=rows)
    return like_columns(_solved(whole, right, above.shape[rows], definite=True), b)


@implements_lapack(scipy.linalg.cho_solve_banded, on_host=True)
def cho_solve_banded(
    cb_and_lower: Raw, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    factor, x = system(as_array(cb_and_lower[0]), b, check_finite)
    lower = one_flag(static(cb_and_lower[1], "`lower`"))
    above = 0 if lower else factor.shape[-2] - 1
    for is_daggered in (not lower, lower):
        band = ops.conjugate(factor) if is_daggered else factor
        x, _ = ops.banded_solve.emit(band, x, above=above, transposed=is_daggered, definite=False)
    return like_columns(x, b)


def _cholesky(lower_band: Value) -> Value:
    """A column at a time. The loop carries what earlier ones subtract from the next few."""
    given = ops.moved_axis(lower_band, -1, 0)
    n, *batch, width = given.shape
    shape, last = (*batch, width, width), len(batch)

    def step(j: Value, factor: Value, pending: Value) -> list[Value]:
        column = ops.item_of(given, j)
        column -= ops.reshaped(ops.slice_axis(pending, last + 1, 0, 1), column.shape)
        root = ops.sqrt(ops.real_part(ops.slice_axis(column, last, 0, 1)))
        column /= ops.broadcast_to(ops.cast(root, column.dtype), column.shape)
        down = ops.spread(column, shape, (last + 1,))
        pending += down * ops.dagger(down)
        for axis in (last, last + 1):
            pending = ops.pad_axis(ops.slice_axis(pending, axis, 1, None), axis, 0, 1)
        return [ops.with_item(factor, j, column), pending]

    state = [ops.zeros_like(given), ops.full(shape, 0, given.dtype)]
    return ops.moved_axis(ops.repeat(ops.integer(n), state, step, n)[0], 0, -1)


@implements_lapack(scipy.linalg.cholesky_banded)
def cholesky_banded(
    ab: Array, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Value:
    band = matrix(ab, check_finite)
    if not band.size:
        return band
    reach = ops.positions(band.shape, band.ndim - 2) + ops.positions(band.shape, band.ndim - 1)
    is_inside = reach < band.shape[-1]
    factor = _with_real_diagonal(_cholesky(ops.select(is_inside, _lower_band(band, lower), 0)))
    is_positive = np.real(fresh(factor)[..., 0, :]) > 0
    raise_if(as_value(~is_positive), LinAlgError, "the matrix is not positive definite")
    if not lower:
        factor, is_inside = _daggered(factor, lower=True), reach >= band.shape[-2] - 1
    return ops.select(is_inside, factor, band)
