"""The splines that pass through given points. The systems are banded, so the cost is linear."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer.arrays.conversion import as_array
from tracer.frontend import dispatch
from tracer.frontend.registry import Array
from tracer.frontend.scipy.interpolate import basis
from tracer.frontend.scipy.interpolate.basis import Spline, Stencil
from tracer.frontend.scipy.operands import reject

Conditions = Sequence[tuple[int, Array]]
"""The order and the value of each derivative that is given at one end."""
NAMED_ENDS = {"clamped": 1, "natural": 2}
"""The order of the derivative that vanishes."""


def solve_bands(bands: Array, right: Array) -> Array:
    """`bands` has as many diagonals above the main one as below, in LAPACK's layout."""
    if not right.size:
        return right
    width, columns = len(bands) // 2, right.reshape(len(right), -1)
    args = (width, width), bands, columns
    return as_array(
        dispatch.call(scipy.linalg.solve_banded, args, {"check_finite": False})
    ).reshape(right.shape)


def _scattered(places: Array, terms: Array, count: int) -> Array:
    sums = dispatch.call(np.zeros, ((count, *terms.shape[places.ndim :]), terms.dtype), {})
    np.add.at(sums, places, terms)
    return sums


def solve_rows(rows: Stencil, right: Array, width: int) -> Array:
    """Solve a system whose entries lie within `width` of the diagonal."""
    (columns, entries), count = rows, len(right)
    width = min(width, count - 1)
    diagonals = width + np.arange(count) - as_array(columns)
    is_outside = basis.is_outside(diagonals, 0, 2 * width)
    reject(is_outside & (entries != 0), "the collocation matrix is singular", LinAlgError)
    places = np.clip(diagonals, 0, 2 * width) * count + columns
    bands = _scattered(places, np.where(is_outside, 0, entries), (2 * width + 1) * count)
    return solve_bands(bands.reshape(-1, count), right)


def solve_cyclic_rows(rows: Stencil, right: Array, width: int) -> Array:
    """The same where the band wraps around. Folding the ring flat makes it a band twice as wide."""
    (columns, entries), count = rows, len(right)
    ring = np.arange(count)
    place = np.minimum(2 * ring, 2 * (count - ring) - 1)
    order = np.argsort(place)
    folded = as_array(place)[columns % count][:, order], entries[:, order]
    return solve_rows(folded, right[order], 2 * width)[place]


def repeated_ends(x: Array, inner: Array, k: int) -> Array:
    return np.concatenate([np.repeat(x[:1], k + 1), inner, np.repeat(x[-1:], k + 1)])


def not_a_knot(x: Array, k: int) -> Array:
    if k == 0:
        return np.concatenate([x, x[-1:]])
    sites, skipped = (x if k % 2 else (x[1:] + x[:-1]) / 2), (k + 1) // 2
    return repeated_ends(x, sites[skipped:-skipped], k)


def interpolating(
    x: Array, y: Array, k: int, t: Array = None, first: Conditions = (), last: Conditions = ()
) -> Spline:
    """Through `y` along its first axis. By default, the knots are those of `not_a_knot`."""
    if t is None:
        if len(x) <= k and not (first or last):
            raise ValueError(f"a spline of degree {k} needs at least {k + 1} points")
        t = repeated_ends(x, x[1:-1], k) if first or last else not_a_knot(x, k)
        if k < 2 and not (first or last):
            return t, y, k
    if (missing := len(t) - k - 1 - len(x)) != len(first) + len(last):
        raise ValueError(f"these knots need {missing} derivatives at the ends, for {len(x)} points")
    blocks = [
        *((x[:1], nu, value.reshape(y[:1].shape)) for nu, value in first),
        (x, 0, y),
        *((x[-1:], nu, value.reshape(y[:1].shape)) for nu, value in last),
    ]
    stencils = [basis.stencil(t, k, sites, nu) for sites, nu, _ in blocks]
    columns, entries = (np.concatenate(parts, 1) for parts in zip(*stencils, strict=True))
    return t, solve_rows((columns, entries), np.concatenate([b[2] for b in blocks]), k), k


def periodic(x: Array, y: Array, k: int) -> Spline:
    count = len(x) - 1
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    turns, places = np.divmod(np.arange(-k, count + k + 1), count)
    t = np.where(
        np.arange(-k, count + k + 1) == count, x[-1], sites[places] + turns * (x[-1] - x[0])
    )
    columns, entries = basis.stencil(t, k, x[:-1])
    shift = k // 2  # so that the band is centred
    c = solve_cyclic_rows((columns - shift, entries), y[:-1], k - shift)
    return t, c[(np.arange(count + k) - shift) % count], k


def fitted(x: Array, y: Array, k: int, t: Array, w: Array) -> Spline:
    """By the normal equations. A step of refinement gives back the accuracy that they lose."""
    (columns, entries), count = basis.stencil(t, k, x), len(t) - k - 1
    weighted = entries * w * w
    places = (k + columns[:, None] - columns) * count + columns
    bands = _scattered(places, weighted[:, None] * entries, (2 * k + 1) * count).reshape(-1, count)

    def solved(residual: Array) -> Array:
        right = _scattered(columns, basis.padded(weighted, y.ndim + 1) * residual, count)
        return solve_bands(bands, right)

    c = solved(y)
    return t, c + solved(y - basis.combined(c, [(columns, entries)])), k


def on_grid(grid: Sequence[Array], values: Array, degrees: Sequence[int]) -> tuple[Array, Array]:
    """The knots for each axis and the coefficients of the tensor product, an axis at a time."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        t, c, _ = interpolating(x, np.moveaxis(values, axis, 0), k)
        knots.append(t)
        values = np.moveaxis(c, 0, axis)
    return tuple(knots), values
