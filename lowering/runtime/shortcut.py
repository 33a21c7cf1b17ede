"""The commonest compiled call, on device arrays just like the last call's, without the search."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from lowering import xla
from lowering.runtime.device_array import DeviceArray

_LONGEST_KEY = 1000
"""It also stops at a list that holds itself."""


class Shortcut(NamedTuple):
    key: list[Any]
    """Compared, not hashed: its items are mostly the very same objects."""
    run: Callable[[list[xla.RawArray]], Any]


def describe(items: Iterable[Any], key: list[Any], inputs: list[xla.RawArray]) -> bool:
    """Extend `key` and `inputs`, if `items` are only whole device arrays in plain containers."""
    for x in items:
        cls = type(x)
        if cls is DeviceArray:
            storage = x.storage
            if x.steps or storage.checks or not x.writeable:
                return False
            array = storage.array
            inputs.append(array)
            key += x.type, x.python_kind, array.sharding
        elif (cls is tuple or cls is list or cls is dict) and len(key) < _LONGEST_KEY:
            key += cls, tuple(x) if cls is dict else len(x)
            if not describe(x.values() if cls is dict else x, key, inputs):
                return False
        else:
            return False
    return True
