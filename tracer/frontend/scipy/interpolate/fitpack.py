"""FITPACK's splines. Those that choose their knots by smoothing can only be constants."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BivariateSpline, BSpline, UnivariateSpline

from tracer.arrays.conversion import as_array
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import (
    Array,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_method,
    unsupported,
)
from tracer.frontend.scipy.interpolate import basis, bsplines, collocation, fields
from tracer.frontend.scipy.interpolate.basis import Spline
from tracer.frontend.scipy.operands import doubles, reject

_EXTRAPOLATE, _ZEROS, _RAISE, _CONSTANT = range(4)
_MODES = {"extrapolate": _EXTRAPOLATE, "zeros": _ZEROS, "raise": _RAISE, "const": _CONSTANT}


def _mode(ext: Any) -> int:
    if (mode := _MODES.get(ext, ext)) not in _MODES.values():
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return int(mode)


def _spline(tck: Any) -> Spline:
    return doubles(tck[0]), doubles(tck[1]), int(tck[2])


def _require_own_bounds(*bounds: Any) -> None:
    if any(x is not None for x in bounds):
        raise unsupported("a spline with bounds other than those of its data", "Leave them out.")


def _require_interpolation(s: Any, *bounds: Any) -> None:
    if s is None or s != 0:
        raise unsupported(
            "a smoothing spline, whose knots depend on the data,",
            "Pass `s=0`, or fit with given knots by `make_lsq_spline`.",
        )
    _require_own_bounds(*bounds)


def _through(
    x: Array, y: Array, k: int, check_finite: bool = False, is_periodic: bool = False
) -> Spline:
    if not 1 <= k <= 5:
        raise ValueError("k should be 1 <= k <= 5")
    solve = collocation.periodic if is_periodic else collocation.interpolating
    return solve(*bsplines.samples(x, y, 0, check_finite), k)


def _with_spare_rows(spline: Spline) -> Spline:
    t, c, k = spline
    if c.ndim != 1:
        raise ValueError("y must be one-dimensional")
    return t, basis.with_spare_rows(c, len(t)), k


def _fitted(
    x: Array, y: Array, inner: Array, k: int, w: Array, check_finite: bool = False
) -> Spline:
    t = collocation.repeated_ends(doubles(x), doubles(inner), k)
    return _with_spare_rows(bsplines.least_squares(x, y, t, k, w, check_finite))


def _values(spline: Spline, x: Array, nu: int, mode: int) -> Array:
    t, _, k = spline
    if not 0 <= nu <= k:
        raise ValueError(f"0<=der={nu}<=k={k} must hold")
    x, ends = doubles(x), basis.ends_of(t, k)
    if mode == _RAISE:
        reject(basis.is_outside(x, *ends), "Found x value not in the domain")
    if mode == _CONSTANT and not nu:  # FITPACK extrapolates the derivatives
        x = basis.clamped(x, *ends)
    values = basis.evaluate(spline, x, nu)
    return np.where(basis.is_outside(x, *ends), 0, values) if mode == _ZEROS else doubles(values)


@implements(interpolate.splrep, returns=Returns.EXACT, on_host=True)
def splrep(
    x: Array,
    y: Array,
    w: Array = None,
    xb: Raw = None,
    xe: Raw = None,
    k: int = 3,
    task: int = 0,
    s: float | None = None,
    t: Array = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    if not holds_traced(x, y, w, t) or full_output or (per and (k % 2 == 0 or t is not None)):
        return NotImplemented
    if t is not None:
        _require_own_bounds(xb, xe)
        return _fitted(x, y, t, k, w)
    if task:
        return NotImplemented
    _require_interpolation(0 if s is None and w is None else s, xb, xe)
    return _with_spare_rows(_through(x, y, k, is_periodic=bool(per)))


@implements(interpolate.splprep, returns=Returns.EXACT, on_host=True)
def splprep(
    x: Array, *, u: Array = None, k: int = 3, s: float | None = None, per: int = 0, quiet: int = 1
) -> Any:
    """By default, the parameter is the share of the polygon's length."""
    if not holds_traced(x, u) or x.ndim != 2 or (per and k % 2 == 0):
        return NotImplemented
    _require_interpolation(s)
    points = doubles(x).T
    if per:
        points[-1] = points[0]
    if u is None:
        lengths = np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))
        u = np.pad(lengths / lengths[-1], (1, 0))
    t, c, _ = _through(u, points, k, is_periodic=bool(per))
    return [t, list(c.T), k], doubles(u)


@implements_exactly(interpolate.splev)
def splev(x: Array, tck: Raw, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, BSpline):
        if ext or bsplines.parts(tck)[1].ndim > 1:
            raise ValueError("with a BSpline, splev needs ext=0 and one-dimensional coefficients")
        return bsplines.call(tck, x, der, True)
    t, c, k = _spline(tck)
    if c.ndim > 1:  # a curve
        return [_values((t, row, k), x, der, _mode(ext)) for row in c]
    return _values((t, c, k), x, der, _mode(ext))


@implements_exactly(interpolate.splint)
def splint(a: Array, b: Array, tck: Raw) -> Any:
    if isinstance(tck, BSpline):
        return bsplines.integrate(tck, a, b, False)
    t, c, k = _spline(tck)
    areas = doubles(basis.integral((t, c.T, k), doubles(a), doubles(b), False))
    return areas.tolist()


@implements_exactly(interpolate.splder)
def splder(tck: Raw, n: int = 1) -> Any:
    return tck.derivative(n) if isinstance(tck, BSpline) else basis.differentiated(_spline(tck), n)


@implements_exactly(interpolate.splantider)
def splantider(tck: Raw, n: int = 1) -> Any:
    return tck.antiderivative(n) if isinstance(tck, BSpline) else splder(tck, -n)


def _assemble(self: Any, spline: Spline, ext: Any, residual: Any = None) -> Any:
    t, c, k = spline
    record = (*[None] * 5, k, None, len(t), t, c, residual, *[None] * 3)  # FITPACK's results
    return fields.write(self, _eval_args=spline, _data=record, ext=_mode(ext))


@implements_method(UnivariateSpline, "__init__", on_host=True)
def univariate(
    self: Any,
    x: Array,
    y: Array,
    w: Array = None,
    bbox: Raw = (None, None),
    k: int = 3,
    s: float | None = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    """The weights make no difference to a spline that passes through every point."""
    _require_interpolation(s, *bbox)
    _assemble(self, _with_spare_rows(_through(x, y, k, check_finite)), ext, 0.0)


@implements_method(interpolate.InterpolatedUnivariateSpline, "__init__", on_host=True)
def interpolated(
    self: Any,
    x: Array,
    y: Array,
    w: Array = None,
    bbox: Raw = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    univariate(self, x, y, w, bbox, k, 0, ext, check_finite)


@implements_method(interpolate.LSQUnivariateSpline, "__init__", on_host=True)
def least_squares(
    self: Any,
    x: Array,
    y: Array,
    t: Array,
    w: Array = None,
    bbox: Raw = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    _require_own_bounds(*bbox)
    spline = _fitted(x, y, t, k, w, check_finite)
    misfit = (y - basis.evaluate(spline, doubles(x))) * (1 if w is None else w)
    _assemble(self, spline, ext, (misfit @ misfit).item())


@implements_method(UnivariateSpline, "derivatives")
def derivatives(self: Any, x: Array) -> Array:
    spline = _spline(self._eval_args)
    table = np.stack([_values(spline, x.ravel(), nu, _RAISE) for nu in range(spline[2] + 1)], 1)
    return table[0] if x.size == 1 else list(table)


@implements_method(UnivariateSpline, "__call__")
def call(self: Any, x: Array, nu: int = 0, ext: Any = None) -> Array:
    return _values(_spline(self._eval_args), x, nu, _mode(self.ext if ext is None else ext))


@implements_method(UnivariateSpline, "integral")
def integral(self: Any, a: Array, b: Array) -> Any:
    return splint(a, b, self._eval_args)


@implements_method(UnivariateSpline, "derivative")
def derivative(self: Any, n: int = 1) -> Any:
    ext = _ZEROS if self.ext == _CONSTANT else self.ext
    return _assemble(object.__new__(UnivariateSpline), splder(self._eval_args, n), ext)


@implements_method(UnivariateSpline, "antiderivative")
def antiderivative(self: Any, n: int = 1) -> Any:
    return _assemble(object.__new__(UnivariateSpline), splder(self._eval_args, -n), self.ext)


@implements_method(interpolate.RectBivariateSpline, "__init__", on_host=True)
def rectangular(
    self: Any,
    x: Array,
    y: Array,
    z: Array,
    bbox: Raw = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: float = 0,
    maxit: int = 20,
) -> None:
    _require_interpolation(s, *bbox)
    if z.ndim != 2 or not (1 <= kx <= 5 and 1 <= ky <= 5):
        raise ValueError("z must be two-dimensional, and the degrees from 1 to 5")
    grid = [bsplines.samples(points.ravel(), z, axis)[0] for axis, points in enumerate((x, y))]
    knots, c = collocation.on_grid(grid, doubles(z), (kx, ky))
    fields.write(self, tck=(*knots, c.ravel()), degrees=(kx, ky), fp=0.0)


def _surface(self: BivariateSpline) -> tuple[list[tuple[Array, int]], Array]:
    *knots, c = map(as_array, self.tck[:3])
    axes = [(t, int(k)) for t, k in zip(knots, self.degrees, strict=True)]
    rows, columns = (len(t) - k - 1 for t, k in axes)
    return axes, c[: rows * columns].reshape(rows, columns)


@implements_method(BivariateSpline, "__call__")
def call_surface(
    self: Any, x: Array, y: Array, dx: int = 0, dy: int = 0, grid: bool = True
) -> Array:
    """A point outside is moved to the edge."""
    axes, c = _surface(self)
    points = [doubles(p).ravel() if grid else doubles(p) for p in (x, y)]
    stencils = []
    for (t, k), p, nu in zip(
        axes, points if grid else np.broadcast_arrays(*points), (dx, dy), strict=True
    ):
        if nu >= k > 0:
            raise ValueError("the order of a derivative must be less than the degree")
        if grid:
            reject(np.diff(p) < 0, "x and y must be strictly increasing when `grid` is True")
        stencils.append(basis.stencil(t, k, basis.clamped(p, *basis.ends_of(t, k)), nu))
    if not grid:
        return doubles(basis.combined(c, stencils))
    for stencil in stencils:
        c = basis.combined(c, [stencil]).T
    return c


@implements_method(BivariateSpline, "ev")
def ev(self: Any, xi: Array, yi: Array, dx: int = 0, dy: int = 0) -> Array:
    return call_surface(self, xi, yi, dx, dy, grid=False)


@implements_method(BivariateSpline, "integral")
def integral_of_surface(self: Any, xa: Array, xb: Array, ya: Array, yb: Array) -> Any:
    axes, c = _surface(self)
    for (t, k), (a, b) in zip(axes, [(xa, xb), (ya, yb)], strict=True):
        c = basis.integral((t, c, k), doubles(a), doubles(b), False)
    return c.item()
