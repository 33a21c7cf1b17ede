"""The rules of `scipy.integrate` that take samples, or fixed points at which to take them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate, special

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.precision import in_dtypes_of
from tracer.recording.trace import prepared


def _rows_and_steps(y: Array, x: Array, dx: Operand, axis: int) -> tuple[Array, Array]:
    """The samples and the width of each interval, along the last axis."""
    rows = np.moveaxis(y, axis, -1)
    if x is None:
        return rows, np.moveaxis(dx, axis, -1) if np.ndim(dx) == y.ndim else dx
    if x.ndim not in (1, y.ndim):
        raise ValueError("x must be 1-d, or have the axes of y")
    points = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if points.shape[-1] != rows.shape[-1]:
        raise ValueError("x and y must have the same length along the axis")
    return rows, np.diff(points)


def _trapezoids(y: Array, steps: Array) -> Array:
    return steps * (y[..., 1:] + y[..., :-1]) / 2.0


def _ratio(a: Array, b: Array) -> Array:
    """Zero where a repeated point leaves the parabola undefined, as in SciPy."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _under_parabola(near: Array, middle: Array, far: Array, h: Array, beyond: Array) -> Array:
    """The integral from `near` to `middle`, a step `h` apart, of the parabola through all three."""
    whole = h + beyond
    return (
        near * _ratio(h * (2 * h + 3 * beyond), 6 * whole)
        + middle * _ratio(h * (h + 3 * beyond), 6 * beyond)
        - far * _ratio(h**3, 6 * beyond * whole)
    )


@implements(integrate.trapezoid)
@in_dtypes_of(integrate.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(y, x, dx, axis)


@implements(integrate.cumulative_trapezoid, returns=Returns.NEW_ANY_ORDER)
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1, initial: Operand = None
) -> Array:
    if not y.shape[axis]:
        raise ValueError("at least one point is required along the axis")
    if initial is not None:
        reject(initial != 0, "`initial` must be None or 0")
    parts = _trapezoids(*_rows_and_steps(y, x, dx, axis))
    sums = np.cumulative_sum(parts, axis=-1, include_initial=initial is not None)
    return np.moveaxis(sums, -1, axis)


@implements(integrate.simpson)
@in_dtypes_of(integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Operand = 1.0, axis: int = -1) -> Array:
    y, h = _rows_and_steps(y, x, dx, axis)
    n = y.shape[-1]
    if n == 2:
        return _trapezoids(y, h)[..., 0]
    end = n - 2 + n % 2
    left, middle, right = (y[..., i : end + i - 1 : 2] for i in range(3))
    if x is None:
        whole = np.sum(left + 4.0 * middle + right, -1) * (h / 3.0)
        last = before = as_array(h).astype(float)
    else:
        h = h.astype(float)
        a, b = h[..., :end:2], h[..., 1:end:2]
        heights = left * (2 - _ratio(b, a)) + right * (2 - _ratio(a, b))
        whole = np.sum((a + b) / 6 * (heights + middle * _ratio((a + b) ** 2, a * b)), -1)
        last, before = (None, None) if n % 2 else (h[..., -1], h[..., -2])
    if n % 2:
        return whole
    return whole + _under_parabola(y[..., -1], y[..., -2], y[..., -3], last, before)


@implements(integrate.cumulative_simpson, returns=Returns.NEW_ANY_ORDER)
@in_dtypes_of(integrate.cumulative_simpson)
def cumulative_simpson(
    y: Array, *, x: Array = None, dx: Operand = 1.0, axis: int = -1, initial: Array = None
) -> Array:
    y, h = _rows_and_steps(y.astype(np.result_type(y.dtype, 1.0)), x, dx, axis)
    n = y.shape[-1]
    if n < 3:
        parts = _trapezoids(y, h)
    else:
        h = as_array(h).astype(np.result_type(as_array(h).dtype, 1.0))
        if x is not None:
            reject(h <= 0, "x must be strictly increasing")
        h = np.broadcast_to(h, (*h.shape[:-1], n - 1))
        # The two intervals of a pair share a parabola. One that is left over looks back.
        index = np.arange(n - 1)
        way = np.where((index % 2 == 1) | (index == n - 2), -1, 1)
        near = index + (way < 0)
        samples = (y[..., near + i * way] for i in range(3))
        parts = _under_parabola(*samples, h, h[..., index + way])  # type: ignore[call-arg]
    sums = np.moveaxis(
        np.cumulative_sum(parts, axis=-1, include_initial=initial is not None), -1, axis
    )
    if initial is None:
        return sums
    if initial.ndim and initial.shape != sums.sum(axis, keepdims=True).shape:
        raise ValueError("`initial` must be a number, or like y with one point along the axis")
    return sums + initial.astype(np.result_type(initial.dtype, 1.0))


@implements(integrate.romb)
def romb(y: Array, dx: Operand = 1.0, axis: int = -1) -> Array:
    """Richardson's extrapolation is linear, so it is done on the weights."""
    count = y.shape[axis] - 1
    if count < 1 or count & (count - 1):
        raise ValueError("the number of samples must be one more than a power of 2")
    strides = 2 ** np.arange(count.bit_length())[:, None]
    rules = np.where(np.arange(count + 1) % strides == 0, strides, 0.0)
    rules[:, [0, -1]] /= 2
    for level in range(1, len(rules)):
        rules = rules[:-1] + (rules[:-1] - rules[1:]) / (4**level - 1)
    return np.moveaxis(y, axis, -1) @ rules[0] * dx


@implements(integrate.fixed_quad)
def fixed_quad(func: Raw, a: Operand, b: Operand, args: Raw = (), n: int = 5) -> Any:
    nodes, weights = special.roots_legendre(n)
    reject(np.isinf(a) | np.isinf(b), "Gaussian quadrature needs finite limits")
    values = prepared(func)((b - a) * (nodes + 1) / 2.0 + a, *args)
    return (b - a) / 2.0 * np.sum(weights * as_array(values), axis=-1), None
