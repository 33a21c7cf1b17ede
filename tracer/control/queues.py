"""Short lists and deques that a compiled construct takes items out of, such as a delay line.

Their items are state like any variable, so each trip must leave as many as it found.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from tracer.base.places import Items
from tracer.control import lists
from tracer.control.stores import consumed, is_local, is_queue, require_not_borrowed
from tracer.recording.journal import Construct, Restart
from tracer.recording.trace import current_scope

Function = Callable[..., Any]

_LONGEST = 64
_REARRANGING = frozenset({"appendleft", "insert", "pop", "popleft", "reverse", "rotate"})
_GROWING = frozenset({"append", "extend"})


def _carry_whole(construct: Construct, items: Any) -> None:
    construct.forget_tables()
    construct.queues[id(items)] = items


def _change(items: Any, name: str, /, *args: Any) -> Any:
    current_scope().trace.trials[-1].note_write(Items(items, None))
    return getattr(items, name)(*map(consumed, args))


def rearranging(function: Any, otherwise: Function) -> Function:
    """What to call for a method that changes a list or a deque."""
    items: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if name in _REARRANGING and lists.needs_table(items):
        stored = list.__len__(items) if isinstance(items, list) else deque.__len__(items)
        if stored <= _LONGEST:
            require_not_borrowed(items)
            construct = lists.outermost_after(items)
            raise Restart(construct, functools.partial(_carry_whole, construct, items))
    if name in _REARRANGING | _GROWING and is_queue(items) and not is_local(items):
        return functools.partial(_change, items, name)
    return otherwise
