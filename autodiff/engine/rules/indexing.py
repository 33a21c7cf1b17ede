"""Adjoints of reads and writes. Where an op touches few elements, so does its adjoint."""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import general, linear
from tracer import ops
from tracer.ir import Axes, Value


@linear(ops.dynamic_slice)
def read_window(adjoints: Adjoints, d: Value, x: Value, *starts: Value, **_: object) -> None:
    adjoints.add_window(x, starts, d)


@linear(ops.dynamic_update_slice)
def write_window(adjoints: Adjoints, d: Value, x: Value, update: Value, *starts: Value) -> None:
    match ops.increment(x, update, starts):
        case (old, more) if all(map(adjoints.wants, (x, old, more))):  # `x` is only added to
            adjoints.add(more, ops.dynamic_slice(d, *starts, slice_sizes=update.shape))
            adjoints.add(x, d)
            return
    if adjoints.wants(update):
        adjoints.add(update, ops.dynamic_slice(d, *starts, slice_sizes=update.shape))
    if adjoints.wants(x):
        adjoints.add(x, ops.dynamic_update_slice(d, ops.zeros_like(update), *starts))


@linear(ops.gather)
def read_points(adjoints: Adjoints, d: Value, x: Value, *indices: Value, axes: Axes) -> None:
    adjoints.scatter_add(x, indices, axes, d)


@linear(ops.scatter_add)
def add_to_points(
    adjoints: Adjoints, d: Value, x: Value, updates: Value, *indices: Value, axes: Axes
) -> None:
    adjoints.add(x, d)
    if adjoints.wants(updates):
        adjoints.add(updates, ops.gather(d, *indices, axes=axes))


@linear(ops.scatter_set)
def write_points(
    adjoints: Adjoints, d: Value, x: Value, updates: Value, *indices: Value, axes: Axes
) -> None:
    if adjoints.wants(updates):
        survives = ops.equal(*ops.last_writers(x.shape, indices, axes))
        survives = ops.spread(survives, updates.shape, tuple(range(survives.ndim, updates.ndim)))
        adjoints.add(updates, ops.select(survives, ops.gather(d, *indices, axes=axes), 0))
    if adjoints.wants(x):
        adjoints.add(x, ops.scatter_set(d, ops.zeros_like(updates), *indices, axes=axes))


@general(ops.scatter_max, ops.scatter_min)
def share_among_winners(
    adjoints: Adjoints, d: Value, y: Value, x: Value, updates: Value, *indices: Value, axes: Axes
) -> None:
    x_wins, update_wins = ops.equal(x, y), ops.equal(updates, ops.gather(y, *indices, axes=axes))
    ties = ops.scatter_add(
        ops.cast(x_wins, x.dtype), ops.cast(update_wins, x.dtype), *indices, axes=axes
    )
    share = ops.strong_divide(d, ties)
    adjoints.add(x, ops.select(x_wins, share, 0))
    adjoints.add(updates, ops.select(update_wins, ops.gather(share, *indices, axes=axes), 0))
