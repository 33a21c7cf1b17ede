"""Arrays as sets. What a set keeps is a selection of the sorted elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.frontend import native
from tracer.frontend.registry import Array, Function, implements_exactly
from tracer.recording.trace import lacks_values

_FEW = 64


def _is_member(x: Array, members: Array) -> Array:
    members = members.reshape(-1)
    if members.size <= _FEW:
        return np.any(x[..., None] == members, -1)
    table = np.sort(members)
    return np.take(table, np.searchsorted(table, x), mode="clip") == x


@implements_exactly(np.isin)
def isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    np.isin(np.zeros(1, element.dtype), np.zeros(1, test_elements.dtype), kind=kind)
    return np.where(_is_member(element, test_elements), not invert, bool(invert))


def _runs(a: Array, equal_nan: bool = True) -> tuple[Array, Array, Array]:
    """The order that sorts the elements; those, sorted; and which begin a run of equal ones."""
    order = np.argsort(a, None)
    ranked = np.take(a, order)
    differs = ranked[1:] != ranked[:-1]
    if equal_nan:
        differs &= ~np.isnan(ranked[:-1])
    return order, ranked, np.concatenate([np.ones(min(a.size, 1), bool), differs])


def _unique_of_any_length(ar: Array, equal_nan: bool) -> tuple[Array, ...]:
    order, ranked, is_first = _runs(ar, equal_nan)
    groups = np.cumsum(is_first) - 1
    counts = np.searchsorted(groups, groups, "right") - np.arange(ar.size)
    inverse = groups[np.argsort(order)].reshape(ar.shape)
    return ranked[is_first], order[is_first], inverse, counts[is_first]


@implements_exactly(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if lacks_values() and axis is None and ar.size and not ar.is_known:
        values, *extras = _unique_of_any_length(ar, equal_nan)
    else:
        contents = ar.concrete("the length of `np.unique`")
        options = {"axis": axis, "equal_nan": equal_nan}
        _, *extras = native.call(np.unique, (contents, True, True, True), options)
        values = np.take(ar, extras[0], axis)
    wanted = return_index, return_inverse, return_counts
    extras = [x for x, is_wanted in zip(extras, wanted, strict=True) if is_wanted]
    return (values, *extras) if extras else values


def _implement_unique(function: Function, *wanted: bool) -> None:
    @implements_exactly(function)
    def standard_unique(x: Array) -> Any:
        found = unique(x, *wanted, equal_nan=False)
        return type(function(np.empty(0)))(*found) if wanted else found


_implement_unique(np.unique_values)
_implement_unique(np.unique_inverse, False, True)
_implement_unique(np.unique_counts, False, False, True)
_implement_unique(np.unique_all, True, True, True)


@implements_exactly(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(as_array(np.concatenate([ar1, ar2], None)))


@implements_exactly(np.intersect1d)
def intersect1d(
    ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    order, ranked, is_first = _runs(ar1.astype(np.result_type(ar1, ar2)))
    is_common = is_first & _is_member(ranked, ar2)
    if not return_indices:
        return ranked[is_common]
    other_order, other, _ = _runs(ar2)
    places = np.take(other_order, np.searchsorted(other, ranked), mode="clip")
    return ranked[is_common], order[is_common], places[is_common]


@implements_exactly(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    _, elements, is_first = (None, ar1.reshape(-1), True) if assume_unique else _runs(ar1)
    return elements[is_first & ~_is_member(elements, ar2)]


@implements_exactly(np.setxor1d)
def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    _, first, is_first = _runs(ar1)
    _, second, is_second = _runs(ar2)
    is_alone = [is_first & ~_is_member(first, ar2), is_second & ~_is_member(second, ar1)]
    order, ranked, _ = _runs(np.concatenate([first, second]))
    return ranked[np.concatenate(is_alone)[order]]
