"""Reuse the memory of large results on a CPU, once nobody holds them.

`malloc` maps a large block afresh each time, and its page faults take several times as long as
writing it. So a program takes a donated *spare* for each large result, which XLA writes it into.

The pool knows that a result is dead by holding the only reference to it. Readers that Python
cannot count are XLA's concern: it waits for a pending run, and copies a buffer that is exported.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from lowering.xla.placement import RawArray, Sharding, explained, platform_of
from lowering.xla.settings import our_settings
from tracer.base import memory
from tracer.ir import Tensor

POOL_BYTES = 2**30
"""For all programs together. Results count while they are alive too."""


@dataclass(frozen=True, eq=False)
class _Entry:
    array: RawArray
    type: Tensor
    sharding: Sharding


_pool: dict[_Entry, object] = {}
"""Each with its owner, oldest first. Finalisers use it, so it has no lock: `pop` is the claim."""


def _references(entry: _Entry) -> int:
    return sys.getrefcount(entry.array)


_UNSHARED = _references(_Entry(object(), Tensor((), np.dtype(bool)), None))


def _is_intact(array: RawArray) -> bool:
    """The result of a failed run would make the next one fail too."""
    try:
        array.block_until_ready()
    except RuntimeError:
        return False
    return True


@functools.lru_cache(maxsize=64)
def _allocator(type: Tensor, sharding: Sharding) -> Callable[[], RawArray]:
    """Compiled ahead, so that it also runs while JAX is tracing our caller."""
    zeros = jax.jit(lambda: jax.lax.full(type.shape, 0, type.dtype), out_shardings=sharding)
    return zeros.lower().compile()


def _allocated(type: Tensor, sharding: Sharding) -> RawArray:
    """By a program of its own: XLA writes only into memory that it owns."""
    try:
        with our_settings():
            return _allocator(type, sharding)()
    except jax.errors.JaxRuntimeError as error:
        raise explained(error) from None


def _spare(type: Tensor, sharding: Sharding) -> RawArray:
    for entry in list(_pool):
        if entry.array.is_deleted():  # the user has donated it
            _pool.pop(entry, None)
        elif (
            (entry.type, entry.sharding) == (type, sharding)
            and _references(entry) == _UNSHARED
            and entry.array.is_ready()
            and _pool.pop(entry, None)
            and _is_intact(entry.array)
        ):
            return entry.array
    return _allocated(type, sharding)


def _release(owner: object) -> None:
    for entry in list(_pool):
        if _pool.get(entry) is owner:
            _pool.pop(entry, None)


def pooled_bytes() -> int:
    return sum(entry.type.nbytes for entry in list(_pool))


def _is_one_device(sharding: Sharding) -> bool:
    return len(sharding.device_set) == 1 and not isinstance(sharding, jax.sharding.NamedSharding)


def worth_recycling(
    types: Sequence[Tensor], shardings: Sequence[Sharding | None]
) -> dict[int, Tensor]:
    """Which results of a program. Two sets must fit: a loop holds one while it makes the next."""
    chosen, room = {}, POOL_BYTES // 2
    for i, type in enumerate(types):
        if memory.LARGE_BYTES <= type.nbytes <= room:
            chosen[i] = type
            room -= type.nbytes
    is_local = all(s is None or _is_one_device(s) for s in shardings)
    return chosen if chosen and is_local and platform_of(shardings) == "cpu" else {}


class Recycler:
    """The spares of one executable. Its results leave the pool when it dies."""

    def __init__(self, results: dict[int, Tensor], sharding: Sharding) -> None:
        self._results, self._sharding, self._owner = results, sharding, object()
        weakref.finalize(self, _release, self._owner)

    def spares(self) -> list[RawArray]:
        return [_spare(type, self._sharding) for type in self._results.values()]

    def watch(self, outputs: Sequence[RawArray]) -> None:
        for i, type in self._results.items():
            _pool[_Entry(outputs[i], type, self._sharding)] = self._owner
        for oldest in list(_pool):
            if pooled_bytes() > POOL_BYTES:
                _pool.pop(oldest, None)

    def release_with(self, user: object) -> None:
        """Also let go of its results when `user` dies, as the cache may keep the executable."""
        weakref.finalize(user, _release, self._owner)
