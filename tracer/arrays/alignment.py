"""Bring the elements of bounded arrays into the same positions, and check their lengths."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays import extents, lengths
from tracer.arrays.bounded import extents_of, new_array, padded_of
from tracer.arrays.extents import Extent, Extents, Selection, fixed, is_fixed, is_unit, moved
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.lengths import are_equal, as_ir
from tracer.arrays.traced import Traced, fresh
from tracer.base.dtypes import DType
from tracer.ir import Shape, Value
from tracer.ops import Labels
from tracer.recording.trace import current_scope, raise_if

_MOST_PADDED, _MOST_PADDED_IN_A_TRIAL = 2**20, 2**26


class Mismatch(NamedTuple):
    """NumPy's error for lengths that differ. `{}` stands for the offending one."""

    error: type[Exception]
    cause: str


OF_OPERANDS = Mismatch(ValueError, "operands could not be broadcast together: one has length {}")
OF_A_STORE = Mismatch(ValueError, "could not broadcast input array of length {} into this shape")


def bounds_of(target: Iterable[Extent]) -> Shape:
    return tuple([extent.bound for extent in target])


def require_length(
    own: Extent, wanted: Extent, mismatch: Mismatch, *, or_else: int | None = None
) -> None:
    if are_equal(own.length, wanted.length) or (is_fixed(own) and own.length == or_else):
        return
    if is_fixed(own) and is_fixed(wanted):
        raise mismatch.error(mismatch.cause.format(own.length))
    length = as_ir(own.length)
    differs = ops.not_equal(length, as_ir(wanted.length))
    raise_if(
        differs if or_else is None else differs & ops.not_equal(length, or_else), *mismatch, length
    )


def common_extent(candidates: Iterable[Extent]) -> Extent:
    """The one to which all broadcast, if they do."""
    common: Extent = fixed(1)
    for other in candidates:
        if is_unit(other) or (is_fixed(common) and not is_unit(common)):
            continue
        if is_unit(common) or is_fixed(other):
            common = other
        elif not are_equal(common.length, other.length):
            first, second = as_ir(common.length), as_ir(other.length)
            length = ops.select(ops.equal(first, 1), second, first)
            common = extents.packed(length, max(common.bound, other.bound))
        elif isinstance(other, Selection) and not isinstance(common, Selection):
            common = other
    return common


def common_extents(operands: Iterable[Any]) -> Extents:
    every = list(map(extents_of, operands))
    return tuple(
        common_extent(own[axis] for own in every if len(own) >= -axis)
        for axis in range(-max(map(len, every)), 0)
    )


def _stretched(x: Value, axis: int, own: Extent, wanted: Extent, mismatch: Mismatch) -> Value:
    """`x`, laid out as `wanted` along `axis`. A fixed length of 1 is left to broadcast."""
    if is_unit(own):
        return x
    require_length(own, wanted, mismatch, or_else=1)
    result = moved(x, axis, own, wanted)
    low, high = lengths.interval(own.length)
    if not low <= 1 <= high or are_equal(own.length, wanted.length):
        return result
    first = ops.broadcast_to(moved(x, axis, own, fixed(1)), result.shape)
    is_single = ops.broadcast_to(ops.equal(as_ir(own.length), 1), result.shape)
    return ops.select(is_single, first, result)


def aligned(x: Any, target: Sequence[Extent], mismatch: Mismatch = OF_OPERANDS) -> Any:
    """A plain operand in place of `x`, which broadcasts to the padded shape of `target`."""
    own, padded = extents_of(x), padded_of(x)
    pairs = list(zip(own, target[len(target) - len(own) :], strict=True))
    if all(is_unit(mine) or extents.are_alike(mine, wanted) for mine, wanted in pairs):
        return padded
    value = padded.read()
    for axis, (mine, wanted) in enumerate(pairs):
        value = _stretched(value, axis, mine, wanted, mismatch)
    return fresh(value)


def matched(a: Traced, target: Sequence[Extent], mismatch: Mismatch) -> Traced:
    """A copy that is laid out as `target`, whose lengths it must have."""
    value = padded_of(a).read()
    for axis, (mine, wanted) in enumerate(zip(extents_of(a), target, strict=True)):
        require_length(mine, wanted, mismatch)
        value = moved(value, axis, mine, wanted)
    return new_array(value, target, a.order)


def packed(a: Traced, axis: int) -> Traced:
    """A copy with all the padding along `axis` at the end."""
    own = list(extents_of(a))
    own[axis] = extents.packed(own[axis].length, own[axis].bound)
    return matched(a, own, OF_OPERANDS)


def as_factors(
    operands: Sequence[Traced], labels: Sequence[Labels], output: Labels
) -> tuple[list[Traced], list[Extent]] | None:
    """Plain operands for a product, and the extents of its result; None if that is wasteful.

    All padding becomes zero, since a product would spread a NaN from either side.
    """
    named = [dict(zip(own, extents_of(x))) for x, own in zip(operands, labels)]  # noqa: B905
    every = dict.fromkeys(label for own in labels for label in own)
    common = {label: common_extent(own[label] for own in named if label in own) for label in every}
    result = [common[label] for label in output]
    if is_wasteful(result, operands):
        return None
    factors = []
    for x, own in zip(operands, named, strict=True):
        target = tuple(mine if is_unit(mine) else common[label] for label, mine in own.items())
        factors.append(fresh(extents.with_padding(aligned(x, target).read(), target, 0)))
    return factors, result


def neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    """The number that changes no sum, maximum or minimum."""
    if ufunc in (np.add, np.subtract):
        return 0
    is_maximum = ufunc in (np.maximum, np.fmax)
    if dtype.kind in "biu":
        limits = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return limits[not is_maximum]
    return np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if is_maximum else np.inf


def order_of_result(operands: Iterable[Any], ndim: int) -> Order:
    is_plain = all(x.is_c_ordered for x in operands if isinstance(x, Traced))
    return C_ORDER[ndim] if is_plain else None


def elementwise(function: Callable[..., Value], *operands: Any) -> Traced:
    """Apply `function`, which emits ops for operands of one shape, to arrays of any kind."""
    target = common_extents(operands)
    values = [ops.broadcast_to(aligned(x, target).read(), bounds_of(target)) for x in operands]
    return new_array(function(*values), target, order_of_result(operands, len(target)))


def is_wasteful(target: Iterable[Extent], operands: Iterable[Any]) -> bool:
    """As a table of all pairs of two small selections is, if their lengths can be computed."""
    largest = max((math.prod(bounds_of(extents_of(x))) for x in operands), default=0)
    trace = current_scope().trace
    most = max(_MOST_PADDED_IN_A_TRIAL if trace.trials else _MOST_PADDED, 8 * largest)
    is_large = math.prod(bounds_of(target := list(target))) > most
    return is_large and not all(map(is_fixed, target)) and trace.has_all_values


def ignoring_padding() -> contextlib.AbstractContextManager[None]:
    """The adjoint of padding is zero, and only strong zeros keep it so beside a NaN."""
    scope = current_scope()
    has_them = scope.settings().config.strong_zero
    return contextlib.nullcontext() if has_them else scope.configured(strong_zero=True)
