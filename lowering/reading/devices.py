"""The devices that run a stretch of a module, and the exchanges between them.

The body of a manual region is read as the code of one item, in a batch for each manual axis of the
mesh. So a value has an array axis for just those of the mesh along which it varies.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.passes.batching import collect, distribute, placed
from lowering.xla.syntax import Mesh
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Value


class Devices(NamedTuple):
    mesh: Mesh
    indices: Mapping[str, Value]
    """The device's own index along each manual axis. An axis of size 1 is never among them."""

    def sizes(self, axes: Iterable[str]) -> tuple[int, ...]:
        return tuple([self.mesh.axes[axis] for axis in axes])

    def collected(self, x: Value, axes: Sequence[str]) -> Value:
        """The `x` of all devices that differ from this one only along `axes`, as rows."""
        stack, sizes = x, self.sizes(axes)
        for axis, size in zip(reversed(axes), reversed(sizes), strict=True):
            stack = collect(stack, self.indices[axis], dimension=0, size=size)
            stack = placed(stack, dimension=0, axis=axis)
        return ops.reshaped(stack, (math.prod(sizes), *x.shape))

    def own(self, rows: Value, axes: Sequence[str]) -> Value:
        """This device's row: the inverse of `collected`."""
        x = ops.reshaped(rows, (*self.sizes(axes), *rows.shape[1:]))
        for axis in axes:
            x = distribute(placed(x, dimension=0, axis=axis), self.indices[axis], dimension=0)
        return x

    def private(self, x: Value) -> Value:
        """`x` as a value of each device's own, which gets that device's part of a gradient."""
        if not (axes := list(self.indices)):
            return x
        return self.own(ops.broadcast_to(x, (math.prod(self.sizes(axes)), *x.shape)), axes)

    def spanned(self, peers: NDArray) -> tuple[list[str], NDArray]:
        """The axes that matter to an exchange, and its table of peers over just those.

        Row `i` of `peers` has the numbers of the devices that device `i` hears from, or -1 for
        none. The result numbers them as the rows of `collected`.
        """
        ids, names = self.mesh.ids, list(self.mesh.axes)
        table = peers[ids]
        is_missing = table < 0
        theirs = np.argsort(ids, axis=None)[table]
        places = np.arange(ids.size).reshape(*ids.shape, 1)
        offsets = np.where(is_missing, ids.size, theirs - places)
        coordinates: Any = np.unravel_index(theirs, ids.shape)
        own: Any = np.unravel_index(places, ids.shape)
        moves = [(a != b) & ~is_missing for a, b in zip(coordinates, own, strict=True)]
        used = [i for i, moved in enumerate(moves) if moved.any() or np.diff(offsets, axis=i).any()]
        # The axis that changes last along a row goes first, so that most rows just count up.
        used.sort(key=lambda i: -int(moves[i].reshape(ids.size, -1)[0].argmax()))
        numbers = np.zeros_like(table)
        for i in used:
            numbers = numbers * ids.shape[i] + coordinates[i]
        numbers = np.moveaxis(np.where(is_missing, -1, numbers), used, range(len(used)))
        rows = numbers.reshape(math.prod(ids.shape[i] for i in used), -1, peers.shape[1])[:, 0]
        return [names[i] for i in used], rows


def picked(rows: Value, order: NDArray) -> Value:
    """`rows[order]`, with zeros for -1. XLA sends slices from device to device, but would copy
    the whole operand of a gather to each."""
    is_missing = order < 0
    goes_on = np.where(is_missing[:-1], is_missing[1:], np.diff(order) == 1)
    runs = np.split(order, np.flatnonzero(~goes_on) + 1)
    parts = [
        ops.full((len(run), *rows.shape[1:]), 0, rows.dtype)
        if run[0] < 0
        else ops.slice_axis(rows, 0, int(run[0]), int(run[-1]) + 1)
        for run in runs
    ]
    return ops.concatenate(*parts, dimension=0)


def split(x: Value, dimension: int, count: int, to: int) -> Value:
    """Cut `dimension` into `count` blocks, along a new axis `to`."""
    before, length, after = x.shape[:dimension], x.shape[dimension], x.shape[dimension + 1 :]
    return ops.moved_axis(ops.reshaped(x, (*before, count, length // count, *after)), dimension, to)


def joined(x: Value, axis: int, dimension: int) -> Value:
    """The inverse of `split`: concatenate the blocks along `axis` in `dimension` of the result."""
    moved = ops.moved_axis(x, axis, dimension)
    before, (count, length, *after) = moved.shape[:dimension], moved.shape[dimension:]
    return ops.reshaped(moved, (*before, count * length, *after))
