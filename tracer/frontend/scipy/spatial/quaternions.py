"""Rotations as unit quaternions `(x, y, z, w)` along the last axis, and their other forms.

Each is smooth at the identity: the functions of the angle are taken of its square.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held, horner

_SMALL = 1e-3
"""The square of an angle below which five terms of a series are exact."""
_SINC_OF_HALF = [(-0.25) ** n / math.factorial(2 * n + 1) for n in range(5)]
_COSINE_OF_HALF = [(-0.25) ** n / math.factorial(2 * n) for n in range(5)]
_ARCTAN_OVER_ARGUMENT = [(-1) ** n / (2 * n + 1) for n in range(5)]


def _dot(u: Array, v: Array) -> Array:
    return np.sum(u * v, -1, keepdims=True)


def _joined(vector: Array, scalar: Array) -> Array:
    return np.concatenate([vector, scalar], -1)


def _even(function: Callable[[Array], Array], series: list[float], square: Array) -> Array:
    """An even function of the root of `square`."""
    is_small = square < _SMALL
    elsewhere = function(np.sqrt(np.where(is_small, 1, square)))
    return np.where(is_small, horner(series[::-1], square), elsewhere)


def normalised(q: Array) -> Array:
    return q / np.sqrt(_dot(q, q))


def inverse(q: Array) -> Array:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def product(p: Array, q: Array) -> Array:
    u, a, v, b = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    return _joined(a * v + b * u + np.cross(u, v), a * b - _dot(u, v))


def canonical(q: Array) -> Array:
    """Of `q` and `-q`, that in which the first nonzero one of w, x, y and z is positive."""
    is_negative = _dot(np.sign(q), np.array([4.0, 2.0, 1.0, 8.0])) < 0
    return np.where(is_negative, -q, q)


def from_rotvec(v: Array) -> Array:
    square = _dot(v, v)
    sinc = _even(lambda angle: 2 * np.sin(angle / 2) / angle, _SINC_OF_HALF, square)
    return _joined(v * sinc / 2, _even(lambda angle: np.cos(angle / 2), _COSINE_OF_HALF, square))


def as_rotvec(q: Array) -> Array:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    is_small = (square := _dot(v, v)) < _SMALL
    sine, cosine = np.sqrt(np.where(is_small, 1, square)), np.where(is_small, w, 1)
    near = horner(_ARCTAN_OVER_ARGUMENT[::-1], square / (cosine * cosine)) / cosine
    return 2 * v * np.where(is_small, near, np.arctan2(sine, w) / sine)


def from_mrp(v: Array) -> Array:
    square = _dot(v, v)
    return _joined(2 * v, 1 - square) / (1 + square)


def as_mrp(q: Array) -> Array:
    w = q[..., 3:]
    return q[..., :3] / (w + np.where(w < 0, -1, 1))


def _matrix_form() -> Array:
    """The tensor `T` for which the matrix of `q` is `T[i, j, a, b] q[a] q[b]`."""
    form, identity = np.zeros((3, 3, 4, 4)), np.eye(3)
    form[..., :3, :3] = 2 * np.einsum("ia,jb->ijab", identity, identity)
    form += np.multiply.outer(identity, np.diag([-1, -1, -1, 1]))
    form[..., :3, 3] = -2 * np.cross(identity[:, None], identity)
    return (form + form.swapaxes(-1, -2)) / 2


_MATRIX_FORM = _matrix_form().reshape(9, 16)


def as_matrix(q: Array) -> Array:
    pairs = (q[..., :, None] * q[..., None, :]).reshape(*q.shape[:-1], 16)
    return (pairs @ _MATRIX_FORM.T).reshape(*q.shape[:-1], 3, 3)


def _quadratic_form(matrix: Array) -> Array:
    """Davenport's `K`, for which `q K q` is the inner product of `matrix` with that of `q`."""
    batch = matrix.shape[:-2]
    return (matrix.reshape(*batch, 9) @ _MATRIX_FORM).reshape(*batch, 4, 4)


def from_orthogonal(matrix: Array) -> Array:
    """For a rotation, `K + 1` is `4 q q'`, and its longest row is the most accurate."""
    rows = _quadratic_form(matrix) + np.eye(4)
    longest = np.argmax(np.diagonal(rows, axis1=-2, axis2=-1), -1)
    return normalised(np.take_along_axis(rows, as_array(longest)[..., None, None], -2)[..., 0, :])


def dominant_eigenvector(form: Array) -> Array:
    """The lesser eigenvalues often coincide, where `eigh` has no second derivative. So two steps of
    Rayleigh quotient iteration supply the derivatives; each triples the order that is exact.
    """
    form = form / held(np.max(abs(form), (-2, -1), keepdims=True))
    q = np.linalg.eigh(held(form))[1][..., -1:]
    for _ in range(2):
        excess = (q.mT @ form @ q) * np.eye(4) - form
        q = q - np.linalg.solve(excess + q @ q.mT, excess @ q)
        q = q / np.sqrt(q.mT @ q)
    return q[..., 0]


def nearest_to(matrix: Array) -> Array:
    """The rotation that is nearest in Frobenius' norm, with its largest component positive."""
    q = dominant_eigenvector(_quadratic_form(matrix))
    largest = np.take_along_axis(q, np.argmax(abs(q), -1, keepdims=True), -1)
    return np.where(largest < 0, -q, q)


def shortest_arc(start: Array, end: Array) -> Array:
    """The least rotation from one unit vector to another; between opposite ones, a half turn."""
    middle = start + end
    across = np.cross(as_array(np.eye(3))[np.argmin(abs(end))], end)
    axis = np.cross(start, middle)
    is_opposite = np.all(axis == 0) & (_dot(start, end) < 0)
    return normalised(_joined(np.where(is_opposite, across, axis), _dot(middle, middle) / 2))


def from_turns(axes: Array, angles: Array, is_intrinsic: bool) -> Array:
    """Successive turns about unit `axes`, which move with the body if `is_intrinsic`."""
    halves = angles[..., None] / 2
    turns = list(np.moveaxis(_joined(np.sin(halves) * axes, np.cos(halves)), -2, 0))
    return functools.reduce(product, turns if is_intrinsic else turns[::-1])


def _wrapped(angle: Array) -> Array:
    return angle - 2 * np.pi * ((angle > np.pi).astype(float) - (angle < -np.pi))


def as_euler(q: Array, axes: list[int], is_intrinsic: bool) -> Array:
    """By Bernardes and Viollet's method. In gimbal lock, the third angle is zero."""
    i, j, last = axes[::-1] if is_intrinsic else axes
    parity = 1 if (j - i) % 3 == 1 else -1
    # For a sequence such as zxz, these are the polar forms of half the outer angles' sum and
    # difference. Any other is one such, after a quarter turn about the middle axis.
    a, b, c, d = q[..., 3], q[..., i], q[..., j], parity * q[..., 3 - i - j]
    if i != last:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    mean, spread = np.arctan2(b, a), np.arctan2(d, c)
    locked = 1 if is_intrinsic else -1
    spread = np.where(middle <= 1e-7, locked * mean, spread)
    mean = np.where(middle >= np.pi - 1e-7, locked * spread, mean)
    angles = [mean - spread, middle, mean + spread]
    if i != last:
        angles[1:] = middle - np.pi / 2, parity * angles[2]
    return _wrapped(as_array(np.stack(angles[::-1] if is_intrinsic else angles, -1)))
