"""`interp1d`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import interp1d

from tracer.arrays.conversion import as_array, result_type
from tracer.frontend.registry import Array, Raw, implements_method
from tracer.frontend.scipy.interpolate import basis, bsplines, collocation, fields
from tracer.frontend.scipy.operands import held, reject


def _extrapolates(fill_value: Any) -> bool:
    return isinstance(fill_value, str) and fill_value == "extrapolate"


def _fills(self: Any, y: Array, fill_value: Any) -> list[Array]:
    """The rows for points below and above. A step function cannot extrapolate against itself."""
    shape = y.shape[1:] or (1,)
    if _extrapolates(fill_value):
        fill_value = (y[0], np.nan) if self._kind == "next" else (np.nan, y[-1])
    sides = (
        fill_value if isinstance(fill_value, tuple) and len(fill_value) == 2 else [fill_value] * 2
    )
    return [np.broadcast_to(as_array(np.nan if x is None else x), shape).ravel() for x in sides]


@implements_method(interp1d, "__init__", on_host=True)
def initialise(
    self: Any,
    x: Array,
    y: Array,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Raw = np.nan,
    assume_sorted: bool = False,
) -> None:
    template = interp1d(
        np.arange(x.size, dtype=x.dtype).reshape(x.shape),
        np.zeros(y.shape, y.dtype),
        kind,
        axis,
        copy,
        bounds_error,
        fill_value if _extrapolates(fill_value) else np.nan,
    )
    y = np.moveaxis(y.astype(template.y.dtype, copy=bool(copy)), axis, 0)
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], y[order]
    x, rows = x.copy(), y.reshape(len(y), -1)
    derived = {"_y": rows, "_fill_value_orig": fill_value}
    if not template._extrapolate:
        derived["_fill_value_below"], derived["_fill_value_above"] = _fills(template, y, fill_value)
    if template._kind == "spline":
        t, c, k = collocation.interpolating(*bsplines.samples(x, rows), template._spline.k)
        c = np.where(np.any(np.isnan(rows)), np.nan, c) if k > 1 else c
        derived["_spline"] = bsplines.assemble((t, c, k))
    elif hasattr(template, "x_bds"):
        derived["x_bds"] = x[1:] / 2 + x[:-1] / 2
    elif hasattr(template, "_x_shift"):
        derived["_x_shift"] = np.nextafter(held(x), np.inf if kind == "next" else -np.inf)
    fields.initialise(self, template, x=x, **derived)
    self.y = np.moveaxis(y, 0, axis)


def _linear(self: Any, points: Array, rows: Array, x: Array) -> Array:
    """SciPy has two ways, which differ at repeated points and beside NaN."""
    if self._call.__name__ == "_call_linear_np":
        return np.interp(x, points, self.y)[:, None]
    first = as_array(np.searchsorted(points[1:-1], x))
    second = np.minimum(first + 1, len(points) - 1)
    start, end, low, high = points[first], points[second], rows[first], rows[second]
    return low + (high - low) / (end - start)[:, None] * (x - start)[:, None]


def _rows_at(self: Any, x: Array) -> Array:
    points, rows = as_array(self.x), as_array(self._y)
    if self._kind == "linear":
        return _linear(self, points, rows, x)
    if self._kind == "spline":
        values = bsplines.call(self._spline, x)
        return values * np.nan if self._call.__name__ == "_call_nan_spline" else values
    if self._kind == "previous":
        return rows[as_array(np.searchsorted(points[1:], x, "right"))]
    if self._kind == "next":
        return rows[as_array(np.searchsorted(points[:-1], x, "left"))]
    return rows[as_array(np.searchsorted(as_array(self.x_bds), x, self._side))]


@implements_method(interp1d, "__call__")
def call(self: Any, x: Array) -> Array:
    flat, points = x[...].astype(result_type(x.dtype.type(0), 1.0)).ravel(), as_array(self.x)
    values = _rows_at(self, flat)
    sides = [("below", flat < points[0]), ("above", flat > points[-1])]
    for side, is_outside in [] if self._extrapolate else sides:
        if self.bounds_error:
            reject(is_outside, f"A value in x_new is {side} the interpolation range.")
        else:
            fill = as_array(getattr(self, f"_fill_value_{side}")).astype(values.dtype)
            values = np.where(is_outside[:, None], fill, values)
    return basis.with_points_at(self.axis, values.reshape(x.shape + self._y_extra_shape), x)
