"""JAX's settings, as our own programs need them. Each change is local to the thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def our_settings(*, x64: bool = True) -> Iterator[None]:
    """Without x64, JAX narrows float64 and int64 silently.

    A user's `jax_disable_jit` asks for JAX's functions to run op by op. Ours have no such form.
    """
    with jax.enable_x64(x64), jax.disable_jit(False):
        yield
