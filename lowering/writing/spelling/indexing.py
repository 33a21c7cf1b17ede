"""Reads and writes at run-time positions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lowering.writing.spelling.registry import combiner, raw, spells, structure
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Shape, Value


class _Points:
    """Gather or scatter indices. An iota becomes a batching dimension, which XLA shards."""

    def __init__(self, shape: Shape, indices: Sequence[Value], axes: Axes) -> None:
        self.ndim = indices[0].ndim
        self.window_axes = tuple(range(self.ndim, self.ndim + len(shape) - len(indices)))
        self.indices = dict(zip(axes, indices, strict=True))
        self.batching: dict[int, int] = {}
        for axis, index in zip(axes, indices, strict=True):
            own = ops.counted_axis(index)
            is_whole = own is not None and index.shape[own] == shape[axis]
            if (
                own is not None
                and is_whole
                and own not in self.batching.values()
                and len(self.indices) > 1
            ):
                self.batching[axis] = own
                del self.indices[axis]

    def vectors(self) -> Value:
        columns = [ops.reshaped(index, (*index.shape, 1)) for index in self.indices.values()]
        return ops.concatenate(*columns, dimension=self.ndim) if columns[1:] else columns[0]


@spells(ops.gather)
def gather(x: Value, *indices: Value, axes: Axes) -> Value:
    points = _Points(x.shape, indices, axes)
    return raw(
        "stablehlo.gather",
        (x, points.vectors()),
        ops.gather.result_types((x, *indices), {"axes": axes}, ()),
        slice_sizes=tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)),
        dimension_numbers=structure(
            "gather",
            offset_dims=points.window_axes,
            collapsed_slice_dims=tuple(points.indices),
            operand_batching_dims=tuple(points.batching),
            start_indices_batching_dims=tuple(points.batching.values()),
            start_index_map=tuple(points.indices),
            index_vector_dim=points.ndim,
        ),
    )[0]


def _scatter(
    combine: Callable[..., Value], x: Value, updates: Value, *indices: Value, axes: Axes
) -> Value:
    points = _Points(x.shape, indices, axes)
    for axis, index in points.indices.items():
        points.indices[axis] = ops.minimum(ops.maximum(index, 0), x.shape[axis] - 1)
    return raw(
        "stablehlo.scatter",
        (x, points.vectors(), updates),
        [x.type],
        combiner([x.dtype], combine),
        scatter_dimension_numbers=structure(
            "scatter",
            update_window_dims=points.window_axes,
            inserted_window_dims=tuple(points.indices),
            input_batching_dims=tuple(points.batching),
            scatter_indices_batching_dims=tuple(points.batching.values()),
            scatter_dims_to_operand_dims=tuple(points.indices),
            index_vector_dim=points.ndim,
        ),
    )[0]


@spells(ops.scatter_add)
def scatter_add(x: Value, updates: Value, *indices: Value, axes: Axes) -> Value:
    """Accumulate in at least float32: a half-precision sum of thousands of terms stops growing."""
    wide = [ops.cast(v, dtypes.at_least_single(x.dtype)) for v in (x, updates)]
    return ops.cast(_scatter(ops.add, *wide, *indices, axes=axes), x.dtype)


spells(ops.scatter_max)(functools.partial(_scatter, ops.maximum))
spells(ops.scatter_min)(functools.partial(_scatter, ops.minimum))


@spells(ops.scatter_set)
def scatter_set(x: Value, updates: Value, *indices: Value, axes: Axes) -> Value:
    """A GPU writes in any order, so give all writes to one point the value of the last."""
    _, last = ops.last_writers(x.shape, indices, axes)
    rows = ops.reshaped(updates, (last.size, *updates.shape[last.ndim :]))
    return _scatter(lambda _, new: new, x, ops.gather(rows, last, axes=(0,)), *indices, axes=axes)
