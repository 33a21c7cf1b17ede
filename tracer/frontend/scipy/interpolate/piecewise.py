"""`PPoly`: `c[m, i]` multiplies `(x - breaks[i]) ** (degree - m)`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.interpolate import PPoly

from tracer.frontend.registry import Array, implements_method
from tracer.frontend.scipy.interpolate import basis, fields
from tracer.frontend.scipy.interpolate.basis import padded, power_sum
from tracer.frontend.scipy.operands import doubles, reject


def assemble(self: Any, c: Array, breaks: Array, extrapolate: Any, axis: int) -> Any:
    """`self`, with coefficients whose first two axes are already the power and the piece."""
    template = PPoly(np.zeros((1, 1)), [0.0, 1.0], extrapolate)
    fields.initialise(self, template, c=c, x=breaks, axis=axis)
    return self


def _parts(self: PPoly) -> tuple[Array, Array]:
    return fields.read(self, "c"), fields.read(self, "x")


def _piece_of(x: Array, breaks: Array) -> tuple[Array, Array]:
    """Its index, and whether `x` is beyond the breaks, which may ascend or descend."""
    direction = np.where(breaks[-1] < breaks[0], -1.0, 1.0)
    x, breaks = x * direction, breaks * direction
    return basis.interval_of(x, breaks), basis.is_outside(x, breaks[0], breaks[-1])


def _differentiated(c: Array, times: int) -> Array:
    if times >= len(c):
        return np.zeros_like(c[:1])
    factors = [float(math.perm(power, times)) for power in range(len(c) - 1, times - 1, -1)]
    return c[: len(c) - times] * padded(factors, c.ndim)


def _from_each_break(c: Array) -> Array:
    """The antiderivative of each piece that vanishes at its start."""
    return np.concatenate([c / padded(np.arange(len(c), 0, -1), c.ndim), np.zeros_like(c[:1])])


def _values_at(c: Array, breaks: Array, x: Array, extrapolate: Any = True) -> Array:
    if extrapolate == "periodic":
        x = basis.wrapped(x, breaks[0], breaks[-1])
    piece, is_outside = _piece_of(x, breaks)
    values = power_sum(c[:, piece], x - breaks[piece])
    is_undefined = np.isnan(x) if extrapolate else np.isnan(x) | is_outside
    return np.where(padded(is_undefined, values.ndim), np.nan, values)


@implements_method(PPoly, "__init__")
def initialise(self: Any, c: Array, x: Array, extrapolate: Any = None, axis: int = 0) -> None:
    PPoly(np.zeros(c.shape), np.zeros(x.shape), extrapolate, axis)  # for its errors
    steps = np.diff(x)
    reject(~(np.all(steps >= 0) | np.all(steps <= 0)), "`x` must be increasing or decreasing.")
    assemble(self, np.moveaxis(doubles(c), (axis, axis + 1), (0, 1)), doubles(x), extrapolate, axis)


@implements_method(PPoly, "__call__")
def call(self: Any, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    c, breaks = _parts(self)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    values = _values_at(_differentiated(c, nu), breaks, doubles(x), extrapolate)
    return basis.with_points_at(self.axis, values, x)


@implements_method(PPoly, "derivative")
def derivative(self: Any, nu: int = 1) -> Any:
    c, breaks = _parts(self)
    for _ in range(-nu):
        c = _from_each_break(c)
        areas = power_sum(c, np.diff(breaks))
        c[-1, 1:] = np.cumsum(areas[:-1], 0)
    extrapolate = False if nu < 0 and self.extrapolate == "periodic" else self.extrapolate
    c = _differentiated(c, max(nu, 0))
    return assemble(object.__new__(type(self)), c, breaks, extrapolate, self.axis)


@implements_method(PPoly, "antiderivative")
def antiderivative(self: Any, nu: int = 1) -> Any:
    return derivative(self, -nu)


@implements_method(PPoly, "integrate")
def integrate(self: Any, a: Array, b: Array, extrapolate: Any = None) -> Array:
    c, breaks = _parts(self)
    c, pieces = _from_each_break(c), np.arange(len(breaks) - 1)
    areas = power_sum(c, np.diff(breaks))
    extrapolate = self.extrapolate if extrapolate is None else extrapolate

    def between(a: Array, b: Array) -> Array:
        """Only the pieces in between are summed, so that the others cannot swamp a small area."""
        ends = doubles([a, b])
        first, last = _piece_of(ends, breaks)[0]
        signs = padded((pieces < last).astype(float) - (pieces < first), areas.ndim)
        start, end = _values_at(c, breaks, ends, bool(extrapolate))
        return np.sum(np.where(signs == 0, 0, signs * areas), 0) + (end - start)

    a, b = doubles(a), doubles(b)
    if extrapolate == "periodic":
        return doubles(basis.periodic_primitive(between, a, b, breaks[0], breaks[-1]))
    return doubles(between(a, b))
