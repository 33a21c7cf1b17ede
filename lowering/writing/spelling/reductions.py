"""Reductions, running sums and sorting."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lowering.writing.spelling.registry import (
    Verbatim,
    combiner,
    in_single_precision,
    padding_attribute,
    raw,
    spells,
)
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Builder, Op, Region, Tensor, Value, build_region, current, replay


def _reduce(op: Op, combine: Callable[[Value, Value], Value], x: Value, dimensions: Axes) -> Value:
    start = ops.constant(ops.IDENTITIES[op](x.dtype), x.dtype)
    types = op.result_types([x], {"dimensions": dimensions}, ())
    body = combiner([x.dtype], combine)
    return raw("stablehlo.reduce", (x, start), types, body, dimensions=dimensions)[0]


spells(ops.reduce_sum)(in_single_precision(functools.partial(_reduce, ops.reduce_sum, ops.add)))
spells(ops.reduce_prod)(
    in_single_precision(functools.partial(_reduce, ops.reduce_prod, ops.multiply))
)
spells(ops.reduce_max)(functools.partial(_reduce, ops.reduce_max, ops.maximum))
spells(ops.reduce_min)(functools.partial(_reduce, ops.reduce_min, ops.minimum))


@spells(ops.argmax)
def argmax(x: Value, *, dimension: int) -> Value:
    def better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        ties = ops.equal(a, b) | (ops.is_nan(a) & ops.is_nan(b))
        first_wins = ops.select(ties, i < j, (a > b) | ops.is_nan(a))
        return [ops.select(first_wins, a, b), ops.select(first_wins, i, j)]

    (index,) = ops.argmax.result_types([x], {"dimension": dimension}, ())
    starts = ops.constant(ops.lowest(x.dtype), x.dtype), ops.integer(x.size)
    return raw(
        "stablehlo.reduce",
        (x, ops.positions(x.shape, dimension), *starts),
        [Tensor(index.shape, x.dtype), index],
        combiner([x.dtype, dtypes.int64], better),
        dimensions=(dimension,),
    )[1]


@spells(ops.cumsum)
@in_single_precision
def cumsum(x: Value, *, dimension: int, reverse: bool) -> Value:
    length = x.shape[dimension]
    if length < 2:
        return x
    padding = [(0, 0)] * x.ndim
    padding[dimension] = (0, length - 1) if reverse else (length - 1, 0)
    return raw(
        "stablehlo.reduce_window",
        (x, ops.constant(0, x.dtype)),
        [x.type],
        combiner([x.dtype], ops.add),
        window_dimensions=ops.replaced((1,) * x.ndim, dimension, length),
        padding=padding_attribute(padding),
    )[0]


def _order(keys: Sequence[Value], dimension: int, comes_first: Callable[..., list[Value]]) -> Value:
    operands = [*keys, ops.positions(keys[0].shape, dimension)]
    pairs = [Tensor((), x.dtype) for x in operands for _ in "ab"]
    comparator = build_region(pairs, lambda *elements: comes_first(*elements[:-2]))
    types = [x.type for x in operands]
    *_, order = raw(
        "stablehlo.sort", operands, types, comparator, dimension=dimension, is_stable=True
    )
    return order


@spells(ops.argsort)
def argsort(*keys: Value, dimension: int) -> Value:
    def comes_first(*pairs: Value) -> list[Value]:
        answer = ops.constant(False, dtypes.bool_)
        for a, b in reversed(list(zip(pairs[::2], pairs[1::2], strict=True))):
            answer = ops.sorts_before(a, b) | (~ops.sorts_before(b, a) & answer)
        return [answer]

    return _order(keys, dimension, comes_first)


@spells(ops.sort_order)
def sort_order(*keys: Value, dimension: int, comparator: Region) -> Value:
    return _order(keys, dimension, lambda *pairs: replay(comparator, pairs))


@spells(ops.top_k)
def top_k(x: Value, *, k: int) -> Value:
    types = [Tensor((*x.shape[:-1], k), dtype) for dtype in (x.dtype, dtypes.int32)]
    return ops.cast(raw("chlo.top_k", [x], types, k=k)[1], dtypes.int64)


@spells(ops.approx_top_k)
def approx_top_k(x: Value, *, k: int, recall_target: float, is_fallback: bool) -> Value:
    def comes_first(a: Value, b: Value, i: Value, j: Value) -> list[Value]:
        """A total order, or NaN and ties would depend on `k`. Index -1 marks the initial value."""
        a, b = (ops.in_total_order(v) if v.kind == "f" else v for v in (a, b))
        return [(i >= 0) & ((j < 0) | (a > b) | (ops.equal(a, b) & (i < j)))]

    dtypes_in = x.dtype, dtypes.int32
    comparator = Builder(current()).build(
        [Tensor((), t) for t in dtypes_in for _ in "ab"], comes_first
    )
    indices = ops.iota(shape=x.shape, dtype=dtypes.int32, iota_dimension=x.ndim - 1)
    options = (
        f"aggregate_to_topk = true, is_fallback = {str(is_fallback).lower()}, "
        f"recall_target = {recall_target:e} : f32, reduction_dim = {x.ndim - 1} : i64, "
        f"reduction_input_size_override = -1 : i64, top_k = {k} : i64"
    )
    _, order = raw(
        "stablehlo.custom_call",
        (x, indices, ops.constant(ops.lowest(x.dtype), x.dtype), ops.constant(-1, dtypes.int32)),
        [Tensor((*x.shape[:-1], k), dtype) for dtype in dtypes_in],
        call_target_name=Verbatim('"ApproxTopK"'),
        called_computations=(comparator,),
        **{"mhlo.backend_config": Verbatim(f"{{{options}}}")},
    )
    return ops.cast(order, dtypes.int64)
