"""Reads and writes of windows at fixed places."""

from __future__ import annotations

from lowering.passes.rewrites.registry import rewrite
from tracer import ops
from tracer.ir import Axes, Node, Shape, Value, current

_LONGEST_SEARCH = 256
"""How many writes a read looks past. A bound keeps the pass linear."""


def _sizes(start_indices: Axes, limit_indices: Axes, strides: Axes) -> Shape:
    return tuple(map(len, map(range, start_indices, limit_indices, strides)))


@rewrite(ops.dynamic_slice)
def fixed_read(x: Value, *starts: Value, slice_sizes: Shape) -> Value | None:
    corner = ops.fixed_corner(starts, slice_sizes, x.shape)
    return None if corner is None else ops.window(x, corner, slice_sizes)


@rewrite(ops.dynamic_slice)
def read_the_last_write(x: Value, *starts: Value, slice_sizes: Shape) -> Value | None:
    match x.producer:
        case Node(ops.dynamic_update_slice, [_, update, *same]) if tuple(same) == starts:
            return update if update.shape == slice_sizes else None
    return None


@rewrite(ops.static_slice)
def merge_slices(x: Value, **bounds: Axes) -> Value | None:
    sizes = _sizes(**bounds)
    if sizes == x.shape:
        return x
    match x.producer:
        case Node(ops.static_slice, [source], {"start_indices": origin, "strides": steps}):
            corner = [
                o + s * i for o, s, i in zip(origin, steps, bounds["start_indices"], strict=True)
            ]
            strides = [outer * inner for outer, inner in zip(steps, bounds["strides"], strict=True)]
            return ops.window(source, corner, sizes, strides)
    return None


@rewrite(ops.static_slice)
def read_what_was_written(
    x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Axes
) -> Value | None:
    """Store-to-load forwarding: skip the writes that miss the window, and read from its source."""
    sizes, source = _sizes(start_indices, limit_indices, strides), x
    for _ in range(_LONGEST_SEARCH):
        node = source.producer
        if node is None or node.op is not ops.dynamic_update_slice:
            break
        before, update, *starts = node.operands
        corner = ops.fixed_corner(starts, update.shape, x.shape)
        if corner is None:
            return None
        spans = list(zip(start_indices, limit_indices, corner, update.shape, strict=True))
        if all(at <= start and limit <= at + size for start, limit, at, size in spans):
            return ops.window(update, [start - at for start, _, at, _ in spans], sizes, strides)
        if not any(limit <= at or at + size <= start for start, limit, at, size in spans):
            return None  # reading an intermediate version would force a copy of it
        source = before
    else:
        return None
    return None if source is x else ops.window(source, start_indices, sizes, strides)


@rewrite(ops.static_slice)
def read_one_part(
    x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Axes
) -> Value | None:
    match x.producer:
        case Node(ops.concatenate, parts, {"dimension": axis}) if len(parts) <= _LONGEST_SEARCH:
            sizes, offset = _sizes(start_indices, limit_indices, strides), 0
            for part in parts:
                if (
                    offset <= start_indices[axis]
                    and limit_indices[axis] <= offset + part.shape[axis]
                ):
                    corner = ops.replaced(start_indices, axis, start_indices[axis] - offset)
                    return ops.window(part, corner, sizes, strides)
                offset += part.shape[axis]
    return None


@rewrite(ops.static_slice)
def read_inside_the_padding(
    x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Axes
) -> Value | None:
    match x.producer:
        case Node(ops.pad, [source, _], {"edge_padding_low": low, "interior_padding": gaps}) if (
            not any(gaps)
        ):
            spans = list(zip(start_indices, limit_indices, low, source.shape, strict=True))
            if all(at <= start and limit <= at + size for start, limit, at, size in spans):
                sizes = _sizes(start_indices, limit_indices, strides)
                return ops.window(source, [start - at for start, _, at, _ in spans], sizes, strides)
    return None


def _is_unread(x: Value) -> bool:
    """Whether `x` was made a short while ago in this region, and nothing has used it yet."""
    for node in reversed(current().nodes[-_LONGEST_SEARCH:]):
        if node is x.producer or x in node.inputs:
            return node is x.producer
    return False


@rewrite(ops.dynamic_update_slice)
def overwrite(x: Value, update: Value, *starts: Value) -> Value | None:
    if update.shape == x.shape:
        return update
    match x.producer:
        case Node(ops.dynamic_update_slice, [before, earlier, *same]):
            if earlier.shape == update.shape and tuple(same) == starts:
                # A read at a run-time place keeps the earlier write, which would force a copy.
                is_fixed = ops.fixed_corner(starts, update.shape, x.shape) is not None
                if is_fixed or (update.size > 1 and _is_unread(x)):
                    return ops.dynamic_update_slice(before, update, *starts)
    return None if update.size else x
