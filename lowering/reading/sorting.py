"""Sorts and top-k, as an order without a derivative and a gather with one."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.reading.reader import PassThrough, Use, reads
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Region, Value


def _taken(x: Value, order: Value, axis: int) -> Value:
    if x.kind == "i" and x is ops.iota(shape=x.shape, dtype=x.dtype, iota_dimension=axis):
        return ops.cast(order, x.dtype)  # `is` works above because the optimiser does CSE
    return ops.take_along(x, order, axis)


def sorted_by(comparator: Region, operands: Sequence[Value], axis: int) -> list[Value]:
    if comparator.captures:
        raise PassThrough
    used = {*comparator.results, *(x for node in comparator.nodes for x in node.inputs)}
    pairs = [comparator.parameters[2 * i : 2 * i + 2] for i in range(len(operands))]
    keys = [i for i, pair in enumerate(pairs) if not used.isdisjoint(pair)]
    if not keys:
        return list(operands)
    narrowed = Region([x for i in keys for x in pairs[i]], comparator.nodes, comparator.results)
    order = ops.sort_order(*(operands[i] for i in keys), dimension=axis, comparator=narrowed)
    return [_taken(x, order, axis) for x in operands]


@reads("stablehlo.sort")
def sort(use: Use, *operands: Value, dimension: int = -1) -> list[Value]:
    return sorted_by(use.region(0), operands, dimension % operands[0].ndim)


@reads("chlo.top_k")
def top_k(use: Use, x: Value) -> list[Value]:
    order = ops.top_k(x, k=use.type.shape[-1])
    return [ops.take_along(x, order, x.ndim - 1), ops.cast(order, dtypes.int32)]
