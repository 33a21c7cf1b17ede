"""Gaussian filters. Those with integer results are declined: rounding decides how they truncate."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.registry import Array, Function, Operand, Raw, implements_exactly
from tracer.frontend.scipy.ndimage.arguments import (
    Output,
    chosen_axes,
    for_each_axis,
    padding_for,
    period_of,
)
from tracer.frontend.scipy.ndimage.linear import along_axis
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.stencils import extended, total
from tracer.ir import Value

_NO_WIDTH = 1e-15  # SciPy leaves an axis alone up to this sigma
_LARGEST_RADIUS = 2**31


def _with_derivative(bell: Any, z: Any, sigma: Any, order: int) -> Any:
    """The weight for a derivative, by the recurrence of Hermite's polynomials."""
    previous = 0
    for n in range(order):
        previous, bell = bell, (z * bell - n * previous / sigma) / sigma
    return bell


def _within_one_period(offset: Value, n: int, padding: str) -> Value:
    """An offset of at most `n` that reads the same elements."""
    if period := period_of(n, padding):
        offset = ops.remainder(offset, period)
        return ops.select(
            offset > n, offset - period, ops.select(offset < -n, offset + period, offset)
        )
    return ops.select(offset > n, n, ops.select(offset < -n, -n, offset))


def _tap_by_tap(
    x: Array, sigma: Value, order: int, radius: Value, axis: int, mode: str, cval: Operand
) -> Array:
    """For a radius that is only known at run time: a loop with a trip for each weight."""
    n, padding = x.shape[axis], padding_for(mode)
    padded = as_value(extended(x, axis, n, n, padding, cval))

    def add_tap(i: Value, sums: Value, mass: Value) -> list[Value]:
        z = ops.cast(i - radius, sigma.dtype) / sigma
        bell = ops.exp(-0.5 * z * z)
        weight = ops.cast(_with_derivative(bell, z, sigma, order), x.dtype)
        corner = [ops.integer(0)] * x.ndim
        corner[axis] = n + _within_one_period(i - radius, n, padding)
        part = ops.dynamic_slice(padded, *corner, slice_sizes=x.shape)
        return [sums + part * ops.broadcast_to(weight, x.shape), mass + bell]

    zeros = [ops.full(x.shape, 0, x.dtype), ops.full_like(sigma, 0)]
    sums, mass = ops.repeat(2 * radius + 1, zeros, add_tap)
    return fresh(sums) / fresh(ops.cast(mass, x.dtype))


def _along_axis(
    x: Array, axis: int, sigma: Any, order: int, mode: str, radius: Any, cval: Any, truncate: Any
) -> Array:
    if order < 0:
        raise ValueError("order must be non-negative")
    sigma = as_array(sigma).astype(float)
    if radius is None:
        reach = as_array(truncate * sigma + 0.5)
        if not reach.is_known:
            is_valid = (reach > -1) & (reach < _LARGEST_RADIUS)
            reject(~is_valid, "the radius must be a nonnegative integer")
            radius = as_value(np.where(is_valid, reach, 0), dtypes.int64)
            return _tap_by_tap(x, as_value(sigma), order, radius, axis, mode, cval)
        radius = int(reach)
    if not isinstance(radius, numbers.Integral) or int(radius) < 0:
        raise ValueError("the radius must be a nonnegative integer")
    z = np.arange(-int(radius), int(radius) + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    return along_axis(x, _with_derivative(bell / bell.sum(), z, sigma, order), axis, mode, cval)


def _blurred(
    x: Array, axes: Any, sigma: Any, order: Any, mode: Any, radius: Any, cval: Any, truncate: Any
) -> Array:
    options = (for_each_axis(option, len(axes)) for option in (sigma, order, mode, radius))
    for axis, width, *rest in zip(axes, *options, strict=True):
        has_width = as_array(as_array(width) > _NO_WIDTH)
        if not has_width.is_known:
            safe = np.where(has_width, width, 1.0)
            x = np.where(has_width, _along_axis(x, axis, safe, *rest, cval, truncate), x)  # type: ignore[call-arg]
        elif has_width:
            x = _along_axis(x, axis, width, *rest, cval, truncate)  # type: ignore[call-arg]
    return x


@implements_exactly(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    output: Raw = None,
    mode: str = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    out, (axis,) = Output(output, input), chosen_axes(axis, input)
    if out.is_whole:
        return NotImplemented
    reject(sigma == 0, "sigma is zero", ZeroDivisionError)
    x = _along_axis(out.prepared(input), axis, sigma, order, mode, radius, cval, truncate)
    return out.filled_with(x)


@implements_exactly(ndimage.gaussian_filter)
def gaussian_filter(
    input: Array,
    sigma: Raw,
    order: Any = 0,
    output: Raw = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    out, axes = Output(output, input), chosen_axes(axes, input)
    if out.is_whole:
        return NotImplemented
    x = _blurred(out.prepared(input), axes, sigma, order, mode, radius, cval, truncate)
    return out.filled_with(x)


def _implement_derivatives(
    function: Function, order: int, combine: Callable[[list[Array]], Array]
) -> None:
    @implements_exactly(function)
    def derivatives(
        input: Array,
        sigma: Raw,
        output: Raw = None,
        mode: Any = "reflect",
        cval: Operand = 0.0,
        *,
        axes: Any = None,
        truncate: Operand = 4.0,
        radius: Any = None,
    ) -> Array:
        out, axes, every = Output(output, input), chosen_axes(axes, input), range(input.ndim)
        if out.is_whole or (order == 1 and out.dtype.kind == "c"):
            return NotImplemented
        if order == 2 and len(axes) < input.ndim:  # only the Laplacian leaves the others sharp
            by_axis = dict(zip(axes, for_each_axis(sigma, len(axes)), strict=True))
            sigma = [by_axis.get(axis, 0) for axis in every]
        x, terms = out.prepared(input), []
        for axis, boundary in zip(axes, for_each_axis(mode, len(axes)), strict=True):
            orders = [order * (each == axis) for each in every]
            terms.append(_blurred(x, every, sigma, orders, boundary, radius, cval, truncate))
        return out.filled_with(combine(terms) if terms else x)


_implement_derivatives(ndimage.gaussian_laplace, 2, total)
_implement_derivatives(
    ndimage.gaussian_gradient_magnitude, 1, lambda terms: np.linalg.norm(np.stack(terms), axis=0)
)
