"""Resampling an image: at given points, or after a shift, a zoom, a rotation or an affine map."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage, special

from tracer.arrays.conversion import as_array
from tracer.frontend.dispatch import call
from tracer.frontend.registry import Array, Operand, Raw, implements_exactly
from tracer.frontend.scipy.ndimage.arguments import Output, for_each_axis
from tracer.frontend.scipy.ndimage.splines import Spline, prefiltered
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.stencils import total


def _spline(out: Output, x: Array, *options: Any) -> Spline:
    if not x.ndim:
        raise RuntimeError("input and output rank must be > 0")
    return Spline(out.prepared(x), range(x.ndim), *options)


def _rounded_into(out: Output, values: Array) -> Array:
    """Unlike the filters, interpolation rounds and saturates."""
    if out.dtype.kind in "iu":
        limits = np.iinfo(out.dtype)
        values = np.clip(values + np.where(values > 0, 0.5, -0.5), limits.min, limits.max)
    return out.filled_with(values)


def _numbers(given: Any, count: int) -> list[Array]:
    return [as_array(x).astype(float) for x in for_each_axis(given, count)]


def _mapped(matrix: Any, offset: Any, shape: Any) -> list[Array]:
    """The terms are added in SciPy's order, since rounding decides what is outside the image."""
    grids = np.indices(shape, float, sparse=True)
    return [
        total([start, *(x * grid for x, grid in zip(row, grids, strict=True))])
        for row, start in zip(matrix, offset, strict=True)
    ]


@implements_exactly(ndimage.spline_filter1d)
def spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Raw = np.float64, mode: str = "mirror"
) -> Array:
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")
    out = Output(output, input)
    if out.is_whole:
        return NotImplemented
    return out.filled_with(prefiltered(out.prepared(input), order, axis, mode))


@implements_exactly(ndimage.spline_filter)
def spline_filter(
    input: Array, order: int = 3, output: Raw = np.float64, mode: str = "mirror"
) -> Array:
    if not 2 <= order <= 5:
        raise RuntimeError("spline order not supported")
    out = Output(output, input)
    x = out.prepared(input)
    for axis in range(x.ndim):
        x = prefiltered(x, order, axis, mode)
    return NotImplemented if out.is_whole else out.filled_with(x)


@implements_exactly(ndimage.map_coordinates)
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Raw = None,
    order: int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: bool = True,
) -> Array:
    if coordinates.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    if coordinates.ndim < 2 or len(coordinates) != input.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    out = Output(output, input)
    spline = _spline(out, input, order, mode, cval, prefilter)
    return _rounded_into(out, spline.at_points(list(coordinates.astype(float))))


@implements_exactly(ndimage.shift)
def shift(
    input: Array,
    shift: Raw,
    output: Raw = None,
    order: int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: bool = True,
) -> Array:
    out, pairs = Output(output, input), zip(input.shape, _numbers(shift, input.ndim), strict=True)
    spline = _spline(out, input, order, mode, cval, prefilter)
    return _rounded_into(out, spline.on_grid([np.arange(n) - by for n, by in pairs]))


@implements_exactly(ndimage.zoom)
def zoom(
    input: Array,
    zoom: Raw,
    output: Raw = None,
    order: int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """The factors only decide the shape of the result, so they have no derivative."""
    factors = [
        float(x.concrete("the shape of a zoom")) for x in map(as_array, _numbers(zoom, input.ndim))
    ]
    out, grid = Output(output, input), []
    if grid_mode and input.dtype.kind == "c":  # SciPy loses the keyword
        return NotImplemented
    if prefilter and set(factors) == {1}:
        return out.filled_with(input)
    for n, factor in zip(input.shape, factors, strict=True):
        steps = np.arange(count := round(n * factor), dtype=float)
        if grid_mode:
            grid.append((steps + 0.5) * (n / max(count, 1)) - 0.5)
        else:
            grid.append(steps * ((n - 1) / max(count - 1, 1)))
    return _rounded_into(out, _spline(out, input, order, mode, cval, prefilter).on_grid(grid))


@implements_exactly(ndimage.affine_transform)
def affine_transform(
    input: Array,
    matrix: Array,
    offset: Raw = 0.0,
    output_shape: Any = None,
    output: Raw = None,
    order: int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: bool = True,
) -> Array:
    out, rank, matrix = Output(output, input), input.ndim, matrix.astype(float)
    if output_shape is None:
        output_shape = (input if out.array is None else out.array).shape
    if matrix.shape == (rank + 1, rank + 1):
        is_projective = matrix[rank] != np.eye(rank + 1)[rank]
        reject(is_projective, "the last row of the matrix must be (0, ..., 0, 1)")
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape not in ((rank,), (rank, len(output_shape))):
        raise RuntimeError("the affine matrix has the wrong shape")
    spline, offset = _spline(out, input, order, mode, cval, prefilter), _numbers(offset, rank)
    if matrix.ndim == 2:
        return _rounded_into(out, spline.at_points(_mapped(matrix, offset, output_shape)))
    axes = zip(output_shape, matrix, offset, strict=True)
    grid = [(np.arange(n) + start / scale) * scale for n, scale, start in axes]
    return _rounded_into(out, spline.on_grid(grid))


@implements_exactly(ndimage.rotate)
def rotate(
    input: Array,
    angle: Array,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Raw = None,
    order: int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: bool = True,
) -> Array:
    if input.ndim < 2 or len(axes) != 2:
        raise ValueError("a rotation needs an array of at least two axes, and two of those")
    out, axes = Output(output, input), sorted(normalize_axis_tuple(axes, input.ndim))
    # These are exact at right angles, where the edge of the image must stay inside.
    cosine, sine = (call(f, (angle.astype(float),), {}) for f in (special.cosdg, special.sindg))
    matrix = np.stack([cosine, sine, -sine, cosine]).reshape(2, 2)
    plane = shape = np.take(input.shape, axes)
    if reshape:
        extent = as_array((abs(matrix) @ plane + 0.5).astype(int))
        shape = extent.concrete("the shape of a rotation without `reshape=False`")
    offset = (plane - 1) / 2 - matrix @ ((shape - 1) / 2)
    spline = Spline(out.prepared(input), axes, order, mode, cval, prefilter)
    values = spline.at_points(_mapped(matrix, offset, shape.tolist()))
    return _rounded_into(out, np.moveaxis(values, (0, 1), axes))
