"""Integers that decide a shape: which are left open, and how large those can be."""

from __future__ import annotations

import operator
from typing import Any

from tracer.arrays import lengths
from tracer.arrays.alignment import OF_OPERANDS, matched
from tracer.arrays.base import ArrayLike
from tracer.arrays.bounded import extents_of, is_bounded, may_vary, padded_of
from tracer.arrays.conversion import as_value
from tracer.arrays.extents import Selection, packed
from tracer.arrays.lengths import Index
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.ir import Value
from tracer.recording.enumeration import greatest, rounded_up
from tracer.recording.trace import current_scope

_FEW, _MANY = 8, 2**12
_MOST_CASES = 2**16


def is_open(x: Any) -> bool:
    """Whether `x` is a traced array or number that a shape may depend on."""
    if is_bounded(x):
        return True
    return isinstance(x, ArrayLike) and not x.is_known and may_vary(x.as_traced().read())


def is_traced_integer(x: Any) -> bool:
    is_number = isinstance(x, ArrayLike) and not x.is_known and not x.ndim
    return is_number and x.dtype.kind in "iu" and x.dtype != "uint64"


def is_open_integer(x: Any) -> bool:
    return is_traced_integer(x) and is_open(x)


def has_open_integer(x: Any) -> bool:
    return any(map(has_open_integer, x)) if type(x) in (tuple, list) else is_open_integer(x)


def as_index(x: Any) -> Index:
    if not is_traced_integer(x):
        return operator.index(x)
    value = as_value(x, dtypes.int64)
    found = None if may_vary(value) else current_scope().trace.find_now(value, "")
    return lengths.folded(value) if found is None else int(found)


def room_for(length: Value, size: int) -> int:
    """A bound for this call, if `size` elements are worth computing `length` for; else `size`."""
    found = current_scope().trace.find_now(length, "") if size > _MANY else None
    return size if found is None else rounded_up(int(found))


def without_much_padding(a: Traced) -> Traced:
    """For a new selection, of which all later work would otherwise cost the whole array."""
    own, size = list(extents_of(a)), padded_of(a).size
    for axis, extent in enumerate(own):
        if isinstance(extent, Selection):
            room = room_for(lengths.as_ir(extent.length), size)
            own[axis] = packed(extent.length, room) if 2 * room <= extent.bound else extent
    return a if tuple(own) == extents_of(a) else matched(a, own, OF_OPERANDS)


def longest(length: Index, most: int, cases: int = 0) -> int:
    """A bound for `length`, which is `most` at worst. Trying `cases` cases is not too dear."""
    most = min(most, lengths.interval(length).high)
    if isinstance(length, Value) and most > _FEW:
        most = min(most, room_for(length, most))
        found = greatest(length, max(cases, _MOST_CASES))
        most = most if found is None else min(most, found)
    return max(most, 0)
