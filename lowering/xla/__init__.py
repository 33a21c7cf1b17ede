"""All that we use of JAX, unstable names included. It is the way to XLA and nothing more."""

from lowering.xla.callbacks import CALLBACK_CONFIG, callback_target, new_callback
from lowering.xla.forking import require_own_process
from lowering.xla.modules import (
    ARTIFACT_VERSION,
    Routine,
    artifact,
    definition,
    newest_version,
    pretty,
)
from lowering.xla.placement import (
    Device,
    RawArray,
    Sharding,
    devices,
    fetch,
    is_placement,
    mesh_of,
    platform_of,
    prefer_the_cpu,
    put,
    together,
    wait,
)
from lowering.xla.runtime import JAX_VERSION, Loaded

__all__ = [
    "ARTIFACT_VERSION",
    "CALLBACK_CONFIG",
    "JAX_VERSION",
    "Device",
    "Loaded",
    "RawArray",
    "Routine",
    "Sharding",
    "artifact",
    "callback_target",
    "definition",
    "devices",
    "fetch",
    "is_placement",
    "mesh_of",
    "new_callback",
    "newest_version",
    "platform_of",
    "prefer_the_cpu",
    "pretty",
    "put",
    "require_own_process",
    "together",
    "wait",
]
