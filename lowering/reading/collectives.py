"""StableHLO's collectives. Each collects its operand, applies ordinary ops, and deals it out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from lowering.reading.bodies import combiner_of, elementwise
from lowering.reading.custom_calls import calls
from lowering.reading.devices import joined, picked, split
from lowering.reading.groups import among_devices, groups_of, refusal, spanned, without_a_mesh
from lowering.reading.reader import Use, reads
from lowering.xla.manual_regions import EDGES
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Value, require


def _in_groups(
    use: Use, operands: Sequence[Value], exchange: Callable[[Value], Value], *, is_shared: bool
) -> list[Value]:
    """`exchange` takes a `[group, member, ...]` stack, and returns the result of each member, or
    of each group if it `is_shared`."""
    devices, groups = use.frame.devices, groups_of(use)
    if groups.min() < 0:
        raise refusal(use, "has groups of several sizes.", "Use a mask, and groups of one size.")
    require(groups.size == devices.mesh.ids.size, "a device is in no group")
    peers = np.empty((groups.size, groups.shape[1]), int)
    peers[groups] = groups[:, None]
    axes, table = spanned(use, peers)
    members = np.unique(table, axis=0)

    def exchanged(x: Value) -> Value:
        rows = picked(devices.collected(x, axes), members.ravel())
        y = exchange(ops.reshaped(rows, (*members.shape, *x.shape)))
        if is_shared and len(members) == 1:
            return ops.reshaped(y, y.shape[1:])
        if is_shared:
            y = ops.spread(y, (*members.shape, *y.shape[1:]), (1,))
        rows = ops.reshaped(y, (members.size, *y.shape[2:]))
        return devices.own(picked(rows, np.argsort(members, axis=None)), axes)

    return list(map(exchanged, operands))


def _reduced(use: Use, stack: Value) -> Value:
    body = use.region(0)
    stack = ops.cast(stack, body.results[0].dtype)
    if reduction := combiner_of(body):
        return reduction(stack, dimensions=(1,))
    rows = ops.moved_axis(stack, 1, 0)
    each = (ops.item_of(rows, ops.integer(i)) for i in range(rows.shape[0]))
    return functools.reduce(lambda a, b: elementwise(body, a, b)[0], each)


@reads("stablehlo.all_reduce")
def all_reduce(use: Use, *operands: Value) -> list[Value]:
    return _in_groups(use, operands, functools.partial(_reduced, use), is_shared=True)


@reads("stablehlo.all_gather")
def all_gather(use: Use, *operands: Value, all_gather_dim: int) -> list[Value]:
    return _in_groups(use, operands, lambda x: joined(x, 1, all_gather_dim + 1), is_shared=True)


@reads("stablehlo.reduce_scatter")
def reduce_scatter(use: Use, *operands: Value, scatter_dimension: int) -> list[Value]:
    def exchange(stack: Value) -> Value:
        return split(_reduced(use, stack), scatter_dimension + 1, stack.shape[1], 1)

    return _in_groups(use, operands, exchange, is_shared=False)


@reads("stablehlo.all_to_all")
def all_to_all(
    use: Use, *operands: Value, split_dimension: int, concat_dimension: int
) -> list[Value]:
    def exchange(stack: Value) -> Value:
        by_receiver = split(stack, split_dimension + 2, stack.shape[1], 1)
        return joined(by_receiver, 2, concat_dimension + 2)

    return _in_groups(use, operands, exchange, is_shared=False)


def _sent(use: Use, operands: Sequence[Value], sources: NDArray, targets: NDArray) -> list[Value]:
    """What each device receives. One that is no target gets zeros."""
    devices = use.frame.devices
    peers = np.full((devices.mesh.ids.size, 1), -1)
    peers[targets, 0] = sources
    axes, table = spanned(use, peers)
    return [devices.own(picked(devices.collected(x, axes), table[:, 0]), axes) for x in operands]


@reads("stablehlo.collective_permute")
def collective_permute(use: Use, x: Value, *, source_target_pairs: NDArray) -> list[Value]:
    if not source_target_pairs.size:
        return [ops.zeros_like(x)]
    return _sent(use, [x], *among_devices(use, source_target_pairs).T)


@reads("stablehlo.collective_broadcast")
def collective_broadcast(use: Use, *operands: Value) -> list[Value]:
    if "has_dynamic_root" in use.operation.attrs:
        raise refusal(use, "has a dynamic root.", "Sum the operand with a mask in its place.")
    groups = groups_of(use)
    roots, is_member = np.broadcast_to(groups[:, :1], groups.shape), groups >= 0
    return _sent(use, operands, roots[is_member], groups[is_member])


@reads("stablehlo.partition_id")
def partition_id(use: Use) -> Value:
    devices = use.frame.devices
    axes = [axis for axis, size in devices.mesh.axes.items() if size > 1]
    if not set(axes) <= set(devices.indices):
        raise without_a_mesh(use)
    return devices.own(ops.constant(devices.mesh.ids.ravel(), use.type.dtype), axes)


@reads("stablehlo.replica_id")
def replica_id(use: Use) -> Value:
    if use.frame.module.replicas > 1:
        raise without_a_mesh(use)
    return ops.constant(0, use.type.dtype)


def _unsupported(cause: str, way_out: str, use: Use, *operands: Value) -> None:
    """Passed through, these would run on one device, or abort XLA."""
    raise refusal(use, cause, way_out)


_HALVES = [
    f"{name}-{half}"
    for name in ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
    for half in ("start", "done")
]
for _register, _cause, _way_out in (
    (reads("stablehlo.collective_reduce"), "is not supported.", "Use `all_reduce`."),
    (calls("ragged_all_to_all"), "is not supported.", "Pad the parts, and use `all_to_all`."),
    (calls(*_HALVES), "is half of an asynchronous collective.", "Use the plain collective."),
    (
        calls("CustomSPMDPartitioning"),
        "needs the Python rules of the JAX function that made it.",
        "Use `jax.shard_map` in place of `custom_partitioning`.",
    ),
    (
        calls(*EDGES),
        "is not next to the call of a manual region's body.",
        "Have the module written with `sdy.manual_computation`.",
    ),
):
    _register(functools.partial(_unsupported, _cause, _way_out))
