"""GSPMD's shardings in Shardy's terms.

They list devices and name no mesh, so we make one up, with an axis for each prime factor of the
number of devices. Each axis of the producer's own mesh is then a run of ours.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from lowering.xla.attributes import Unreadable
from lowering.xla.syntax import Mesh, Operation, Sharding
from tracer.base.dtypes import NDArray

_WAY_OUT = "Have the module written for Shardy, which is JAX's default."


class _Tiling(NamedTuple):
    """A grid of devices, with an axis for each of the array's and then some for copies."""

    grid: NDArray
    manual: tuple[int, ...]

    def axes(self, mesh: Mesh, dimension: int) -> tuple[str, ...] | None:
        """Those of `mesh` that count through `dimension` of the grid, major first, if any do."""
        places = np.argsort(self.grid, axis=None)
        index = np.unravel_index(places, self.grid.shape)[dimension]
        steps = {axis: int(index[mesh.stride(axis)]) for axis in mesh.axes}
        axes = sorted((axis for axis in steps if steps[axis]), key=lambda axis: -steps[axis])
        counted = np.zeros_like(index)
        for axis in axes:
            size = mesh.axes[axis]
            counted = counted * size + np.arange(index.size) // mesh.stride(axis) % size
        return tuple(axes) if (counted == index).all() else None


def _tiling(op: Operation | None, count: int) -> _Tiling:
    if op is None or "mhlo.sharding" not in op.attrs:
        raise Unreadable("an operand or a result of a manual region has no sharding.", _WAY_OUT)
    parsed: Any = jax._src.lib.xla_client.HloSharding.from_string(op.attrs["mhlo.sharding"])
    rank = op.types[0].ndim
    if parsed.is_manual() or parsed.is_replicated():
        grid = np.arange(count).reshape((1,) * rank + (count,))
        return _Tiling(grid, (rank,) if parsed.is_manual() else ())
    grid = np.reshape(parsed.tile_assignment_devices(), parsed.tile_assignment_dimensions())
    kinds = enumerate(parsed.subgroup_types(), rank)
    return _Tiling(grid, tuple([i for i, kind in kinds if kind.name == "MANUAL"]))


def _meshes(count: int) -> Iterator[Mesh]:
    """One for each order of the prime factors."""

    def orders(rest: int) -> Iterator[tuple[int, ...]]:
        factors = [n for n in range(2, rest + 1) if rest % n == 0]
        primes = [n for n in factors if all(n % m for m in factors if m < n)]
        yield from ((p, *more) for p in primes for more in orders(rest // p)) if primes else [()]

    return (Mesh({str(i): n for i, n in enumerate(order)}, ()) for order in orders(count))


def region_attributes(
    inputs: Sequence[Operation | None],
    shards: Sequence[Operation],
    outputs: Sequence[Operation],
    count: int,
) -> dict[str, Any]:
    """Those of `sdy.manual_computation`, from the ops that annotate whole arrays and shards."""
    wholes = [(_tiling(op, count), op.types[0].ndim if op else 0) for op in (*inputs, *outputs)]
    inside = _tiling(next(iter(shards), None), count)
    for mesh in _meshes(count):
        manual = [inside.axes(mesh, i) for i in inside.manual]
        dimensions = [[tiling.axes(mesh, i) for i in range(rank)] for tiling, rank in wholes]
        if None not in itertools.chain(manual, *dimensions):
            shardings = [Sharding(mesh, tuple(axes or () for axes in each)) for each in dimensions]
            return {
                "in_shardings": shardings[: len(inputs)],
                "out_shardings": shardings[len(inputs) :],
                "manual_axes": [axis for axes in manual for axis in axes or ()],
            }
    raise Unreadable("the shardings of a manual region fit no one mesh.", _WAY_OUT)
