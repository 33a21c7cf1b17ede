"""Executables in the cache on disk, by JAX's own serialisation.

JAX's persistent cache will not do: its one folder would also serve the user's `jax.jit`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend
from jax.experimental import serialize_executable
from jax.extend.mlir import ir

from lowering import disk
from lowering.xla.callbacks import CALLBACK_CONFIG
from lowering.xla.placement import Device, Sharding
from tracer.base.settings import cache_dir


def _devices_of(lowered: Any) -> list[Device]:
    """In the order in which the executable numbers them."""
    return list(lowered._lowering._device_list)


def _key(lowered: Any, shardings: Sequence[Sharding | None], options: dict[str, Any]) -> object:
    devices = _devices_of(lowered)
    return (
        lowered.compiler_ir().operation.get_asm(),  # with no locations, which any edit moves
        shardings,
        options,
        jax.extend.backend.get_compile_options(1, 1).SerializeAsString(),  # with JAX's settings
        [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")],
        (jax.__version__, jax.lib.__version__, devices[0].client.platform_version),
        [(device.platform, device.id, device.device_kind) for device in devices],
        disk.processor(),
        disk.CORES,  # XLA shares out large ops among them as it compiles
    )


def _can_be_stored(text: str) -> bool:
    """A stored executable loses its callbacks. And processes that compile together may wait for
    each other, so none may skip its part."""
    return CALLBACK_CONFIG not in text and not jax.distributed.is_initialized()


def _compile_afresh(lowered: Any, options: dict[str, Any]) -> Any:
    """Past JAX's own cache. An executable from there would be serialised without its code, and
    fail when a later process ran it. So the module gets a mark, with which JAX never stores one.
    """
    from jax._src import config  # noqa: PLC0415  (private: it must not break our import)

    module = lowered.compiler_ir()
    module.operation.attributes["autodiff.stored"] = ir.UnitAttr.get(module.context)
    with config.persistent_cache_min_compile_time_secs(math.inf):  # for this thread only
        return lowered.compile(options)


def compile_or_load(
    lowered: Any, text: str, shardings: Sequence[Sharding | None], options: dict[str, Any]
) -> Any:
    if cache_dir() is None or not _can_be_stored(text):
        return lowered.compile(options)

    def load(stored: bytes) -> Any:
        devices = _devices_of(lowered)
        return serialize_executable.deserialize_and_load(
            stored, lowered.in_tree, lowered.out_tree, devices[0].client, devices
        )

    return disk.cached(
        lambda: _compile_afresh(lowered, options),
        key=_key(lowered, shardings, options),
        suffix=".pickle",
        dump=lambda compiled: serialize_executable.serialize(compiled)[0],
        load=load,
    )
