"""The seeds and gradients of JAX's own rules, inside a `shard_map` that checks what varies.

There a value that is the same along an axis has its whole gradient on each device. Ours is spread
over the devices and adds up to that, as JAX's is when it does not check.
"""

from __future__ import annotations

import math
from typing import Any

import jax


def _shared_axes(x: Any) -> tuple[Any, ...]:
    if not jax._src.config._check_vma.value:
        return ()
    kinds = jax.typeof(x).manual_axis_type
    own = kinds.varying | kinds.unreduced | kinds.reduced
    return tuple(axis for axis in jax.sharding.get_abstract_mesh().manual_axes if axis not in own)


def total(part: Any) -> Any:
    """The gradient as JAX's rule takes it, from this device's `part`."""
    axes = _shared_axes(part)
    return jax.lax.psum(jax.lax.pcast(part, axes, to="varying"), axes) if axes else part


def share(whole: Any) -> Any:
    """This device's part of a gradient that JAX's rule gave."""
    axes = _shared_axes(whole)
    return whole / math.prod(map(jax.lax.axis_size, axes)) if axes else whole
