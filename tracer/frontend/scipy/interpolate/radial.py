"""`RBFInterpolator`, with all points in one system."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Operand, implements_method, unsupported
from tracer.frontend.scipy.interpolate import fields
from tracer.frontend.scipy.operands import doubles, held, kept


class _Kernel(NamedTuple):
    of_square: Callable[[Array], Array]
    """Of the squared distance, in which it is smooth, or else zero at zero."""
    degree: int = 0
    is_homogeneous: bool = False


_KERNELS = {
    "linear": _Kernel(lambda s: -np.sqrt(s), 0, True),
    "thin_plate_spline": _Kernel(lambda s: s * np.log(s) / 2, 1, True),
    "cubic": _Kernel(lambda s: s * np.sqrt(s), 1, True),
    "quintic": _Kernel(lambda s: -s * s * np.sqrt(s), 2, True),
    "multiquadric": _Kernel(lambda s: -np.sqrt(1 + s)),
    "inverse_multiquadric": _Kernel(lambda s: 1 / np.sqrt(1 + s)),
    "inverse_quadratic": _Kernel(lambda s: 1 / (1 + s)),
    "gaussian": _Kernel(lambda s: np.exp(-s)),
}


def _powers(count: int, degree: int) -> Any:
    """The exponents of each monomial in `count` variables."""
    choices = (itertools.combinations_with_replacement(range(count), n) for n in range(degree + 1))
    rows = [[factors.count(i) for i in range(count)] for factors in itertools.chain(*choices)]
    return np.array(rows, int).reshape(-1, count)


def _features(self: Any, x: Array) -> Array:
    """For each point, the radial functions and then the monomials."""
    kernel = _KERNELS[self.kernel]
    square = np.sum(np.square(x[:, None] - as_array(self.y)), -1) * self.epsilon**2
    if kernel.is_homogeneous:
        radial = np.where(square == 0, 0, kernel.of_square(np.where(square == 0, 1, square)))
    else:
        radial = kernel.of_square(square)
    scaled, ladder = (x - as_array(self._shift)) / as_array(self._scale), [np.ones_like(x)]
    for _ in range(self.powers.max(initial=0)):
        ladder.append(ladder[-1] * scaled)
    factors = np.stack(ladder, 1)[:, self.powers, np.arange(x.shape[1])]
    return np.concatenate([radial, np.prod(factors, -1)], 1)


def _require_one_system(neighbors: int | None) -> None:
    if neighbors is not None:
        raise unsupported("`RBFInterpolator` with `neighbors`", "Leave that argument out.")


@implements_method(RBFInterpolator, "__init__")
def initialise(
    self: Any,
    y: Array,
    d: Array,
    neighbors: int | None = None,
    smoothing: Array = 0.0,
    kernel: str = "thin_plate_spline",
    epsilon: Operand = None,
    degree: int | None = None,
) -> Any:
    _require_one_system(neighbors)
    if d.dtype.kind == "c":
        return NotImplemented
    placeholder = None if epsilon is None else 1.0
    template = RBFInterpolator([[0.0], [1.0], [3.0]], np.zeros(3), None, 0.0, kernel, placeholder)
    if y.ndim != 2 or d.shape[:1] != y.shape[:1]:
        raise ValueError("`y` must be a 2-dimensional array, with a row for each of `d`")
    powers = _powers(y.shape[1], _KERNELS[template.kernel].degree if degree is None else degree)
    if len(powers) > len(y):
        raise ValueError(f"At least {len(powers)} data points are required for this degree")
    y, smoothing = kept(y), np.broadcast_to(doubles(smoothing), len(y))
    # The monomials span the same space however they are scaled.
    low, high = held(np.min(y, 0)), held(np.max(y, 0))
    frame = {"_shift": (low + high) / 2, "_scale": np.where(low == high, 1, (high - low) / 2)}
    epsilon = 1.0 if epsilon is None else epsilon
    fields.initialise(self, template, y=y, powers=powers, epsilon=epsilon, **frame)
    rows, extra = _features(self, y), (0, len(powers))
    matrix = np.concatenate([rows, np.pad(rows[:, len(y) :].T, [(0, 0), extra])])
    columns = doubles(d).reshape(len(y), -1)
    coefficients = np.linalg.solve(
        matrix + np.diag(np.pad(smoothing, extra)), np.pad(columns, [extra, (0, 0)])
    )
    fields.write(self, d=columns, d_shape=d.shape[1:], smoothing=smoothing, _coeffs=coefficients)
    return None


@implements_method(RBFInterpolator, "__call__")
def call(self: Any, x: Array) -> Array:
    _require_one_system(self.neighbors)
    if x.shape[1:] != self.y.shape[1:]:
        raise ValueError(f"`x` must be a 2-dimensional array with {self.y.shape[1]} columns")
    values = _features(self, doubles(x)) @ as_array(self._coeffs)
    if np.dtype(self.d_dtype).kind == "c":
        values = values[:, ::2] + 1j * values[:, 1::2]
    return values.reshape(len(x), *self.d_shape).copy()
