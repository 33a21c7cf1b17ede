"""Executables by the structure of their programs. Bounded, and free of the user's arrays."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from lowering.passes.optimiser import Optimiser, optimise
from lowering.runtime.executable import Executable, PendingCheck, Run, shardings_of
from lowering.runtime.interpreter import Interpreted, is_better_interpreted
from lowering.runtime.program_key import ProgramKey, packed, with_parameters_for
from lowering.xla import Sharding
from tracer.ir import Region

CAPACITY = 512

T = TypeVar("T")
Runner = Callable[[Sequence[Any], Sequence[PendingCheck]], Run]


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
    executable: Runner
    bits: tuple[bytes, ...]
    """The program's constants when it was compiled."""
    varying: tuple[int, ...]
    """Those of them that are parameters instead."""


_executables: Table[_Entry] = Table(CAPACITY)


def count(event: str) -> None:
    _counts[event] += 1


def exact_executable(
    region: Region, shardings: Sequence[Sharding | None], donated: tuple[int, ...] = ()
) -> Executable:
    """The executable for `region`, with all of its constants compiled in."""
    structure = ProgramKey(region)
    key = structure.key, tuple(shardings), structure.bits(), donated
    entry = _executables.get(key)
    if entry is None:
        entry = _Entry(Executable(optimise(region), shardings, donated), (), ())
        _executables.put(key, entry)
        count("compiles")
    else:
        count("hits")
    assert isinstance(entry.executable, Executable)
    return entry.executable


def adaptive_executable(
    region: Region, inputs: Sequence[Any], *, on_device: bool
) -> tuple[Runner, list[Any]]:
    """An executable for `region` and its inputs. A constant seen to vary becomes one more input."""
    structure, shardings = ProgramKey(region), shardings_of(inputs)
    stays_on_host = not on_device and not any(shardings)
    key, bits = (structure.key, shardings, stays_on_host), structure.bits()
    entry = _executables.get(key)
    varying = entry.varying if entry else ()
    if entry and entry.bits != bits:
        changed = (i for i, old in enumerate(entry.bits) if old != bits[i])
        varying = tuple(sorted({*varying, *changed}))
    constants = [structure.constants[i] for i in varying]
    inputs = [*inputs, *packed(constants)]
    if entry is None or entry.varying != varying:
        program = with_parameters_for(region, constants, Optimiser())
        if stays_on_host and is_better_interpreted(program):
            entry = _Entry(Interpreted(program), bits, varying)
        else:
            entry = _Entry(Executable(program, shardings_of(inputs)), bits, varying)
        _executables.put(key, entry)
        count("compiles")
    else:
        count("hits")
    return entry.executable, inputs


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
