"""Several processes that share their devices."""

from __future__ import annotations

import functools
from typing import Any

import jax

from lowering.xla import environment
from tracer.base.errors import ConfigurationError


def init_distributed(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    **options: Any,
) -> None:
    """Join this process to others, before any use of a device.

    The arguments are those of `jax.distributed.initialize`. With a coordinator on the loopback
    interface, nothing listens on any other.
    """
    if environment.has_started() or jax.distributed.is_initialized():
        raise ConfigurationError.at_line(
            "`init_distributed` comes too late: XLA has already started.",
            "Call it once, before anything else that uses a device.",
        )
    environment.apply_all()
    host = (coordinator_address or "").rpartition(":")[0]
    is_local = host in ("localhost", "[::1]") or host.startswith("127.")
    defaults = {
        "coordinator_bind_address": environment.value_of(environment.BIND_ADDRESS)
        or (coordinator_address if is_local else None),
        "local_device_ids": environment.value_of(environment.VISIBLE_DEVICES),
    }
    if is_local:  # the CPU's collectives have a listener of their own, and JAX no setting for it
        from jax._src import lib  # noqa: PLC0415  (private: it must not break our import)

        make = lib._jax.make_gloo_tcp_collectives
        lib._jax.make_gloo_tcp_collectives = functools.partial(make, hostname=host.strip("[]"))
    jax.distributed.initialize(coordinator_address, num_processes, process_id, **defaults | options)
