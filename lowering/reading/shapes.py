"""Constants, and ops that arrange elements. A dynamic form is read if its sizes are constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.reading.reader import Use, known, reads
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Axes, Value, current


def numbers(x: Value) -> Axes:
    return tuple(known(x).tolist())


@reads("stablehlo.constant", "chlo.constant", "arith.constant", "sdy.constant")
def constant(use: Use, *, value: NDArray) -> Value:
    return ops.broadcast_to(current().constant(value), use.type.shape)


@reads("chlo.constant_like")
def constant_like(use: Use, like: Value, *, value: Any) -> Value:
    if isinstance(value, str):  # `#complex.number<:f32 1.0, 2.0>`
        value = complex(*map(float, value.partition(" ")[2].partition(">")[0].split(",")))
    return ops.full_like(like, value)


@reads("stablehlo.iota", "stablehlo.dynamic_iota")
def iota(use: Use, *_: Value, iota_dimension: int) -> Value:
    shape, dtype = use.type
    if use.type.kind == "c":
        return ops.cast(ops.positions(shape, iota_dimension), dtype)
    return ops.iota(shape=shape, dtype=dtype, iota_dimension=iota_dimension)


@reads("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
def broadcast_in_dim(use: Use, x: Value, *_: Value, broadcast_dimensions: Axes) -> Value:
    return ops.broadcast_in_dim(x, shape=use.type.shape, broadcast_dimensions=broadcast_dimensions)


reads("stablehlo.broadcast")(lambda use, x: ops.broadcast_to(x, use.type.shape))
reads("stablehlo.reshape", "stablehlo.dynamic_reshape")(
    lambda use, x, *_: ops.reshaped(x, use.type.shape)
)
reads("stablehlo.transpose")(lambda use, x, *, permutation: ops.transposed(x, permutation))
reads("stablehlo.reverse")(lambda use, x, *, dimensions: ops.reverse(x, dimensions=dimensions))
reads("stablehlo.concatenate")(
    lambda use, *parts, dimension: ops.concatenate(*parts, dimension=dimension)
)
reads("stablehlo.get_dimension_size")(
    lambda use, x, *, dimension: ops.constant(x.shape[dimension], dtypes.int32)
)
reads("stablehlo.optimization_barrier")(
    lambda use, *values: ops.barrier.emit(*values) if values else ()
)


@reads("stablehlo.slice")
def static_slice(
    use: Use, x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Axes
) -> Value:
    return ops.static_slice(
        x, start_indices=start_indices, limit_indices=limit_indices, strides=strides
    )


def padded(
    x: Value, filler: Value, low: Sequence[int], high: Sequence[int], gaps: Sequence[int]
) -> Value:
    """Negative padding crops."""
    grown = ops.pad(
        x,
        filler,
        edge_padding_low=tuple(max(width, 0) for width in low),
        edge_padding_high=tuple(max(width, 0) for width in high),
        interior_padding=tuple(gaps),
    )
    return ops.static_slice(
        grown,
        start_indices=tuple(max(-width, 0) for width in low),
        limit_indices=tuple(n + min(width, 0) for n, width in zip(grown.shape, high, strict=True)),
        strides=(1,) * x.ndim,
    )


@reads("stablehlo.pad")
def pad(
    use: Use,
    x: Value,
    filler: Value,
    *,
    edge_padding_low: Axes,
    edge_padding_high: Axes,
    interior_padding: Axes,
) -> Value:
    return padded(x, filler, edge_padding_low, edge_padding_high, interior_padding)


reads("stablehlo.dynamic_pad")(
    lambda use, x, filler, *sizes: padded(x, filler, *map(numbers, sizes))
)
