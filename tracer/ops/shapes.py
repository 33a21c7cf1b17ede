"""Ops that arrange elements without computing anything."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy import ndarray

from tracer.base.dtypes import DType, NDArray
from tracer.ir import Axes, Shape, Tensor, Trait, op, require


def other_axes(ndim: int, *taken: Axes) -> Axes:
    return tuple([axis for axis in range(ndim) if not any(axis in axes for axes in taken)])


def long_axes(shape: Shape) -> Axes:
    return tuple([axis for axis, size in enumerate(shape) if size != 1])


def inverse_permutation(permutation: Axes) -> Axes:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def box(x: NDArray, slices: Iterable[slice]) -> NDArray:
    """`x[slices]`, and a view even if `x` is 0-d."""
    return x[tuple(slices)] if x.ndim else x


def require_axes(axes: Axes, ndim: int) -> None:
    require(len(set(axes)) == len(axes) and all(0 <= a < ndim for a in axes), "bad axes")


def _broadcast(x: NDArray, shape: Shape, broadcast_dimensions: Axes) -> NDArray:
    if x.ndim:
        sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
        x = x.transpose(inverse_permutation(broadcast_dimensions))
        x = x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
        return np.broadcast_to(x, shape)
    return ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))  # several times as fast


@op("stablehlo.broadcast_in_dim", _broadcast, Trait.RELAYOUT)
def broadcast_in_dim(x: Tensor, *, shape: Shape, broadcast_dimensions: Axes) -> Tensor:
    """Axis `i` of `x` becomes axis `broadcast_dimensions[i]` of the result."""
    require(len(broadcast_dimensions) == x.ndim, "one dimension for each axis")
    for size, axis in zip(x.shape, broadcast_dimensions, strict=True):
        require(size in (1, shape[axis]), "only axes of size 1 can grow")
    return Tensor(shape, x.dtype)


@op("stablehlo.reshape", lambda x, shape: x.reshape(shape), Trait.RELAYOUT)
def reshape(x: Tensor, *, shape: Shape) -> Tensor:
    require(math.prod(shape) == x.size, "the size must stay")
    return Tensor(shape, x.dtype)


@op("stablehlo.transpose", lambda x, permutation: x.transpose(permutation), Trait.RELAYOUT)
def transpose(x: Tensor, *, permutation: Axes) -> Tensor:
    """Axis `i` of the result is axis `permutation[i]` of `x`."""
    require(sorted(permutation) == list(range(x.ndim)), "not a permutation")
    return Tensor(tuple([x.shape[axis] for axis in permutation]), x.dtype)


@op("stablehlo.reverse", lambda x, dimensions: np.flip(x, dimensions), Trait.SHIFT)
def reverse(x: Tensor, *, dimensions: Axes) -> Tensor:
    require_axes(dimensions, x.ndim)
    return x


@op(
    "stablehlo.concatenate", lambda *parts, dimension: np.concatenate(parts, dimension), Trait.SHIFT
)
def concatenate(*parts: Tensor, dimension: int) -> Tensor:
    others = {(replaced(part.shape, dimension, 0), part.dtype) for part in parts}
    require(len(others) == 1, "the parts must agree off the axis")
    length = sum(part.shape[dimension] for part in parts)
    return Tensor(replaced(parts[0].shape, dimension, length), parts[0].dtype)


def _slice(x: NDArray, start_indices: Axes, limit_indices: Axes, strides: Axes) -> NDArray:
    return box(x, map(slice, start_indices, limit_indices, strides))


@op("stablehlo.slice", _slice, Trait.READ, Trait.SHIFT)
def static_slice(x: Tensor, *, start_indices: Axes, limit_indices: Axes, strides: Axes) -> Tensor:
    shape = []
    for size, *bounds in zip(x.shape, start_indices, limit_indices, strides, strict=True):
        start, limit, stride = bounds
        require(0 <= start <= limit <= size and stride > 0, "out of range")
        shape.append(len(range(start, limit, stride)))
    return Tensor(tuple(shape), x.dtype)


def extent(size: int, stride: int) -> int:
    """How many positions `size` elements cover when they are `stride` apart."""
    return max((size - 1) * stride + 1, 0)


def _pad(
    x: NDArray,
    filler: NDArray,
    edge_padding_low: Axes,
    edge_padding_high: Axes,
    interior_padding: Axes,
) -> NDArray:
    shape, window = [], []
    widths = zip(x.shape, edge_padding_low, edge_padding_high, interior_padding, strict=True)
    for size, low, high, gap in widths:
        end = low + extent(size, gap + 1)
        shape.append(end + high)
        window.append(slice(low, end, gap + 1))
    result = np.full(shape, filler, x.dtype)
    result[tuple(window)] = x
    return result


@op("stablehlo.pad", _pad, Trait.SHIFT)
def pad(
    x: Tensor,
    filler: Tensor,
    *,
    edge_padding_low: Axes,
    edge_padding_high: Axes,
    interior_padding: Axes,
) -> Tensor:
    require(filler == Tensor((), x.dtype), "the filler is one element")
    shape = []
    widths = zip(x.shape, edge_padding_low, edge_padding_high, interior_padding, strict=True)
    for size, low, high, gap in widths:
        require(min(low, high, gap) >= 0, "negative padding")
        shape.append(low + extent(size, gap + 1) + high)
    return Tensor(tuple(shape), x.dtype)


def _iota(shape: Shape, dtype: DType, iota_dimension: int) -> NDArray:
    return _broadcast(np.arange(shape[iota_dimension]).astype(dtype), shape, (iota_dimension,))


@op("stablehlo.iota", _iota)
def iota(*, shape: Shape, dtype: DType, iota_dimension: int) -> Tensor:
    """Each element is its own index along `iota_dimension`."""
    require_axes((iota_dimension,), len(shape))
    return Tensor(shape, dtype)


@op("ad.empty", np.zeros, Trait.OPAQUE)
def empty(*, shape: Shape, dtype: DType) -> Tensor:
    """An array that is to be written before it is read. It holds zeros, or anything in a kernel."""
    return Tensor(shape, dtype)


@op("stablehlo.optimization_barrier", lambda *arrays: arrays if len(arrays) != 1 else arrays[0])
def barrier(*values: Tensor) -> list[Tensor]:
    """An identity that is opaque to optimisers. No result is ready before all operands are."""
    return list(values)
