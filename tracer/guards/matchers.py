"""Tests of whether a value is as it was. None keeps an array or a user's object alive."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import operator
import pickle
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.base.dtypes import NDArray
from tracer.base.places import UNBOUND
from tracer.guards import pages, trust
from tracer.recording.inputs import owner_of

Matcher = Callable[[Any], bool]

_BITS: dict[type, Callable[[Any], Hashable]] = {
    **dict.fromkeys((bool, int, str, bytes, type(None), type(...), type(UNBOUND)), lambda x: x),
    float: struct.Struct("d").pack,  # which tells the two zeros apart, and matches NaN
    complex: lambda x: struct.pack("2d", x.real, x.imag),
    range: lambda x: (x.start, x.stop, x.step),
    **{
        cls: lambda x: (x.dtype, x.tobytes())
        for cls in np.sctypeDict.values()
        if cls not in (np.void, np.object_)
    },
}
ATOMS = frozenset(_BITS)
"""Immutable, and with no identity that matters."""


def _is_same_atom(old: Any, x: Any) -> bool:
    return x is old or (type(x) is type(old) and (bits := _BITS[type(old)])(x) == bits(old))


def same_atom(old: Any) -> Matcher:
    is_unique = old is None or old is UNBOUND or type(old) is bool
    return functools.partial(operator.is_ if is_unique else _is_same_atom, old)


def same_atoms(old: tuple[Any, ...]) -> Matcher:
    def matches(x: Any) -> bool:
        if x is old:
            return True
        is_alike = type(x) is tuple and len(x) == len(old)
        return is_alike and (all(map(operator.is_, old, x)) or all(map(_is_same_atom, old, x)))

    return matches


def equal_to(old: Any) -> Matcher:
    return functools.partial(operator.eq, old)


def same_type(old: object) -> Matcher:
    cls = weakref.ref(type(old))
    return lambda x: type(x) is cls()


def same_library_object(old: object) -> Matcher:
    return functools.partial(operator.is_, old)


def same_object(old: object) -> Matcher:
    with contextlib.suppress(TypeError):
        reference = weakref.ref(old)
        return lambda x: x is reference() is not None
    return same_library_object(old)


class Contents(NamedTuple):
    """A plan for comparing something large."""

    seconds: float
    """Roughly what each comparison takes."""
    snapshot: Callable[[], tuple[Matcher, int]]
    """Gives the test, and the bytes that it holds."""


_PICKLED_WITH_LIBRARIES = frozenset({"copyreg", "decimal", "pyarrow", "zoneinfo"})
_WATCHED_BYTES = 2**20
_SECONDS_PER_BYTE, _SECONDS_PER_PAGE = 1e-10, 5e-9
_layout = operator.attrgetter("shape", "strides", "dtype", "flags.writeable")
_ravel: Any = np.ndarray.ravel


def _plain(array: NDArray) -> NDArray:
    """A subclass's methods are not for us to call."""
    return array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)


def _private_memory(array: NDArray) -> NDArray | None:
    """All the bytes that `array` lies in, if NumPy has allocated them."""
    owner = _plain(whole := owner_of(array))
    is_private = whole.flags.owndata and owner.flags.forc
    return owner.ravel("K").view(np.uint8) if is_private else None


def _copied(array: NDArray) -> tuple[Matcher, int]:
    layout, old = copy.deepcopy(_layout(array)), _ravel(array, "K").tobytes()
    # `startswith` compares a buffer in place.
    return lambda x: _layout(x) == layout and old.startswith(_ravel(x, "K")), len(old)


def _watched(array: NDArray, memory: NDArray, watch: pages.Watch) -> tuple[Matcher, int]:
    layout, address, rest = _layout(array), array.ctypes.data, pages.unwatched_bytes(memory)

    def matches(x: NDArray) -> bool:
        if _layout(x) != layout or x.ctypes.data != address or not watch.is_clean():
            return False
        return (now := _private_memory(x)) is not None and pages.unwatched_bytes(now) == rest

    return matches, len(rest)


def _watched_or_copied(array: NDArray, memory: NDArray) -> tuple[Matcher, int]:
    watch = pages.watch(memory)
    return _watched(array, memory, watch) if watch else _copied(array)


def _of_subclass(matches: Matcher, size: int) -> tuple[Matcher, int]:
    return lambda x: matches(_plain(x)), size


def of_array(array: NDArray) -> Contents:
    if type(array) is not np.ndarray:
        seconds, snapshot = of_array(_plain(array))
        return Contents(seconds, lambda: _of_subclass(*snapshot()))
    is_large = array.nbytes >= _WATCHED_BYTES and pages.can_watch()
    if is_large and (memory := _private_memory(array)) is not None:
        seconds = memory.size // pages.PAGE * _SECONDS_PER_PAGE
        return Contents(seconds, functools.partial(_watched_or_copied, array, memory))
    return Contents(array.nbytes * _SECONDS_PER_BYTE, functools.partial(_copied, array))


class _Pickler(pickle.Pickler):
    """A pickle would only name a user's class or an impure function, and so hide what it reads."""

    def reducer_override(self, x: Any) -> Any:
        named = x if callable(x) and hasattr(x, "__name__") else type(x)
        package = trust.package_of(getattr(named, "__module__", None))
        if not (trust.is_pure(package, named.__name__) or package in _PICKLED_WITH_LIBRARIES):
            raise pickle.PicklingError(f"a library's object holds a `{named.__name__}`")
        return NotImplemented


def _pickled(x: object, pickler: type[pickle.Pickler]) -> tuple[bytes, list[Any]]:
    """The contents of arrays stay where they are."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler(file, 5, buffer_callback=buffers.append).dump(x)
    return file.getvalue(), [np.asarray(memoryview(buffer).obj) for buffer in buffers]


def of_pickle(x: object) -> Contents:
    old, arrays = _pickled(x, _Pickler)
    plans = list(map(of_array, arrays))

    def snapshot() -> tuple[Matcher, int]:
        tests, sizes = zip(*(plan.snapshot() for plan in plans), strict=True) if plans else ((), ())
        return functools.partial(_has_pickle, old, tests), len(old) + sum(sizes)

    seconds = 5e-5 + 10 * len(old) * _SECONDS_PER_BYTE
    return Contents(seconds + sum(plan.seconds for plan in plans), snapshot)


def _has_pickle(old: bytes, tests: Sequence[Matcher], x: object) -> bool:
    new, arrays = _pickled(x, pickle.Pickler)
    return new == old and all(map(operator.call, tests, arrays))
