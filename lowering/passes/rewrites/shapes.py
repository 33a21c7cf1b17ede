"""Merging and dropping ops that only arrange elements."""

from __future__ import annotations

import functools
import operator

from lowering.passes.batching import placed
from lowering.passes.rewrites.registry import rewrite
from tracer import ops
from tracer.ir import Axes, Node, Op, Shape, Value


def _rearrange_uniform(op: Op, x: Value, *others: Value, **attrs: object) -> Value | None:
    """Any rearrangement of a broadcast scalar is a broadcast of that scalar."""
    match x.producer:
        case Node(ops.broadcast_in_dim, [element]) if not element.ndim:
            (type,) = op.result_types((x, *others), attrs, ())
            return ops.broadcast_to(element, type.shape)
    return None


for _op in (ops.reshape, ops.reverse, ops.static_slice, ops.dynamic_slice, ops.gather, placed):
    rewrite(_op)(functools.partial(_rearrange_uniform, _op))


@rewrite(ops.reshape)
def merge_reshapes(x: Value, *, shape: Shape) -> Value | None:
    match x.producer:
        case Node(ops.reshape, [source]):
            return ops.reshaped(source, shape)
    return x if x.shape == shape else None


@rewrite(ops.reshape)
def add_in_the_windows_shape(x: Value, *, shape: Shape) -> Value | None:
    """Move a reshape inside an addition, so that `ops.increment` recognises `a[i] += b`."""
    match x.producer:
        case Node(ops.add, [Value(producer=Node(ops.reshape, [window])), more]):
            is_read = window.producer is not None and window.producer.op is ops.dynamic_slice
            return window + ops.reshaped(more, shape) if is_read and window.shape == shape else None
    return None


@rewrite(ops.broadcast_in_dim)
def simplest_broadcast(x: Value, *, shape: Shape, broadcast_dimensions: Axes) -> Value | None:
    """Canonicalise a broadcast: its source has no unit axes, and is not itself a broadcast."""
    axes = broadcast_dimensions
    match x.producer:
        case Node(ops.broadcast_in_dim, [source], {"broadcast_dimensions": inner}):
            merged = tuple(axes[axis] for axis in inner)
            return ops.broadcast_in_dim(source, shape=shape, broadcast_dimensions=merged)
    if 1 in x.shape:
        kept = tuple(axes[axis] for axis in ops.long_axes(x.shape))
        source = ops.reshaped(x, [shape[axis] for axis in kept])
        return ops.broadcast_in_dim(source, shape=shape, broadcast_dimensions=kept)
    return ops.transposed(x, ops.inverse_permutation(axes)) if x.ndim == len(shape) else None


@rewrite(ops.reverse)
def reverse_twice(x: Value, *, dimensions: Axes) -> Value | None:
    match x.producer:
        case Node(ops.reverse, [source], {"dimensions": inner}) if inner == dimensions:
            return source
    return x if all(x.shape[axis] == 1 for axis in dimensions) else None


@rewrite(ops.concatenate)
def drop_empty_parts(*parts: Value, dimension: int) -> Value | None:
    filled = [part for part in parts if part.shape[dimension]]
    if len(filled) == 1:
        return filled[0]
    return ops.concatenate(*filled, dimension=dimension) if len(filled) < len(parts) else None


@rewrite(ops.pad)
def pad_by_nothing(x: Value, filler: Value, **widths: Axes) -> Value | None:
    return None if any(map(any, widths.values())) else x


@rewrite(ops.pad)
def merge_pads(x: Value, filler: Value, **widths: Axes) -> Value | None:
    match x.producer:
        case Node(ops.pad, [source, same], inner) if same is filler and not any(
            widths["interior_padding"]
        ):
            total = {key: tuple(map(operator.add, inner[key], widths[key])) for key in widths}
            return ops.pad(source, filler, **total)
    return None
