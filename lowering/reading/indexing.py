"""Reads and writes at run-time positions, with any dimension numbers.

A read is clamped. A scattered window that is not wholly in range is dropped, as XLA does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.reading.bodies import combiner_of, elementwise
from lowering.reading.reader import Use, reads
from lowering.reading.shapes import numbers
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Node, Region, Shape, Value
from tracer.ops import Windows


def _index(x: Value) -> Value:
    fits = ops.minimum(x, np.iinfo(np.int64).max) if x.dtype == np.uint64 else x
    return ops.cast(fits, dtypes.int64)


def _without_barrier(update: Value) -> Value:
    """Strip a barrier from `update`, since writing the module adds one where it is needed."""
    match update.producer:
        case Node(ops.barrier, [stored]):
            return stored
    return update


@reads("stablehlo.dynamic_slice")
def dynamic_slice(use: Use, x: Value, *starts: Value) -> Value:
    return ops.dynamic_slice(x, *map(_index, starts), slice_sizes=use.type.shape)


@reads("stablehlo.dynamic_update_slice")
def dynamic_update_slice(use: Use, x: Value, update: Value, *starts: Value) -> Value:
    return ops.dynamic_update_slice(x, _without_barrier(update), *map(_index, starts))


@reads("stablehlo.real_dynamic_slice")
def real_dynamic_slice(use: Use, x: Value, starts: Value, _: Value, steps: Value) -> Value:
    strides = numbers(steps)
    corner = [ops.reshaped(ops.slice_axis(_index(starts), 0, i, i + 1), ()) for i in range(x.ndim)]
    sizes = tuple(map(ops.extent, use.type.shape, strides))
    box = ops.dynamic_slice(x, *corner, slice_sizes=sizes)
    return ops.window(box, (0,) * x.ndim, use.type.shape, strides)


def _windows_at(
    shape: Shape, sizes: Shape, indices: Value, vector_axis: int, axes: Axes, paired: Any
) -> Windows:
    """`paired` holds an axis of the array and one of `indices` for each batching dimension."""
    batch = tuple(n for axis, n in enumerate(indices.shape) if axis != vector_axis)
    if vector_axis == indices.ndim:
        indices = ops.reshaped(indices, (*batch, 1))
    starts = {
        axis: _index(ops.reshaped(ops.slice_axis(indices, vector_axis, i, i + 1), batch))
        for i, axis in enumerate(axes)
    }
    starts |= {axis: ops.positions(batch, own - (own > vector_axis)) for axis, own in paired}
    return Windows(shape, batch, sizes, starts)


def _batch_first(ndim: int, window_axes: Axes) -> Axes:
    return (*ops.other_axes(ndim, window_axes), *window_axes)


@reads("stablehlo.gather", "stablehlo.dynamic_gather")
def gather(
    use: Use,
    x: Value,
    indices: Value,
    *dynamic_sizes: Value,
    dimension_numbers: dict[str, Any],
    slice_sizes: Shape = (),
) -> Value:
    dims, (shape, dtype) = dimension_numbers, use.type
    sizes = numbers(*dynamic_sizes) if dynamic_sizes else slice_sizes
    if not (use.type.size and math.prod(sizes)):
        return ops.full(shape, 0, dtype)
    paired = zip(dims["operand_batching_dims"], dims["start_indices_batching_dims"], strict=True)
    windows = _windows_at(
        x.shape, sizes, indices, dims["index_vector_dim"], dims["start_index_map"], paired
    )
    order = _batch_first(len(shape), dims["offset_dims"])
    found = ops.reshaped(windows.read(x), [shape[axis] for axis in order])
    return ops.transposed(found, ops.inverse_permutation(order))


@reads("stablehlo.torch_index_select")
def index_select(use: Use, x: Value, index: Value, *, dim: int, batch_dims: int) -> Value:
    dim = dim % x.ndim
    batch_dims = batch_dims % max(index.ndim, 1) if batch_dims < 0 else batch_dims
    leading = [ops.positions(index.shape, axis) for axis in range(batch_dims)]
    found = ops.gather(x, *leading, _index(index), axes=(*range(batch_dims), dim))
    between = range(index.ndim, index.ndim + dim - batch_dims)
    first = (*range(batch_dims), *between, *range(batch_dims, index.ndim))
    return ops.transposed(found, (*first, *range(len(first), found.ndim)))


@reads("stablehlo.scatter")
def scatter(use: Use, *operands: Value, scatter_dimension_numbers: dict[str, Any]) -> list[Value]:
    dims, count = scatter_dimension_numbers, len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, window_axes = targets[0].shape, dims["update_window_dims"]
    spanned = ops.other_axes(len(shape), dims["inserted_window_dims"], dims["input_batching_dims"])
    widths = dict(zip(spanned, (updates[0].shape[axis] for axis in window_axes), strict=True))
    windows = _windows_at(
        shape,
        tuple(widths.get(axis, 1) for axis in range(len(shape))),
        indices,
        dims["index_vector_dim"],
        dims["scattered_dims_to_operand_dims"],
        zip(dims["input_batching_dims"], dims["scatter_indices_batching_dims"], strict=True),
    )
    order, whole = _batch_first(updates[0].ndim, window_axes), (*windows.batch, *windows.sizes)
    elements = [ops.reshaped(ops.transposed(_without_barrier(x), order), whole) for x in updates]
    return _scattered(use.region(0), targets, windows, elements)


def scattered_at(body: Region, x: Value, places: Value, updates: Value) -> Value:
    """Combine `updates` into the vector `x`."""
    windows = Windows(x.shape, places.shape, (1,), {0: places})
    return _scattered(body, [x], windows, [ops.reshaped(updates, (*places.shape, 1))])[0]


_SCATTERS = {
    ops.reduce_sum: ops.scatter_add,
    ops.reduce_max: ops.scatter_max,
    ops.reduce_min: ops.scatter_min,
}


def _scattered(
    body: Region, targets: Sequence[Value], windows: Windows, elements: Sequence[Value]
) -> list[Value]:
    targets, elements = (
        [ops.cast(x, type.dtype) for x, type in zip(arrays, body.result_types, strict=True)]
        for arrays in (targets, elements)
    )
    if not (targets[0].size and elements[0].size):
        return list(targets)
    if math.prod(windows.batch) > 1 and windows.axes:
        if body.results == body.parameters[len(targets) :]:
            return [_assigned(x, windows, new) for x, new in zip(targets, elements, strict=True)]
        if (reduction := combiner_of(body)) in _SCATTERS:
            (x,), (new,) = targets, elements
            in_range = windows.per_window(windows.in_range(), new.shape)
            kept = windows.as_updates(ops.select(in_range, new, ops.IDENTITIES[reduction](x.dtype)))
            return [_SCATTERS[reduction](x, kept, *windows.points(), axes=windows.axes)]
    return _one_at_a_time(body, targets, windows, elements)


def _assigned(x: Value, windows: Windows, elements: Value) -> Value:
    """Scatter by assignment. Out-of-range windows go to a spare slice, which is then dropped."""
    (first, *others), axis = windows.points(), windows.axes[0]
    in_range, length = windows.per_window(windows.in_range(), first.shape), x.shape[axis]
    spare = 0 if ops.uniform_element(in_range) else 1
    indices = ops.select(in_range, first, length), *others
    updates = windows.as_updates(elements)
    written = ops.scatter_set(ops.pad_axis(x, axis, 0, spare), updates, *indices, axes=windows.axes)
    return ops.slice_axis(written, axis, 0, length)


def _one_at_a_time(
    body: Region, targets: Sequence[Value], windows: Windows, elements: Sequence[Value]
) -> list[Value]:
    count = math.prod(windows.batch)
    starts = [ops.reshaped(windows.start(axis), (count,)) for axis in range(len(windows.shape))]
    in_range = ops.reshaped(windows.in_range(), (count,))
    stacks = [ops.reshaped(x, (count, *windows.sizes)) for x in elements]

    def step(i: Value, *arrays: Value) -> list[Value]:
        corner = [ops.item_of(start, i) for start in starts]
        old = [ops.dynamic_slice(x, *corner, slice_sizes=windows.sizes) for x in arrays]
        new = elementwise(body, *old, *(ops.item_of(stack, i) for stack in stacks))
        counts = ops.broadcast_to(ops.item_of(in_range, i), windows.sizes)
        return [
            ops.dynamic_update_slice(x, ops.select(counts, after, before), *corner)
            for x, after, before in zip(arrays, new, old, strict=True)
        ]

    if count == 1:
        return step(ops.integer(0), *targets)
    return list(ops.repeat(ops.integer(count), targets, step, count))
