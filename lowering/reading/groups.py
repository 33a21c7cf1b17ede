"""Which devices of the mesh a collective joins."""

from __future__ import annotations

import numpy as np

from lowering.reading.reader import Use
from tracer.base.dtypes import NDArray
from tracer.base.errors import ModuleError

_BY_PARTITION = {
    "stablehlo.all_to_all",
    "stablehlo.collective_permute",
    "stablehlo.collective_broadcast",
}
"""With a channel, the numbers in these are of partitions. The others need a flag for that too."""


def refusal(use: Use, cause: str, way_out: str) -> ModuleError:
    name = use.operation.attrs.get("call_target_name", use.operation.name)
    return ModuleError.at_line(f"`{name}` {cause}", way_out, use.operation.source)


def without_a_mesh(use: Use) -> ModuleError:
    return refusal(
        use,
        "refers to other devices, but no manual region around it says what they hold.",
        "Put the code in a `jax.shard_map` (`sdy.manual_computation`) over the axes that it uses.",
    )


def among_devices(use: Use, rows: NDArray) -> NDArray:
    """The op's groups or pairs, with the numbers of the mesh's devices in place of its own."""
    attrs, devices = use.operation.attrs, use.frame.devices
    everyone = np.arange(devices.mesh.ids.size)
    has_channel = attrs.get("channel_handle", 0) > 0
    is_direct = has_channel and (
        use.operation.name in _BY_PARTITION or "use_global_device_ids" in attrs
    )
    if use.frame.module.replicas > 1 or rows.max(initial=0) > (everyone[-1] if is_direct else 0):
        raise without_a_mesh(use)
    if is_direct:
        return rows
    # These name the one replica. A channel joins all its partitions, or else each is on its own.
    return everyone[None] if has_channel else np.repeat(everyone[:, None], rows.shape[1], 1)


def groups_of(use: Use) -> NDArray:
    groups, devices = use.operation.attrs["replica_groups"], use.frame.devices
    if not groups.size:  # one group of all
        if not devices.indices:
            raise without_a_mesh(use)
        is_direct = (
            use.operation.name in _BY_PARTITION and use.operation.attrs.get("channel_handle", 0) > 0
        )
        groups = np.arange(devices.mesh.ids.size if is_direct else 1)[None]
    return among_devices(use, groups)


def spanned(use: Use, peers: NDArray) -> tuple[list[str], NDArray]:
    axes, table = use.frame.devices.spanned(peers)
    if not set(axes) <= set(use.frame.devices.indices):
        raise without_a_mesh(use)
    return axes, table
