"""Interpolation on a rectilinear grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from tracer.arrays.conversion import as_array, result_type
from tracer.frontend.registry import Array, Raw, Returns, implements, implements_method
from tracer.frontend.scipy.interpolate import basis, bsplines, collocation, cubics, fields, fitpack
from tracer.frontend.scipy.interpolate.basis import Stencil, padded
from tracer.frontend.scipy.operands import corrected, doubles, from_host, reject
from tracer.ir import Tensor

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_LEGACY_DEGREES = {f"{name}_legacy": k for name, k in _DEGREES.items()}


def _ascending(points: Any, values: Array) -> tuple[tuple[Array, ...], Array]:
    grid = []
    for axis, x in enumerate(map(doubles, points)):
        descends = as_array(x[-1] < x[0])
        if not descends.is_known or descends.known():
            x, values = (np.where(descends, np.flip(a, i), a) for a, i in [(x, 0), (values, axis)])
        cause = f"The points in dimension {axis} must be strictly ascending or descending"
        reject(~(np.diff(x) > 0), cause)
        grid.append(x)
    return tuple(grid), values


def _spline(
    grid: Sequence[Array], values: Array, method: str, solver: Any = None, solver_args: Any = None
) -> Any:
    """SciPy's usual solver stops at about five digits. To agree with it, it supplies the values."""
    degrees = (_DEGREES[method],) * len(grid)
    knots, c = collocation.on_grid(grid, doubles(values), degrees)

    def by_scipy(values: Any, *grid: Any) -> Any:
        options = {"solver": solver, "solver_args": solver_args}
        return RegularGridInterpolator(grid, values, method, **options)._spline.c

    if solver is not spsolve:
        c = corrected(c, from_host(by_scipy, Tensor(c.shape, c.dtype), values, *grid))
    return bsplines.tensor_product(knots, c, degrees)


@implements_method(RegularGridInterpolator, "__init__", on_host=True)
def initialise(
    self: Any,
    points: Raw,
    values: Array,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Raw = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> None:
    is_spline = method in _DEGREES
    values = values.astype(result_type(values, 1.0), copy=False)
    template = RegularGridInterpolator(
        [np.arange(x.size).reshape(x.shape) for x in map(as_array, points)],
        np.zeros(values.shape, values.dtype),
        "linear" if is_spline else method,
        bounds_error,
        None if fill_value is None else np.zeros((), as_array(fill_value).dtype),
        **({} if is_spline else {"solver": solver, "solver_args": solver_args}),
    )
    grid, values = _ascending(points, values)
    fields.initialise(self, template, grid=grid, values=values, fill_value=fill_value)
    self.method = method
    if is_spline:
        self._spline = _spline(grid, values, method, solver, solver_args)


def coordinates(xi: Any, count: int) -> Array:
    """The points, with their coordinates along the last axis."""
    if isinstance(xi, tuple) and len(xi) > 1:
        xi = doubles(np.stack(np.broadcast_arrays(*map(doubles, xi)), -1))
    else:
        xi = doubles(xi[0] if isinstance(xi, tuple) else xi)
        xi = xi.reshape(-1, count) if xi.ndim == 1 else xi
    if xi.shape[-1] != count:
        raise ValueError(f"the points have dimension {xi.shape[-1]}, and the grid has {count}")
    return xi


def _cell(points: Array, x: Array) -> tuple[Array, Array]:
    """The cell that `x` is in, and how far across it."""
    first = basis.interval_of(x, points)
    if len(points) == 1:
        return first, np.zeros_like(x)
    return first, (x - points[first]) / np.diff(points)[first]


def _linear(points: Array, x: Array) -> Stencil:
    first, share = _cell(points, x)
    return np.stack([first, np.minimum(first + 1, len(points) - 1)]), np.stack([1 - share, share])


def _nearest(points: Array, x: Array) -> Array:
    first, share = _cell(points, x)
    return first + (share > 0.5)


def _monotone(grid: Sequence[Array], values: Array, xs: Sequence[Array]) -> Array:
    """An axis at a time, from the last. Its slopes are not linear, so each point has its own."""
    lanes = np.zeros(len(xs[0]), int)
    values = doubles(values)[None]
    for axis in reversed(range(len(grid))):
        points, x, y = grid[axis], xs[axis], np.moveaxis(values, axis + 1, 0)
        slopes = cubics.monotone_slopes(*cubics.secants(points, y))
        first = basis.interval_of(x, points)
        c = cubics.hermite_coefficients(points, y, slopes)[:, first, lanes]
        values, lanes = basis.power_sum(c, x - points[first]), np.arange(len(x))
    return values


def _inside(self: Any, grid: Any, values: Array, xi: Array, method: str, nu: Any) -> Array:
    axes = list(zip(grid, xi.T, strict=True))
    if method == "linear":
        return basis.combined(values, [_linear(*axis) for axis in axes])
    if method == "nearest":
        return values[tuple(_nearest(*axis) for axis in axes)]
    if method in _DEGREES:
        spline = self._spline if method == self.method else _spline(grid, values, method)
        return bsplines.tensor_product_at(spline, xi, nu)
    self._validate_grid_dimensions([range(len(x)) for x in grid], method)
    if method == "pchip":
        return _monotone(grid, values, xi.T).astype(values.dtype)
    degrees = (_LEGACY_DEGREES[method],) * len(grid)
    spline = bsplines.tensor_product(*collocation.on_grid(grid, doubles(values), degrees), degrees)
    return bsplines.tensor_product_at(spline, xi, None).astype(values.dtype)


def _filled(self: Any, grid: Any, xi: Array, values: Array) -> Array:
    lows, highs = (doubles([points[end] for points in grid]) for end in (0, -1))
    if self.bounds_error:
        reject(~((lows <= xi) & (xi <= highs)), "One of the requested xi is out of bounds")
        return values
    if self.fill_value is not None:
        is_outside = padded(np.any(basis.is_outside(xi, lows, highs), -1), values.ndim)
        values = np.where(is_outside, as_array(self.fill_value).astype(values.dtype), values)
    return np.where(padded(np.any(np.isnan(xi), -1), values.ndim), np.nan, values)


@implements_method(RegularGridInterpolator, "__call__", on_host=True)
def call(self: Any, xi: Raw, method: str | None = None, *, nu: Any = None) -> Array:
    method = method or self.method
    if method not in self._ALL_METHODS or (nu is not None and method not in _DEGREES):
        raise ValueError(f"Method '{method}' is not defined, or has no derivatives")
    grid, values = fields.read(self, "grid"), fields.read(self, "values")
    xi = coordinates(xi, len(grid))
    flat = xi.reshape(-1, len(grid))
    result = _filled(self, grid, flat, _inside(self, grid, values, flat, method, nu))
    return result.reshape(xi.shape[:-1] + values.shape[len(grid) :]).copy()


@implements(interpolate.interpn, returns=Returns.EXACT, on_host=True)
def interpn(
    points: Raw,
    values: Array,
    xi: Raw,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Raw = np.nan,
) -> Array:
    self = object.__new__(RegularGridInterpolator)
    if method != "splinef2d":
        initialise(self, points, values, method, bounds_error, fill_value)
        return call(self, xi)
    if (len(points), values.ndim) != (2, 2) or (fill_value is None and not bounds_error):
        raise ValueError("splinef2d needs scalars on a 2-dimensional grid, and cannot extrapolate")
    initialise(self, points, values, "linear", bounds_error, fill_value)
    grid, xi = fields.read(self, "grid"), coordinates(xi, 2)
    surface = object.__new__(interpolate.RectBivariateSpline)
    fitpack.rectangular(surface, doubles(points[0]), doubles(points[1]), values)
    return _filled(self, grid, xi, fitpack.ev(surface, xi[..., 0], xi[..., 1]))
