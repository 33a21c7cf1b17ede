"""`array.flags` of a stand-in."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.base.source import treatment_of

if TYPE_CHECKING:
    from tracer.arrays.traced import Traced

_ABBREVIATIONS = {"C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable"}
_ABBREVIATIONS |= {
    "A": "aligned",
    "B": "behaved",
    "CA": "carray",
    "FA": "farray",
    "X": "writebackifcopy",
}
_OF_ANY_ORDER = {"aligned", "behaved", "writebackifcopy"}


class Flags:
    __slots__ = ("_array",)

    def __init__(self, array: Traced) -> None:
        self._array = array

    @property
    def owndata(self) -> bool:
        return not self._array.steps

    @property
    def writeable(self) -> bool:
        return self._array.writeable and isinstance(self._array, np.ndarray)

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        self._array.setflags(write=allowed)

    def _ask_numpy(self, name: str) -> Any:
        # A library asks so as to skip a copy, and is right either way. The user may want more.
        is_free = name in _OF_ANY_ORDER or not treatment_of(sys._getframe(2).f_globals).is_blamed
        if name in _OF_ANY_ORDER or (is_free and self._array.blank() is None):
            scattered = np.empty(4)[::2]
            scattered.flags.writeable = self.writeable
            return getattr(scattered.flags, name)
        return getattr(self._array.blank_or_refuse("flags").flags, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._ask_numpy(name)

    def __getitem__(self, key: str) -> Any:
        name = _name_for(key)
        return getattr(self, name) if name in vars(Flags) else self._ask_numpy(name)

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, _name_for(key), value)

    def __repr__(self) -> str:
        return repr(self._array.blank_or_refuse("flags").flags)


def _name_for(key: str) -> str:
    np.empty(0).flags[key]  # type: ignore[index]  # for NumPy's own error
    return _ABBREVIATIONS.get(key, key.lower())
