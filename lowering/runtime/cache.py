"""Executables by the structure of their programs. Bounded, and free of the user's arrays."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from lowering import xla
from lowering.passes.constants import packed, with_parameters_for
from lowering.passes.optimiser import optimise
from lowering.passes.rewrites.arithmetic import derivative_depends_on_constants
from lowering.runtime.back_ends import BackEnd, Shardings, new_back_end
from lowering.runtime.program_key import ProgramKey
from tracer.base.dtypes import NDArray
from tracer.ir import Region

CAPACITY = 512

T = TypeVar("T")


class CacheInfo(NamedTuple):
    compiles: int
    """Programs compiled since the cache was last cleared."""
    hits: int
    """Calls that found their executable."""
    size: int
    """Executables held now."""


_lock = threading.RLock()
_tables: weakref.WeakSet[Table[Any]] = weakref.WeakSet()
_counts = {"compiles": 0, "hits": 0}


_now = itertools.count().__next__


@dataclass(slots=True)
class _Slot(Generic[T]):
    entry: T
    last_use: int


class Table(Generic[T]):
    """Keeps the entries that were used last. `clear_cache` empties every table."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Slot[T]] = {}
        with _lock:
            _tables.add(self)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        slot = self._entries.get(key)
        if slot is None:
            return None
        slot.last_use = _now()  # a key can be long, so it is hashed only once
        return slot.entry

    def put(self, key: Hashable, entry: T) -> None:
        with _lock:
            self._entries[key] = _Slot(entry, _now())
            while len(self._entries) > self._capacity:
                del self._entries[min(list(self._entries.items()), key=lambda x: x[1].last_use)[0]]

    def discard(self, key: Hashable) -> None:
        with _lock:
            self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()


class _Entry(NamedTuple):
    back_end: BackEnd
    bits: tuple[bytes, ...]
    """The program's constants when it was compiled."""
    varying: tuple[int, ...]
    """Those of them that are parameters instead."""


class _Latest(NamedTuple):
    bits: tuple[bytes, ...]
    back_end: BackEnd
    numbers: list[NDArray]


_executables: Table[_Entry] = Table(CAPACITY)
_by_optimised_form: Table[_Latest] = Table(CAPACITY)
"""For programs that are optimised before any constant is lifted, so that it changes no result."""


def count_hit() -> None:
    _counts["hits"] += 1


def back_end_for(
    region: Region,
    shardings: Shardings,
    donated: tuple[int, ...] = (),
    *,
    lifts_constants: bool = False,
    may_interpret: bool = False,
) -> tuple[BackEnd, list[NDArray]]:
    """What runs `region`, and the inputs that it takes after those of `region`.

    With `lifts_constants`, programs that differ only in their constants share an entry, and a
    constant that has been seen to vary becomes such an input.
    """
    program = ProgramKey(region)
    bits = program.bits()
    key = program.structure, shardings, donated, may_interpret, None if lifts_constants else bits
    entry = _executables.get(key)
    if lifts_constants and not (entry and entry.bits == bits):
        known = _by_optimised_form.get(key)
        if known and known.bits == bits:
            count_hit()
            return known.back_end, known.numbers
        if known or derivative_depends_on_constants(region):
            found = back_end_for(
                optimise(region),
                shardings,
                donated,
                lifts_constants=True,
                may_interpret=may_interpret,
            )
            _by_optimised_form.put(key, _Latest(bits, *found))
            return found
    varying = entry.varying if entry else ()
    if entry and entry.bits != bits:
        changed = (i for i, old in enumerate(entry.bits) if old != bits[i])
        varying = tuple(sorted({*varying, *changed}))
    lifted = [program.constants[i] for i in varying]
    numbers = packed(lifted)
    if entry and entry.varying == varying:
        count_hit()
        return entry.back_end, numbers
    optimised = optimise(with_parameters_for(region, lifted))
    shardings = xla.together(shardings + (None,) * len(numbers))
    back_end = new_back_end(optimised, shardings, donated, region if may_interpret else None)
    _executables.put(key, _Entry(back_end, bits, varying))
    _counts["compiles"] += 1
    return back_end, numbers


def cache_info() -> CacheInfo:
    """How many programs were compiled, how many calls found one, and how many are held."""
    with _lock:
        return CacheInfo(**_counts, size=len(_executables))


def clear_cache() -> None:
    """Drop every executable, those of compiled functions too, and reset the counts."""
    with _lock:
        for table in list(_tables):
            table.clear()
        _counts.update(compiles=0, hits=0)
