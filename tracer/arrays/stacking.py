"""Make one array of a long list, with a few ops for each run of rows or of host values."""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike
from tracer.arrays.conversion import as_array, as_value, astype
from tracer.arrays.integrality import all_of
from tracer.arrays.merged import SENTINELS, Variant, looked_up, tag_among, variants_of
from tracer.arrays.rows import ROWS, Stack
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.ir import Value
from tracer.recording.trace import current_scope

_SEQUENCES = (list, tuple, deque)
_MANY = 8


def is_numeric(x: Any) -> bool:
    is_array = type(x) is np.ndarray or issubclass(type(x), np.generic)
    return (
        type(x) in PYTHON_NUMBERS
        or isinstance(x, ArrayLike)
        or (is_array and x.dtype in dtypes.KINDS)
    )


class _Run(NamedTuple):
    """Neighbours in a list: rows of one stack, host values of one class, or one other stand-in."""

    items: list[Any]
    stack: Stack | None = None

    def taken_from(self, whole: Value) -> Value:
        at = np.fromiter(map(operator.attrgetter("position"), self.items), np.int64)
        if (np.diff(at) == 1).all():
            rest = whole.shape[1:]
            return ops.window(whole, (int(at[0]), *(0 for _ in rest)), (len(at), *rest))
        return ops.gather(whole, as_value(at), axes=(0,))


def _alone(item: Any) -> _Run:
    return _Run([item])


def _runs(items: Sequence[Any]) -> Iterator[_Run]:
    for cls, group in itertools.groupby(items, type):
        if cls in ROWS:
            for stack, rows in itertools.groupby(group, operator.attrgetter("stack")):
                run = _Run(list(rows), stack)
                yield from [run] if stack.is_uniform else map(_alone, run.items)
        elif issubclass(cls, ArrayLike):
            yield from map(_alone, group)
        else:
            yield _Run(list(group))


def samples(items: Sequence[Any]) -> list[Any]:
    """One item at least of each type, shape, memory order and variant."""
    found: dict[Any, Any] = {}
    for run, stack in _runs(items):
        first = run[0]
        if stack or isinstance(first, ArrayLike):
            found[id(stack or first)] = first
        elif type(first) is np.ndarray:
            found.update(zip(map(operator.attrgetter("shape", "dtype", "strides"), run), run))  # noqa: B905
        else:
            is_plain = SENTINELS.isdisjoint(map(id, run))
            for x in run[:1] if is_plain else run:
                found[type(x), id(x) in SENTINELS and id(x)] = x
    return list(found.values())


def stacked(items: Sequence[Any], dtype: DType) -> Value:
    """Of numbers or arrays of one shape."""
    if not any(issubclass(cls, ArrayLike) for cls in set(map(type, items))):
        return _of_host(items, dtype)
    parts = []
    for run in _runs(items):
        if run.stack:
            parts.append(astype(run.taken_from(run.stack.array.read()), dtype))
        elif isinstance(x := run.items[0], ArrayLike):
            parts.append(ops.reshaped(as_value(x, dtype), (1, *x.shape)))
        else:
            parts.append(_of_host(run.items, dtype))
    return ops.concatenate(*parts, dimension=0) if parts[1:] else parts[0]


def _of_host(items: Sequence[Any], dtype: DType) -> Value:
    return as_value(current_scope().trace.inputs.interned(np.array(items, dtype)))


def tags_of(items: Sequence[Any], variants: Sequence[Variant]) -> Value:
    """For each number, the position of its variant."""
    parts = []
    for run in _runs(items):
        if run.stack and run.stack.tags is not None:
            positions = list(map(variants.index, run.stack.variants))
            parts.append(looked_up(positions, run.taken_from(run.stack.tags.read())))
        elif isinstance(run.items[0], ArrayLike):
            parts.append(ops.broadcast_to(tag_among(variants, run.items[0]), (len(run.items),)))
        else:
            tags = [variants.index(variants_of(x)[0]) for x in run.items]
            parts.append(_of_host(tags, dtypes.int32))
    return ops.concatenate(*parts, dimension=0)


def _holds_rows(items: Any, depth: int = 0) -> bool:
    if type(items) in ROWS:
        return True
    if not isinstance(items, _SEQUENCES) or not items or depth > 3:
        return False
    some = items if len(items) < _MANY else (items[0], items[len(items) // 2], items[-1])
    return any(_holds_rows(x, depth + 1) for x in some)


def _whole(items: Sequence[Any]) -> Value | None:
    """`np.array(items)`; None if they are not alike."""
    kinds = samples(items)
    if all(isinstance(x, _SEQUENCES) for x in kinds) and len(set(map(len, items))) == 1:
        columns = [x for x in map(_whole, zip(*items, strict=True)) if x is not None]
        if len(columns) < len(items[0]) or len({x.shape for x in columns}) != 1:
            return None
        dtype, (count, *shape) = np.result_type(*(x.dtype for x in columns)), columns[0].shape
        slabs = (ops.reshaped(astype(x, dtype), (count, 1, *shape)) for x in columns)
        return ops.concatenate(*slabs, dimension=1)
    if not all(map(is_numeric, kinds)):
        return None
    types = {x.type if isinstance(x, ArrayLike) else as_array(x).type for x in kinds}
    if len({type.shape for type in types}) > 1:
        return None
    return stacked(items, np.result_type(*(type.dtype for type in types)))


def packed(x: Any) -> Any:
    """`x`, with an array for each long list of rows in it."""
    if type(x) not in _SEQUENCES or not _holds_rows(x):
        return x
    if len(x) < _MANY or (type(x[0]) in _SEQUENCES and len(x[0]) > len(x)):
        return (tuple if type(x) is tuple else list)(map(packed, x))
    whole = _whole(x)
    if whole is None:
        return x
    array = fresh(whole)
    array.buffer.is_integral_if = _are_integers(x) if whole.kind == "f" else None
    return array


def _are_integers(items: Sequence[Any]) -> Value | None:
    """Whether Python has only integers in a list that `_whole` accepts. None if it never has."""
    kinds = samples(items)
    if isinstance(kinds[0], _SEQUENCES):
        found = [x for x in map(_are_integers, zip(*items, strict=True)) if x is not None]
        return all_of(found) if len(found) == len(kinds[0]) else None
    variants = list(dict.fromkeys(variant for x in kinds for variant in variants_of(x)))
    if not all(any(variant.is_integral for variant in variants_of(x)) for x in kinds):
        return None
    is_float = looked_up([int(not x.is_integral) for x in variants], tags_of(items, variants))
    return ~ops.any_true(ops.equal(is_float, 1))
