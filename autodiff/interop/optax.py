"""Optax's transformations and schedules, which work on JAX's arrays alone, for `train_step`."""

from __future__ import annotations

from typing import Any

from autodiff.api.training import ADAPTERS, Adapter
from autodiff.interop.from_jax import from_jax
from lowering.xla import importing
from tracer.recording.trace import active_scope


def _init(optimizer: Any, params: Any) -> Any:
    if active_scope():
        return from_jax(optimizer.init)(params)
    return importing.call_on_host(optimizer.init, params)


ADAPTERS["optax"] = Adapter(_init, from_jax)
