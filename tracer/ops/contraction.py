"""The general matrix product."""

from __future__ import annotations

import math
from typing import NamedTuple

from tracer.dtypes import NUMBER, NDArray
from tracer.ir import Axes, Shape, Tensor, op, require
from tracer.ops.shapes import other_axes, require_axes


class DotDimensions(NamedTuple):
    """The axes that pair up. The result has the batch axes, then each side's free ones."""

    lhs_contracting: Axes
    rhs_contracting: Axes
    lhs_batching: Axes = ()
    rhs_batching: Axes = ()

    def lhs_free(self, ndim: int) -> Axes:
        return other_axes(ndim, self.lhs_contracting, self.lhs_batching)

    def rhs_free(self, ndim: int) -> Axes:
        return other_axes(ndim, self.rhs_contracting, self.rhs_batching)

    def swapped(self) -> DotDimensions:
        """The same pairs, for the operands the other way round."""
        return DotDimensions(
            self.rhs_contracting, self.lhs_contracting, self.rhs_batching, self.lhs_batching
        )


def _sizes(shape: Shape, axes: Axes) -> Shape:
    return tuple([shape[axis] for axis in axes])


def _result_shape(lhs: Shape, rhs: Shape, dims: DotDimensions) -> Shape:
    left = _sizes(lhs, dims.lhs_batching + dims.lhs_free(len(lhs)))
    return left + _sizes(rhs, dims.rhs_free(len(rhs)))


def _grouped(x: NDArray, *groups: Axes) -> NDArray:
    merged = [math.prod(_sizes(x.shape, group)) for group in groups]
    return x.transpose(sum(groups, ())).reshape(merged)


def _dot(lhs: NDArray, rhs: NDArray, dot_dimension_numbers: DotDimensions) -> NDArray:
    dims = dot_dimension_numbers
    left = _grouped(lhs, dims.lhs_batching, dims.lhs_free(lhs.ndim), dims.lhs_contracting)
    right = _grouped(rhs, dims.rhs_batching, dims.rhs_contracting, dims.rhs_free(rhs.ndim))
    product: NDArray = left @ right
    return product.reshape(_result_shape(lhs.shape, rhs.shape, dims))


@op("stablehlo.dot_general", _dot)
def dot_general(lhs: Tensor, rhs: Tensor, *, dot_dimension_numbers: DotDimensions) -> Tensor:
    dims = dot_dimension_numbers
    left, right = dims.lhs_batching + dims.lhs_contracting, dims.rhs_batching + dims.rhs_contracting
    require_axes(left, lhs.ndim)
    require_axes(right, rhs.ndim)
    require(lhs.dtype == rhs.dtype and lhs.kind in NUMBER, "one numeric element type")
    require(len(dims.lhs_batching) == len(dims.rhs_batching), "batch axes come in pairs")
    require(_sizes(lhs.shape, left) == _sizes(rhs.shape, right), "paired axes must match")
    return Tensor(_result_shape(lhs.shape, rhs.shape, dims), lhs.dtype)
