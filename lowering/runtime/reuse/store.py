"""The calls that can be replayed, and when it is worth observing another."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from lowering.runtime import cache
from lowering.runtime.reuse.replay import Replay

MOST_BYTES = 2**30
"""For the copies of captured arrays, in all."""
_MOST_VARIANTS = 4
_FREE_ATTEMPTS, _LONGEST_PAUSE = 3, 63


@dataclass(slots=True)
class Site:
    """What we know of the calls of one function."""

    seconds: float | None = None
    """What its last trace took."""
    attempts: int = 0
    """How often it has been observed since it was last reused."""
    pause: int = 0
    has_draws: bool = False
    obstacle: str | None = None
    change: str | None = None
    """What the last guard to fail has found changed."""

    def wants_observing(self) -> bool:
        """Observing slows a trace down, so each attempt that gains nothing doubles a pause."""
        if self.pause:
            self.pause -= 1
            return False
        self.attempts += 1
        self.pause = min(2 ** max(self.attempts - _FREE_ATTEMPTS, 0) - 1, _LONGEST_PAUSE)
        return True


@dataclass(eq=False)
class Entry:
    replay: Replay | None
    """None once it has been dropped."""
    nbytes: int
    last_use: int = 0
    _mortals: list[weakref.ref[Any]] = field(default_factory=list)


now = itertools.count().__next__
_sites: cache.Table[Site] = cache.Table(cache.CAPACITY)
_entries: cache.Table[list[Entry]] = cache.Table(cache.CAPACITY)
_alive: weakref.WeakSet[Entry] = weakref.WeakSet()
_lock = threading.Lock()

entries_for = _entries.get


def site(key: Hashable) -> Site:
    if (found := _sites.get(key)) is None:
        _sites.put(key, found := Site())
    return found


def keep(key: Hashable, replay: Replay, nbytes: int, mortals: Iterable[Any]) -> None:
    """Until it is crowded out, or one of `mortals` is gone."""
    entry = Entry(replay, nbytes, now())
    reference = weakref.ref(entry)

    def drop(_: object) -> None:
        if alive := reference():
            alive.replay = None

    entry._mortals += (weakref.ref(x, drop) for x in mortals if type(x).__weakrefoffset__)
    with _lock:
        others = sorted(entries_for(key) or (), key=_recency)[: _MOST_VARIANTS - 1]
        _entries.put(key, [entry, *others])
        _alive.add(entry)
        room = MOST_BYTES
        for kept in sorted(_alive, key=_recency):
            room -= kept.nbytes if kept.replay else 0
            if room < 0 and kept.nbytes:
                room, kept.replay = room + kept.nbytes, None


def _recency(entry: Entry) -> tuple[bool, int]:
    return entry.replay is None, -entry.last_use
