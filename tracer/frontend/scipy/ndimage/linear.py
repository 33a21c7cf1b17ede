"""Linear filters with given weights, and those for means and differences."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from tracer import ops
from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function, Operand, Raw, implements_exactly
from tracer.frontend.scipy.ndimage.arguments import (
    Output,
    chosen_axes,
    for_each_axis,
    mirrored_origins,
    on_all_axes,
    with_margins,
)
from tracer.frontend.scipy.operands import held
from tracer.frontend.scipy.stencils import correlated, total


def along_axis(
    x: Array, weights: Any, axis: int, mode: Any, cval: Operand, origin: int = 0
) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    window = ops.replaced((1,) * x.ndim, axis, len(weights))
    padded = with_margins(x, window, ops.replaced((0,) * x.ndim, axis, origin), mode, cval)
    return correlated(padded, as_array(weights).astype(x.dtype).reshape(window))


def _is_sensitive(out: Output, weights: Array) -> bool:
    """Whether the order of a sum could decide which integer it is truncated to."""
    if not out.is_whole or weights.dtype.kind in "biu":
        return False
    return not (weights.is_known and (weights.known() * 1024 % 1 == 0).all())


def _without_tiny(weights: Array) -> Array:
    """SciPy drops these in several dimensions. Any visible change brings one back."""
    is_tiny = abs(weights) <= np.finfo(float).eps
    if weights.is_known:
        return np.where(is_tiny, 0, weights)
    return weights - held(np.where(is_tiny, weights, 0))


def _implement_products(one: Function, many: Function, flips: bool) -> None:
    def oriented(weights: Array, origins: list[int]) -> tuple[Array, list[int]]:
        if not flips:
            return weights.conj(), origins
        return np.flip(weights), mirrored_origins(weights.shape, origins)

    @implements_exactly(one)
    def one_axis(
        input: Array,
        weights: Array,
        axis: int = -1,
        output: Raw = None,
        mode: str = "reflect",
        cval: Operand = 0.0,
        origin: int = 0,
    ) -> Array:
        out = Output(output, input, weights)
        if weights.ndim != 1 or not weights.size:
            raise RuntimeError("no filter weights given")
        if _is_sensitive(out, weights):
            return NotImplemented
        weights, (origin,) = oriented(weights.astype(out.working), [origin])
        return out.filled_with(along_axis(out.prepared(input), weights, axis, mode, cval, origin))

    @implements_exactly(many)
    def any_axes(
        input: Array,
        weights: Array,
        output: Raw = None,
        mode: str = "reflect",
        cval: Operand = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        out = Output(output, input, weights)
        if _is_sensitive(out, weights):
            return NotImplemented
        weights = _without_tiny(weights.astype(out.working))
        weights, origins = oriented(*on_all_axes(weights, origin, axes, input))
        padded = with_margins(out.prepared(input), weights.shape, origins, mode, cval)
        return out.filled_with(correlated(padded, weights, skips_zeros=True))


_implement_products(ndimage.correlate1d, ndimage.correlate, flips=False)
_implement_products(ndimage.convolve1d, ndimage.convolve, flips=True)


@implements_exactly(ndimage.uniform_filter)
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    out, axes = Output(output, input), chosen_axes(axes, input)
    if out.is_whole:
        return NotImplemented
    x, options = out.prepared(input), (for_each_axis(o, len(axes)) for o in (size, mode, origin))
    for axis, width, boundary, shift in zip(axes, *options, strict=True):
        if width > 1:
            x = along_axis(x, np.ones(int(width)), axis, boundary, cval, shift) / int(width)
    return out.filled_with(x)


@implements_exactly(ndimage.uniform_filter1d)
def uniform_filter1d(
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
    return uniform_filter(input, size, output, mode, cval, origin, axes=axis)


@implements_exactly(ndimage.laplace)
def laplace(
    input: Array,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    *,
    axes: Any = None,
) -> Array:
    out, axes = Output(output, input), chosen_axes(axes, input)
    x, pairs = out.prepared(input), zip(axes, for_each_axis(mode, len(axes)), strict=True)
    terms = [along_axis(x, [1, -2, 1], *pair, cval).astype(out.dtype) for pair in pairs]
    return out.filled_with(total(terms) if terms else x)


def _implement_edges(function: Function, smoothing: list[int]) -> None:
    @implements_exactly(function)
    def edges(
        input: Array, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0
    ) -> Array:
        out, axis = Output(output, input), normalize_axis_index(axis, input.ndim)
        x, modes = input, for_each_axis(mode, input.ndim)
        for each in (axis, *ops.other_axes(input.ndim, (axis,))):
            weights = [-1, 0, 1] if each == axis else smoothing
            x = along_axis(out.prepared(x), weights, each, modes[each], cval).astype(out.dtype)
        return out.filled_with(x)


_implement_edges(ndimage.sobel, [1, 2, 1])
_implement_edges(ndimage.prewitt, [1, 1, 1])
