"""Hermite's cubics. The classes differ only in how they choose the slopes at the breaks."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Raw, implements_method
from tracer.frontend.scipy.interpolate import collocation, piecewise
from tracer.frontend.scipy.interpolate.basis import padded
from tracer.frontend.scipy.interpolate.collocation import NAMED_ENDS
from tracer.frontend.scipy.operands import doubles, reject


def _samples(x: Array, y: Array, axis: int, *, must_be_real: bool = False) -> tuple[Array, Array]:
    """Checked, and with `axis` first."""
    y = np.moveaxis(doubles(y), axis % y.ndim, 0)
    if x.dtype.kind == "c" or (must_be_real and y.dtype.kind == "c"):
        raise ValueError("this interpolator needs real values")
    if x.shape != y.shape[:1] or len(x) < 2:
        raise ValueError("`x` must be 1-d, with at least 2 elements, and as long as `y` on `axis`")
    x = doubles(x)
    reject(~np.isfinite(x), "`x` must contain only finite values.")
    reject(~np.isfinite(y), "`y` must contain only finite values.")
    reject(np.diff(x) <= 0, "`x` must be strictly increasing sequence.")
    return x, y


def secants(x: Array, y: Array) -> tuple[Array, Array]:
    """The width and the mean slope of each interval."""
    h = padded(np.diff(x), y.ndim)
    return h, np.diff(y, axis=0) / h


def hermite_coefficients(x: Array, y: Array, slopes: Array) -> Array:
    h, m = secants(x, y)
    before, after = slopes[:-1] - m, slopes[1:] - m
    return np.stack([(before + after) / (h * h), -(2 * before + after) / h, slopes[:-1], y[:-1]])


def _finish(self: Any, x: Array, y: Array, slopes: Array, axis: int, extrapolate: Any) -> None:
    piecewise.assemble(self, hermite_coefficients(x, y, slopes), x, extrapolate, axis % y.ndim)


@implements_method(interpolate.CubicHermiteSpline, "__init__")
def hermite(
    self: Any, x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Any = None
) -> None:
    if y.shape != dydx.shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    reject(~np.isfinite(dydx), "`dydx` must contain only finite values.")
    slopes = np.moveaxis(doubles(dydx), axis % y.ndim, 0)
    _finish(self, *_samples(x, y, axis), slopes, axis, extrapolate)


def _end_row(end: Any, h: Array, m: Array, inwards: int) -> tuple[Any, Any, Array]:
    """`(a, b, r)` in `a s0 + b s1 = r`, where slopes and intervals count from that end."""
    if isinstance(end, str) and end == "not-a-knot":
        if len(h) == 1:
            return 1.0, 0.0, m[0]
        both = h[0] + h[1]
        return h[1], both, ((h[0] + 2 * both) * h[1] * m[0] + h[0] * h[0] * m[1]) / both
    if isinstance(end, str) and end not in NAMED_ENDS:
        raise ValueError(f"bc_type={end} is not allowed here.")
    order, value = (NAMED_ENDS[end], np.zeros(m.shape[1:])) if isinstance(end, str) else end
    if order not in (1, 2) or (value := doubles(value)).shape != m.shape[1:]:
        raise ValueError(f"an end needs a derivative of order 1 or 2 and of shape {m.shape[1:]}")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * m[0] - inwards * value * h[0] / 2)


def _continuity(h: Array, m: Array) -> tuple[Array, Array]:
    """The rows that make the curvature continuous at the inner breaks, and their right sides."""
    before, after = h[:-1], h[1:]
    right = 3 * (padded(after, m.ndim) * m[:-1] + padded(before, m.ndim) * m[1:])
    return np.stack([after, 2 * (before + after), before]), right


def _smooth_slopes(h: Array, m: Array, ends: Any) -> Array:
    if len(ends) != 2:
        raise ValueError("`bc_type` must contain 2 elements to specify start and end conditions.")
    first, last = _end_row(ends[0], h, m, 1), _end_row(ends[1], h[::-1], m[::-1], -1)
    if len(h) == 2 and all(isinstance(end, str) and end == "not-a-knot" for end in ends):
        first, last = (1.0, 1.0, 2 * m[0]), (1.0, 1.0, 2 * m[1])  # a parabola
    (below, on, above), right = _continuity(h, m)
    parts: list[Any] = [
        [[0.0, first[1]], above],
        [[first[0]], on, [last[0]]],
        [below, [last[1], 0.0]],
    ]
    bands = [np.concatenate([as_array(part) for part in band]) for band in parts]
    right = np.concatenate([doubles([first[2]]), right, doubles([last[2]])])
    return collocation.solve_bands(np.stack(bands), right)


def _periodic_slopes(h: Array, m: Array) -> Array:
    entries, right = _continuity(*(np.concatenate([a[-1:], a]) for a in (h, m)))
    columns = as_array(np.arange(len(h)) + np.arange(-1, 2)[:, None])
    slopes = collocation.solve_cyclic_rows((columns, entries), right, 1)
    return np.concatenate([slopes, slopes[:1]])


@implements_method(interpolate.CubicSpline, "__init__", on_host=True)
def cubic_spline(
    self: Any,
    x: Array,
    y: Array,
    axis: int = 0,
    bc_type: Raw = "not-a-knot",
    extrapolate: Any = None,
) -> None:
    x, y = _samples(x, y, axis)
    h, m = np.diff(x), secants(x, y)[1]
    if isinstance(bc_type, str) and bc_type == "periodic":
        is_closed = np.isclose(y[:1], y[-1:], rtol=1e-15, atol=1e-15)
        reject(~is_closed, "The first and last `y` must be identical when bc_type='periodic'.")
        slopes = _periodic_slopes(h, m)
        extrapolate = "periodic" if extrapolate is None else extrapolate
    else:
        slopes = _smooth_slopes(h, m, [bc_type] * 2 if isinstance(bc_type, str) else bc_type)
    _finish(self, x, y, slopes, axis, extrapolate)


def _monotone_end(h: Array, m: Array) -> Array:
    """The slope of the parabola through three points, limited so as to keep the shape."""
    h0, h1, m0, m1 = h[:1], h[1:2], m[:1], m[1:2]
    slope = m0 + (m0 - m1) * h0 / (h0 + h1)
    overshoots = (np.sign(m0) != np.sign(m1)) & (abs(slope) > 3 * abs(m0))
    return np.where(np.sign(slope) != np.sign(m0), 0, np.where(overshoots, 3 * m0, slope))


def monotone_slopes(h: Array, m: Array) -> Array:
    """Fritsch and Butland's weighted harmonic means of the secants; zero at an extremum."""
    if len(m) == 1:
        return np.concatenate([m, m])
    goes_on = np.sign(m[:-1]) * np.sign(m[1:]) > 0
    before, after = np.where(goes_on, m[:-1], 1), np.where(goes_on, m[1:], 1)
    share = (h[:-1] + 2 * h[1:]) / (3 * (h[:-1] + h[1:]))
    inner = np.where(goes_on, before * (after / (share * after + (1 - share) * before)), 0)
    return np.concatenate([_monotone_end(h, m), inner, _monotone_end(h[::-1], m[::-1])])


@implements_method(interpolate.PchipInterpolator, "__init__")
def pchip(self: Any, x: Array, y: Array, axis: int = 0, extrapolate: Any = None) -> None:
    x, y = _samples(x, y, axis, must_be_real=True)
    _finish(self, x, y, monotone_slopes(*secants(x, y)), axis, extrapolate)


def _akima_slopes(m: Array, is_modified: bool) -> Array:
    """Each secant is weighted by how much those on the other side differ."""
    if len(m) == 1:
        return np.concatenate([m, m])
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    changes = abs(np.diff(m, axis=0)) + (abs(m[1:] + m[:-1]) / 2 if is_modified else 0)
    total = changes[:-2] + changes[2:]
    is_bent = total > 1e-9 * np.max(total, initial=0)
    weighted = m[1:-2] + (m[2:-1] - m[1:-2]) * changes[:-2] / np.where(is_bent, total, 1)
    return np.where(is_bent, weighted, (m[:-3] + m[3:]) / 2)


@implements_method(interpolate.Akima1DInterpolator, "__init__")
def akima(
    self: Any, x: Array, y: Array, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
) -> None:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    x, y = _samples(x, y, axis, must_be_real=True)
    slopes = _akima_slopes(secants(x, y)[1], method == "makima")
    _finish(self, x, y, slopes, axis, extrapolate or False)
