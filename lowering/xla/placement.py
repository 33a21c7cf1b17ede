"""Devices, and where arrays lie on them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from lowering.xla import environment
from lowering.xla.callbacks import raised_in_callback
from lowering.xla.forking import require_own_process
from lowering.xla.settings import our_settings
from tracer.base.dtypes import NDArray
from tracer.base.errors import CompileError, OutOfMemoryError, TracingTypeError

Device: TypeAlias = Any
Sharding: TypeAlias = Any
RawArray: TypeAlias = Any
"""A `jax.Array`."""


def devices(platform: str | None = None) -> list[Device]:
    """The devices of `platform`, or of the best one; none if it is missing."""
    environment.apply_all()
    try:
        return list(jax.local_devices(backend=platform))
    except RuntimeError:
        if platform is None:
            raise
        return []


def platform_of(shardings: Sequence[Sharding | None]) -> str:
    """Where a program with inputs so placed runs: "cpu", "cuda", ..."""
    placed = (next(iter(sharding.device_set)) for sharding in shardings if sharding is not None)
    device = next(placed, None) or jax.default_device.value or devices()[0]
    device = devices(device)[0] if isinstance(device, str) else device
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"


def mesh_of(shardings: Sequence[Sharding | None]) -> dict[str, int]:
    """The axes of the inputs' mesh, if a program may name them to Shardy. Otherwise it is empty."""
    meshes = {s.mesh for s in shardings if isinstance(s, NamedSharding)}
    if len(meshes) != 1 or not jax.config.jax_use_shardy_partitioner:
        return {}
    axes = dict(meshes.pop().shape)
    return axes if all(isinstance(name, str) and name.isidentifier() for name in axes) else {}


def prefer_the_cpu() -> contextlib.AbstractContextManager[Any]:
    """Programs of host arrays that are compiled in here run on the CPU ever after.

    Not if the user has chosen JAX's default device, or has left the CPU out of its platforms.
    """
    cpus = [] if jax.default_device.value else devices("cpu")
    return jax.default_device(cpus[0]) if cpus else contextlib.nullcontext()


def is_placement(x: object) -> bool:
    return isinstance(x, (jax.Device, jax.sharding.Sharding))


def _replicated(sharding: Sharding) -> Sharding:
    is_named = isinstance(sharding, NamedSharding)
    return NamedSharding(sharding.mesh, PartitionSpec()) if is_named else sharding


def put(array: Any, placement: Device | Sharding, *, may_alias: bool | None = None) -> RawArray:
    """XLA may share or read a host array late, so nobody may change `array` afterwards."""
    require_own_process()
    with jax.enable_x64(True):
        wanted = placement if array.ndim else _replicated(placement)
        return jax.device_put(array, wanted, may_alias=may_alias)


@functools.lru_cache(maxsize=1024)
def together(shardings: tuple[Sharding | None, ...]) -> tuple[Sharding | None, ...]:
    """Where one program takes inputs that are so placed.

    One that is on the host, or on a single one of the others' devices, goes to all of them. So a
    program is the same whether its state is still on the host or came from its last run.
    """
    placed = [sharding for sharding in shardings if sharding is not None]
    if not placed:
        return shardings
    widest = max(placed, key=lambda sharding: len(sharding.device_set))
    places = {frozenset(sharding.device_set) for sharding in placed}
    if any(p != widest.device_set and not (len(p) == 1 and p < widest.device_set) for p in places):
        raise TracingTypeError.at_line(
            f"the arrays are on different devices: {[sorted(map(str, p)) for p in places]}.",
            "Move them to one with `ad.to_device(x, device)`.",
        )
    everywhere = _replicated(widest)
    return tuple([everywhere if s is None or s.is_fully_replicated else s for s in shardings])


def explained(error: Exception | str, doing: str = "run") -> BaseException:
    """XLA's error as one of ours, or as what a host call raised."""
    if (raised := raised_in_callback(str(error))) is not None:
        return raised
    reason = str(error).partition("\n")[0]
    if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
        return OutOfMemoryError.at_line(
            f"the device has too little memory: {reason}",
            "Use smaller arrays, `ad.checkpoint`, or a lower `tape_budget_bytes`.",
        )
    cause = f"XLA cannot {doing} this program: {reason}"
    return CompileError.at_line(cause, "`ad.code_hlo` shows the program.")


def wait(array: RawArray) -> RawArray:
    try:
        return array.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        raise explained(error) from None


def _unchanged(array: RawArray) -> RawArray:
    return array


def fetch(array: RawArray) -> NDArray:
    """A read-only view. For an array that spans processes, all of them must ask."""
    wait(array)  # reading the result of a failed run would abort the process
    try:
        return np.asarray(array)
    except RuntimeError:  # to ask first would take longer than reading a small array
        if array.is_fully_addressable or array.is_fully_replicated:
            raise
    with our_settings():
        return fetch(jax.jit(_unchanged, out_shardings=_replicated(array.sharding))(array))
