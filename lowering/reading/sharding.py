"""Shardy's ops. A manual region is a batch over the mesh; the others only place their operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowering.passes.batching import in_step
from lowering.reading.composites import ruled
from lowering.reading.custom_calls import calls
from lowering.reading.devices import Devices, joined, split
from lowering.reading.reader import Frame, Use, reads
from lowering.xla.syntax import Sharding
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value, require

# These see whole arrays, and an unreduced one stands for its total, so each gives its operand.
_PLACING = (
    *("sharding_constraint", "reshard", "propagation_barrier"),
    *("data_flow_edge", "func_data_flow_edge"),
    *("all_gather", "all_slice", "all_to_all", "all_reduce", "reduce_scatter"),
    *("collective_permute", "replicated_to_unreduced", "sharded_to_unreduced"),
)
reads(*(f"sdy.{name}" for name in _PLACING))(lambda use, x: x)
calls("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier")(lambda use, x: x)
reads("sdy.sharding_group")(lambda use, x: ())
calls("xla.sdy.ShardingGroup")(lambda use, x: [x] * len(use.types))
reads("sdy.named_computation")(lambda use, *operands: use.inline(0, *operands))

_REDUCTIONS = {"SUM": ops.reduce_sum, "MAX": ops.reduce_max, "MIN": ops.reduce_min}


def _shard(devices: Devices, x: Value, sharding: Sharding) -> Value:
    for dimension, axes in enumerate(sharding.dimensions):
        if axes:
            x = devices.own(split(x, dimension, math.prod(devices.sizes(axes)), 0), axes)
    if sharding.unreduced and sharding.reduction == "SUM":
        # Any terms with this sum will do, as only linear ops may be applied to them.
        count = math.prod(devices.sizes(sharding.unreduced))
        terms = ops.pad_axis(ops.reshaped(x, (1, *x.shape)), 0, 0, count - 1)
        x = devices.own(terms, sharding.unreduced)
    return x


def _whole(devices: Devices, x: Value, sharding: Sharding) -> Value:
    if sharding.unreduced:
        x = _REDUCTIONS[sharding.reduction](
            devices.collected(x, sharding.unreduced), dimensions=(0,)
        )
    for dimension, axes in reversed(list(enumerate(sharding.dimensions))):
        if axes:
            x = joined(devices.collected(x, axes), 0, dimension)
    return x


def _any_of(copies: Value) -> Value:
    """One of the devices' copies of a result that the module says they agree on.

    They share its gradient equally, as in JAX, and a custom rule upstream may rely on that.
    """
    first = ops.reshaped(ops.slice_axis(copies, 0, 0, 1), copies.shape[1:])
    if not dtypes.is_inexact(copies.dtype):
        return first

    def back(seed: Value, _: Value) -> list[Value]:
        return [ops.broadcast_to(seed / copies.shape[0], copies.shape)]

    return ruled([first], [copies], back)[0]


def _on_each(
    devices: Devices, axes: Sequence[str], body: Callable[[Devices], Sequence[Value]]
) -> Sequence[Value]:
    if not axes:
        return body(devices)

    def inner(index: Value) -> Sequence[Value]:
        indices = {**devices.indices, axes[0]: index}
        return _on_each(Devices(devices.mesh, indices), axes[1:], body)

    results = in_step(devices.mesh.axes[axes[0]], inner)
    return [_any_of(y.value) if y.is_batched else y.value for y in results]


@reads("sdy.manual_computation")
def manual_region(
    use: Use,
    *operands: Value,
    in_shardings: Sequence[Sharding] = (),
    out_shardings: Sequence[Sharding] = (),
    manual_axes: Sequence[str] = (),
) -> Sequence[Value]:
    outer, (block,) = use.frame.devices, use.operation.regions
    mesh = next((x.mesh for x in (*in_shardings, *out_shardings) if x.mesh.axes), outer.mesh)
    require(not outer.indices or mesh.axes == outer.mesh.axes, "the region around has another mesh")
    require(set(manual_axes) <= set(mesh.axes), "a manual axis is not in the mesh")
    # GSPMD's form also names the axes that are manual already.
    axes = [
        a for a, n in mesh.axes.items() if a in manual_axes and a not in outer.indices and n > 1
    ]

    def body(devices: Devices) -> list[Value]:
        given = zip(operands, in_shardings, strict=True)
        shards = [_shard(devices, x, sharding.along(axes)) for x, sharding in given]
        require(tuple(x.type for x in shards) == block.types, "a shard has another type")
        results = Frame(use.frame.module, use.frame.function, devices).run(block, shards)
        found = zip(results, out_shardings, strict=True)
        return [_whole(devices, y, sharding.along(axes)) for y, sharding in found]

    return _on_each(Devices(mesh, outer.indices), axes, body)
