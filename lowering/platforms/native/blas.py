"""Matrix products by SciPy's BLAS."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lowering.platforms.native import arrays
from lowering.platforms.native.arrays import Array, View
from lowering.platforms.native.assembly import Variable, address, code, literal
from lowering.platforms.native.boxes import Position, points
from lowering.platforms.native.frames import Frame
from lowering.platforms.native.libraries import GEMM, address_of
from tracer import ops
from tracer.base.dtypes import int32
from tracer.ir import Axes, Value

_FEWEST_TERMS = 12**3


def _length(x: Value | Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def sides(lhs: Value, rhs: Value, dims: ops.DotDimensions) -> tuple[int, int, int]:
    """The rows and the columns of one result, and the length of its sums."""
    rows, columns = _length(lhs, dims.lhs_free(lhs.ndim)), _length(rhs, dims.rhs_free(rhs.ndim))
    return rows, columns, _length(lhs, dims.lhs_contracting)


def is_of_matrices(lhs: Value, rhs: Value, dims: ops.DotDimensions) -> bool:
    """And not of vectors, or of many short ones."""
    shortest, middle, _ = sorted(sides(lhs, rhs, dims))
    return shortest >= 4 or (shortest > 1 and middle >= 32)


def suits(lhs: Value, rhs: Value, dims: ops.DotDimensions) -> bool:
    lengths = sides(lhs, rhs, dims)
    fits = is_of_matrices(lhs, rhs, dims) and max(lengths) <= np.iinfo(int32).max
    is_worth_it = fits and math.prod(lengths) >= _FEWEST_TERMS
    return is_worth_it and lhs.dtype in GEMM and address_of(GEMM[lhs.dtype]) is not None


class _Matrices(NamedTuple):
    """A stack of them, each in C's order."""

    view: View
    is_transposed: bool
    rows: int
    columns: int

    @classmethod
    def of(cls, frame: Frame, x: Array, batch: Axes, rows: Axes, columns: Axes) -> _Matrices:
        is_transposed = x.transposed((*batch, *columns, *rows)).is_contiguous
        first, second = (columns, rows) if is_transposed else (rows, columns)
        view = frame.contiguous(x.transposed((*batch, *first, *second)))
        return cls(view, is_transposed, _length(x, first), _length(x, second))

    def arguments(self, number: Position) -> list[str]:
        buffer, offset = self.view.buffer, self.view.offset.plus(number, self.rows * self.columns)
        return [address(buffer.pointer, buffer.dtype, offset.scalar()), _integer(self.columns)]


def _integer(number: int) -> str:
    """Fortran takes every argument by its address."""
    return Variable(literal(number, int32)).pointer


def product(frame: Frame, y: Value, lhs: Value, rhs: Value, dims: ops.DotDimensions) -> Array:
    """BLAS has Fortran's order, so it is asked for the transpose: `rhs.T @ lhs.T`."""
    rows, columns, length = sides(lhs, rhs, dims)
    left_axes = dims.lhs_batching, dims.lhs_free(lhs.ndim), dims.lhs_contracting
    right_axes = dims.rhs_batching, dims.rhs_contracting, dims.rhs_free(rhs.ndim)
    left = _Matrices.of(frame, frame.use(lhs), *left_axes)
    right = _Matrices.of(frame, frame.use(rhs), *right_axes)
    result = _Matrices(View.of(frame.new_buffer(y.type, y), y.shape), False, rows, columns)
    letters = (literal(ord("NT"[x.is_transposed]), np.dtype("i1")) for x in (right, left))
    head = [*(Variable(x).pointer for x in letters), *map(_integer, (columns, rows, length))]
    one, zero = (Variable(literal(number, y.dtype)).pointer for number in (1, 0))
    for (i,) in points((_length(lhs, dims.lhs_batching),), unrolls=False):
        arguments = *head, one, *right.arguments(i), *left.arguments(i), zero, *result.arguments(i)
        code().run(GEMM[y.dtype], *arguments)
    return arrays.in_memory(result.view, y.shape)
