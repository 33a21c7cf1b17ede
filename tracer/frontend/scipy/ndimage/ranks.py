"""Filters that choose an element of each neighbourhood: by rank, or the greatest or least."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import ndimage

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array, Function, Operand, Raw, implements_exactly
from tracer.frontend.scipy.ndimage.arguments import (
    Output,
    chosen_axes,
    for_each_axis,
    mirrored_origins,
    on_all_axes,
    with_margins,
)


def _neighbours(x: Array, footprint: Any, origins: Any, mode: Any, cval: Operand) -> Array:
    """The elements under the footprint, along a new last axis."""
    padded = with_margins(x, footprint.shape, origins, mode, cval)
    strides = np.cumprod([1, *padded.shape[:0:-1]])[::-1]
    corners = fresh(ops.positions((padded.size,), 0)).reshape(padded.shape)
    places = corners[*map(slice, x.shape), None] + np.argwhere(footprint) @ strides
    return fresh(ops.gather(as_value(padded.reshape(-1)), as_value(places), axes=(0,)))


def _footprint(size: Any, footprint: Any, count: int) -> Any:
    if footprint is None and size is None:
        raise RuntimeError("no footprint or filter size provided")
    if footprint is None:
        return np.ones(for_each_axis(size, count), bool)
    if not np.any(footprint):
        raise ValueError("the footprint is empty")
    return np.asarray(footprint, bool)


def _of_rank(rank: int, neighbours: Array) -> Array:
    count = neighbours.shape[-1]
    if not -count <= rank < count:
        raise RuntimeError("rank not within filter footprint size")
    if rank % count in (0, count - 1):
        return (np.max if rank % count else np.min)(neighbours, axis=-1)
    return np.sort(neighbours)[..., rank]


def _at_percentile(percentile: float, neighbours: Array) -> Array:
    percentile, count = percentile + 100 * (percentile < 0), neighbours.shape[-1]
    if not 0 <= percentile <= 100:
        raise RuntimeError("invalid percentile")
    return _of_rank(min(int(count * percentile / 100), count - 1), neighbours)


def _filter(
    choose: Function,
    is_separable: bool,
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    if input.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    out, x, axes = Output(output, input), fresh(as_value(input)), chosen_axes(axes, input)
    if x.dtype.kind != "f" and "constant" in str(mode):  # `cval` need not be of that type
        x = x.astype(float)
    footprint = _footprint(size, footprint, len(axes))
    passes = [(footprint, origin, axes, mode)]
    if is_separable and footprint.all():
        options = (for_each_axis(o, len(axes)) for o in (footprint.shape, origin, axes, mode))
        passes = [(np.ones(n, bool), *rest) for n, *rest in zip(*options, strict=True) if n > 1]
    for *kernel, boundary in passes:
        x = choose(_neighbours(x, *on_all_axes(*kernel, x), boundary, cval))  # type: ignore[call-arg]
    return out.filled_with(x)


def _implement_extreme(one: Function, many: Function, rank: int) -> None:
    extreme = functools.partial(_filter, functools.partial(_of_rank, rank), True)

    @implements_exactly(one)
    def one_axis(
        input: Array,
        size: int,
        axis: int = -1,
        output: Raw = None,
        mode: str = "reflect",
        cval: Operand = 0.0,
        origin: int = 0,
    ) -> Array:
        if size < 1:
            raise RuntimeError("incorrect filter size")
        return extreme(input, size, None, output, mode, cval, origin, axes=axis)

    _implement_filter(many, extreme)


def _implement_filter(function: Function, apply: Function) -> None:
    @implements_exactly(function)
    def any_axes(
        input: Array,
        size: Any = None,
        footprint: Any = None,
        output: Raw = None,
        mode: Any = "reflect",
        cval: Operand = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        return apply(input, size, footprint, output, mode, cval, origin, axes=axes)


_implement_extreme(ndimage.minimum_filter1d, ndimage.minimum_filter, 0)
_implement_extreme(ndimage.maximum_filter1d, ndimage.maximum_filter, -1)
median_filter = functools.partial(_filter, functools.partial(_at_percentile, 50), False)
_implement_filter(ndimage.median_filter, median_filter)


@implements_exactly(ndimage.rank_filter)
def rank_filter(
    input: Array,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    choose = functools.partial(_of_rank, rank)
    return _filter(choose, False, input, size, footprint, output, mode, cval, origin, axes=axes)


@implements_exactly(ndimage.percentile_filter)
def percentile_filter(
    input: Array,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    choose = functools.partial(_at_percentile, percentile)
    return _filter(choose, False, input, size, footprint, output, mode, cval, origin, axes=axes)


def _implement_morphology(function: Function, is_dilation: bool) -> None:
    @implements_exactly(function)
    def morphology(
        input: Array,
        size: Any = None,
        footprint: Any = None,
        structure: Array = None,
        output: Raw = None,
        mode: Any = "reflect",
        cval: Operand = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        count, is_flat = len(chosen_axes(axes, input)), structure is None
        if size is None and footprint is None and is_flat:
            raise ValueError("size, footprint or structure must be given")
        if not is_flat and input.dtype.kind != "f":
            return NotImplemented
        footprint = _footprint(size if is_flat else structure.shape, footprint, count)
        if is_dilation:
            footprint, origins = np.flip(footprint), for_each_axis(origin, count)
            origin = mirrored_origins(footprint.shape, origins)

        def choose(x: Array) -> Array:
            if not is_flat:
                x = x + (np.flip(structure) if is_dilation else -structure)[footprint]
            return _of_rank(-1 if is_dilation else 0, x)

        return _filter(
            choose, is_flat, input, None, footprint, output, mode, cval, origin, axes=axes
        )


_implement_morphology(ndimage.grey_erosion, is_dilation=False)
_implement_morphology(ndimage.grey_dilation, is_dilation=True)
