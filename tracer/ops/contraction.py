"""The general matrix product, and its forms that leave out some terms."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tracer.base import dtypes, precision
from tracer.base.dtypes import NUMBER, NDArray
from tracer.base.errors import ConfigurationError
from tracer.base.precision import DotGeneralAlgorithm
from tracer.ir import Axes, Builder, Op, Shape, Tensor, Trait, Value, current, evaluate, op, require
from tracer.ops.pointwise import convert, is_finite, reduce_precision, select
from tracer.ops.shapes import broadcast_in_dim, other_axes, require_axes, reshape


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


def _dot(
    lhs: NDArray,
    rhs: NDArray,
    dot_dimension_numbers: DotDimensions,
    algorithm: DotGeneralAlgorithm | None = None,
) -> NDArray:
    if algorithm is not None:
        types = [Tensor(x.shape, x.dtype) for x in (lhs, rhs)]
        emulation = Builder().build(
            types, lambda a, b: [emulated_dot(a, b, dot_dimension_numbers, algorithm)]
        )
        return evaluate(emulation, [lhs, rhs])[0]
    dims = dot_dimension_numbers
    left = _grouped(lhs, dims.lhs_batching, dims.lhs_free(lhs.ndim), dims.lhs_contracting)
    right = _grouped(rhs, dims.rhs_batching, dims.rhs_contracting, dims.rhs_free(rhs.ndim))
    product: NDArray = left @ right
    return product.reshape(_result_shape(lhs.shape, rhs.shape, dims))


def _product_type(
    lhs: Tensor, rhs: Tensor, *, dot_dimension_numbers: DotDimensions, **_: object
) -> Tensor:
    dims = dot_dimension_numbers
    left, right = dims.lhs_batching + dims.lhs_contracting, dims.rhs_batching + dims.rhs_contracting
    require_axes(left, lhs.ndim)
    require_axes(right, rhs.ndim)
    require(lhs.dtype == rhs.dtype and lhs.kind in NUMBER, "one numeric element type")
    require(len(dims.lhs_batching) == len(dims.rhs_batching), "batch axes come in pairs")
    require(_sizes(lhs.shape, left) == _sizes(rhs.shape, right), "paired axes must match")
    return Tensor(_result_shape(lhs.shape, rhs.shape, dims), lhs.dtype)


def _dtype_before_promotion(x: Value) -> dtypes.DType:
    """The dtype of `x` before any conversion, since NumPy promotes 8-bit floats to float32."""
    while x.producer and x.producer.op in (reshape, broadcast_in_dim):
        x = x.producer.operands[0]
    return x.producer.operands[0].dtype if x.producer and x.producer.op is convert else x.dtype


class _Product(Op):
    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Emit the product with the configured algorithm as an attribute: it changes the result."""
        setting = current().settings().config.dot_general_algorithm
        if "algorithm" not in attrs and not precision.is_default(setting):
            attrs["algorithm"] = precision.resolved(
                setting, *map(_dtype_before_promotion, operands)
            )
            if attrs["algorithm"] is None or operands[0].kind != "f":
                raise ConfigurationError.at_line(
                    f"the dot_general_algorithm {setting} cannot multiply {operands[0].dtype}.",
                    "Cast the operands, or put this product under `dot_general_algorithm=None`.",
                    current().locate().source,
                )
        return super().__call__(*operands, **attrs)


dot_general = _Product("stablehlo.dot_general", _product_type, _dot, [Trait.COSTLY]).register()


def _dot_of_present(lhs: NDArray, rhs: NDArray, present: Any, dims: DotDimensions) -> NDArray:
    """Sum only the terms whose factors are both `present`, a mask for each operand."""
    left = dims.lhs_batching, dims.lhs_free(lhs.ndim), (), dims.lhs_contracting
    right = dims.rhs_batching, (), dims.rhs_free(rhs.ndim), dims.rhs_contracting
    product = np.array(_dot(np.where(present[0], lhs, 0), np.where(present[1], rhs, 0), dims))
    a, has_a = (_grouped(x, *left) for x in (lhs, present[0]))
    b, has_b = (_grouped(x, *right) for x in (rhs, present[1]))
    matrices = product.reshape(*a.shape[:2], b.shape[2]).copy()
    for n, i in np.argwhere(np.isnan(matrices).any(axis=2)):  # an absent term adds only 0 or NaN
        matrices[n, i] = np.where(has_a[n, i] & has_b[n, 0], a[n, i] * b[n, 0], 0).sum(axis=1)
    return matrices.reshape(product.shape)


def _strong_dot(lhs: NDArray, rhs: NDArray, dot_dimension_numbers: DotDimensions) -> NDArray:
    return _dot_of_present(lhs, rhs, (lhs != 0, rhs != 0), dot_dimension_numbers)


def _masked_dot(
    lhs: NDArray, rhs: NDArray, mask: NDArray, dot_dimension_numbers: DotDimensions
) -> NDArray:
    return _dot_of_present(lhs, rhs, (mask, np.ones(rhs.shape, bool)), dot_dimension_numbers)


@op("ad.strong_dot", _strong_dot, Trait.COSTLY)
def strong_dot(lhs: Tensor, rhs: Tensor, *, dot_dimension_numbers: DotDimensions) -> Tensor:
    """A product at full precision, with strong zeros: 0 times infinity or NaN is 0."""
    require(dtypes.is_inexact(lhs.dtype), "inexact operands")
    return _product_type(lhs, rhs, dot_dimension_numbers=dot_dimension_numbers)


@op("ad.masked_dot", _masked_dot, Trait.COSTLY)
def masked_dot(
    lhs: Tensor, rhs: Tensor, mask: Tensor, *, dot_dimension_numbers: DotDimensions
) -> Tensor:
    """A product at full precision, of only those elements of `lhs` where `mask` holds.

    Its derivatives have strong zeros, as those of `multiply` do. So padding may hold anything,
    in the terms that the mask leaves out and in the results that nothing uses.
    """
    require(dtypes.is_inexact(lhs.dtype), "inexact operands")
    require(mask == Tensor(lhs.shape, dtypes.bool_), "a flag for each element on the left")
    return _product_type(lhs, rhs, dot_dimension_numbers=dot_dimension_numbers)


def _rounded(x: Value, type: Any) -> Value:
    if type is precision.TF32 or type == dtypes.bfloat16:
        bits = 10 if type is precision.TF32 else 7
        return reduce_precision(x, exponent_bits=8, mantissa_bits=bits)
    return convert(convert(x, dtype=type), dtype=x.dtype)


def _parts(x: Value, type: Any, count: int) -> list[Value]:
    """Split `x` into `count` terms that `type` can hold, largest first, summing to about `x`."""
    head = _rounded(x, type)
    return [head, *(_parts(x - head, type, count - 1) if count > 1 else ())]


def emulated_dot(
    lhs: Value, rhs: Value, dot_dimension_numbers: DotDimensions, algorithm: DotGeneralAlgorithm
) -> Value:
    """Emulate `algorithm` with plain products. A 16-bit accumulation is rounded only at the end."""
    wide = dtypes.at_least_single(algorithm.accumulation_type)
    products = algorithm.num_primitive_operations
    count = {1: 1, 3: 2}.get(products, 3)
    left = _parts(convert(lhs, dtype=wide), algorithm.lhs_type, count)
    right = _parts(convert(rhs, dtype=wide), algorithm.rhs_type, count)
    largest_first = sorted(itertools.product(range(count), repeat=2), key=sum)[:products]
    total, *corrections = (
        dot_general.emit(left[i], right[j], dot_dimension_numbers=dot_dimension_numbers)[0]
        for i, j in largest_first
    )
    if corrections:
        correction = functools.reduce(operator.add, reversed(corrections))
        total += select(is_finite(correction), correction, 0)  # an infinity has no lower parts
    return convert(_rounded(total, algorithm.accumulation_type), dtype=lhs.dtype)
