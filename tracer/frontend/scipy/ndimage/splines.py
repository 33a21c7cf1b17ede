"""Interpolation with B-splines on a regular grid."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.frontend.registry import Array, Operand
from tracer.frontend.scipy.ndimage.arguments import padding_for, period_of
from tracer.frontend.scipy.stencils import extended

_LONGEST_BY_MATRIX = 128
_MARGIN = 12  # SciPy's, for the boundaries that its prefilter cannot express
_PREFILTER_PADDING = {
    **dict.fromkeys(["reflect", "grid-mirror", "nearest"], "symmetric"),
    "grid-wrap": "wrap",
}


@functools.cache
def _pieces(order: int) -> NDArray:
    """Row j has the weight of the j-th knot, as a polynomial in the position within a cell."""
    table = np.zeros((order + 1, order + 1))
    for j in range(order + 1):
        for i in range(order - j + 1):
            power = Polynomial([order - j - i, 1]) ** order
            table[j] += (-1) ** i * math.comb(order + 1, i) * power.coef
    return table / math.factorial(order)


def prefiltered(x: Array, order: int, axis: int, mode: str) -> Array:
    """The coefficients of the spline through the samples along one axis."""
    if order < 2:
        return x
    padding_for(mode)
    rows = np.moveaxis(x, axis, -1)
    n = rows.shape[-1]
    if n <= _LONGEST_BY_MATRIX:
        matrix = ndimage.spline_filter1d(np.eye(n), order, mode=mode)
        return np.moveaxis(rows @ matrix.astype(x.dtype), -1, axis)
    # Extended to a whole period, the samples are a circular convolution of the coefficients.
    padding = _PREFILTER_PADDING.get(mode, "reflect")
    period = period_of(n, padding)
    forward, back = (
        (np.fft.fft, np.fft.ifft) if x.dtype.kind == "c" else (np.fft.rfft, np.fft.irfft)
    )
    at_knots = np.polynomial.polynomial.polyval(0 if order % 2 else 0.5, _pieces(order).T)
    gain = abs(forward(at_knots, period)).astype(dtypes.real_part(x.dtype))
    spectrum = forward(extended(rows, -1, 0, period - n, padding)) / gain
    return np.moveaxis(back(spectrum, period)[..., :n], -1, axis)


def _folded(x: Array, n: int, mode: str) -> Array:
    """The position within the array, or less than one step outside, that stands for `x`."""
    if n == 1:
        return np.zeros_like(x)
    if mode == "wrap":  # the first sample and the last are at one place
        moved = np.where(x < 0, np.fmod(x, n - 1) + (n - 1), np.fmod(x, n - 1))
    elif mode == "grid-wrap":
        moved = np.where(x < 0, np.fmod(x + 1, n) + (n - 1), np.fmod(x, n))
    elif mode == "mirror":
        rest = np.fmod(x, 2 * n - 2)
        below = np.where(rest <= 1 - n, rest + (2 * n - 2), -rest)
        moved = np.where(x < 0, below, np.where(rest >= n, 2 * n - 2 - rest, rest))
    else:
        rest = np.fmod(x, 2 * n)
        below = np.where(rest < -n, rest + 2 * n, -rest - 1)
        moved = np.where(x < 0, below, np.where(rest >= n, 2 * n - 1 - rest, rest))
    return np.where((x < 0) | (x > n - 1), moved, x)


def _folded_index(i: Array, n: int, mode: str) -> Array:
    if mode in ("nearest", "grid-constant"):
        return np.clip(i, 0, n - 1)
    padding = _PREFILTER_PADDING.get(mode, "reflect")
    period = period_of(n, padding)
    i = i % period
    return i if padding == "wrap" else np.minimum(i, period - (padding == "symmetric") - i)


class _Taps(NamedTuple):
    """The knots that matter to some points along one axis. A first axis runs over the knots."""

    indices: Array
    weights: Array
    is_outside: Array
    """Whether a point gets `cval`."""


class Spline:
    """An image as a function of real coordinates along `axes`."""

    def __init__(
        self, x: Array, axes: Sequence[int], order: int, mode: str, cval: Operand, prefilter: bool
    ) -> None:
        if not 0 <= order <= 5:
            raise RuntimeError("spline order not supported")
        padding, prefilter = padding_for(mode), prefilter and order > 1
        margin = _MARGIN if prefilter and mode in ("nearest", "grid-constant") else 0
        for axis in axes:
            x = extended(x, axis, margin, margin, padding, cval)
        for axis in axes if prefilter else ():
            x = prefiltered(x, order, axis, mode)
        if mode == "grid-constant":  # all the knots outside are then this one
            for axis in axes:
                x = extended(x, axis, 1, 1, padding, cval)
        self._coefficients, self._axes, self._margin = x, tuple(axes), margin
        self._order, self._mode, self._cval = order, mode, fresh(as_value(cval, x.dtype))

    def _taps(self, axis: int, x: Array) -> _Taps:
        n, order, mode = self._coefficients.shape[axis], self._order, self._mode
        x = x + self._margin if self._margin else x
        if mode in ("nearest", "grid-constant"):  # these are flat far from the image
            x, is_outside = np.clip(x, -order - 3, n + order + 2), np.zeros(x.shape, bool)
        else:
            is_outside = ~((x >= 0) & (x <= n - 1)) if mode == "constant" else np.isnan(x)
            x = np.where(is_outside, 0, x if mode == "constant" else _folded(x, n, mode))
        x = x if order % 2 else x + 0.5
        cell = np.floor(x)
        if order == 1 and mode in ("constant", "wrap"):  # the last sample has a slope on one side
            cell = np.minimum(cell, max(n - 2, 0))
        column = (-1, *[1] * x.ndim)
        first = cell.astype(np.int64) + ((mode == "grid-constant") - order // 2)
        indices = _folded_index(first + np.arange(order + 1).reshape(column), n, mode)
        real = dtypes.real_part(self._coefficients.dtype)
        *lower, weights = (c.reshape(column) for c in _pieces(order).T.astype(real))
        for coefficient in reversed(lower):
            weights = weights * (x - cell).astype(real) + coefficient
        return _Taps(indices, weights, is_outside)

    def at_points(self, coordinates: Sequence[Array]) -> Array:
        """The axes of the points come first, and then those of the image that are not `axes`."""
        taps = [self._taps(*pair) for pair in zip(self._axes, coordinates, strict=True)]
        count, points = len(taps), np.shape(coordinates[0])
        shape = (self._order + 1,) * count + points
        indices = [
            ops.spread(as_value(each.indices), shape, ops.other_axes(count, (i,)))
            for i, each in enumerate(taps)
        ]
        values = fresh(ops.gather(as_value(self._coefficients), *indices, axes=self._axes))
        rest = (None,) * (self._coefficients.ndim - count)
        for i, each in enumerate(taps, 1):
            values = np.sum(values * each.weights[:, *[None] * (count - i), ..., *rest], axis=0)
        is_outside: Any = functools.reduce(np.logical_or, [each.is_outside for each in taps])
        return np.where(is_outside[..., *rest], self._cval, values)

    def on_grid(self, coordinates: Sequence[Array]) -> Array:
        """At all combinations of these coordinates, which is one pass for each axis."""
        values, is_outside = self._coefficients, np.False_
        for axis, x in zip(self._axes, coordinates, strict=True):
            taps, rest = self._taps(axis, x), (None,) * (values.ndim - 1)
            rows = fresh(ops.gather(as_value(values), as_value(taps.indices), axes=(axis,)))
            values = np.moveaxis(np.sum(rows * taps.weights[..., *rest], axis=0), 0, axis)
            is_outside = is_outside | taps.is_outside[:, *rest[axis:]]
        return np.where(is_outside, self._cval, values)
