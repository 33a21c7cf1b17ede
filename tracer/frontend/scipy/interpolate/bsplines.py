"""`BSpline`, `NdBSpline`, and the functions that make them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate
from scipy.interpolate import BSpline, NdBSpline

from tracer.arrays.conversion import as_array
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import Array, Raw, Returns, implements, implements_method
from tracer.frontend.scipy.interpolate import basis, collocation, fields
from tracer.frontend.scipy.interpolate.basis import Spline, padded
from tracer.frontend.scipy.interpolate.collocation import Conditions
from tracer.frontend.scipy.operands import doubles, reject, require_finite


def assemble(spline: Spline, extrapolate: Any = True, axis: int = 0, self: Any = None) -> Any:
    self = object.__new__(BSpline) if self is None else self
    template = BSpline([0.0, 1.0], [0.0], 0, extrapolate)
    fields.initialise(self, template, **dict(zip("tck", spline, strict=True)), axis=axis)
    return self


def parts(self: BSpline) -> Spline:
    return fields.read(self, "t"), fields.read(self, "c"), self.k


def _require_knots(t: Array, k: int) -> None:
    reject(~np.isfinite(t), "Knots should not have nans or infs.")
    reject(np.diff(t) < 0, "Knots must be in a non-decreasing order.")
    reject(np.equal(*basis.ends_of(t, k)), "Need at least two internal knots.")


@implements_method(BSpline, "__init__")
def initialise(
    self: Any, t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0
) -> None:
    checked = BSpline(np.arange(t.size).reshape(t.shape), np.zeros(c.shape), k, axis=axis)
    _require_knots(t, k)
    spline = doubles(t), np.moveaxis(doubles(c), axis, 0), checked.k
    assemble(spline, extrapolate, checked.axis, self)


@implements_method(BSpline, "__call__")
def call(self: Any, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
    spline, x = parts(self), doubles(x)
    ends = basis.ends_of(spline[0], self.k)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    values = basis.evaluate(spline, basis.wrapped(x, *ends) if extrapolate == "periodic" else x, nu)
    if not extrapolate:
        values = np.where(padded(basis.is_outside(x, *ends), values.ndim), np.nan, values)
    return basis.with_points_at(self.axis, doubles(values), x)


@implements_method(BSpline, "derivative")
def derivative(self: Any, nu: int = 1) -> Any:
    spline = basis.differentiated(parts(self), nu)
    return assemble(spline, self.extrapolate, self.axis, object.__new__(type(self)))


@implements_method(BSpline, "antiderivative")
def antiderivative(self: Any, nu: int = 1) -> Any:
    result = derivative(self, -nu)
    result.extrapolate = self.extrapolate != "periodic" and self.extrapolate
    return result


@implements_method(BSpline, "integrate")
def integrate(self: Any, a: Array, b: Array, extrapolate: Any = None) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return doubles(basis.integral(parts(self), doubles(a), doubles(b), extrapolate))


def _conditions(end: Any, y: Array, k: int) -> Conditions:
    if isinstance(end, str):
        if end not in collocation.NAMED_ENDS:
            raise ValueError(f"Unknown boundary condition: {end}")
        end = [(collocation.NAMED_ENDS[end], np.zeros(y.shape[1:]))]
    conditions = [(int(order), doubles(value)) for order, value in end or ()]
    if not all(0 <= order <= k for order, _ in conditions):
        raise ValueError(f"the order of a derivative at an end must be from 0 to {k}")
    return conditions


def samples(x: Array, y: Array, axis: int = 0, check_finite: bool = False) -> tuple[Array, Array]:
    """Checked, and with `axis` first."""
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    if x.shape != y.shape[:1]:
        raise ValueError(f"Shapes of x {x.shape} and y {y.shape} are incompatible")
    require_finite(check_finite, x, y)
    reject(np.diff(x) <= 0, "Expect x to be a 1D strictly increasing sequence.")
    return x, y


@implements(interpolate.make_interp_spline, returns=Returns.EXACT, on_host=True)
def make_interp_spline(
    x: Array,
    y: Array,
    k: int = 3,
    t: Array = None,
    bc_type: Raw = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    if not holds_traced(x, y, t, bc_type):
        return NotImplemented
    axis = normalize_axis_index(axis, y.ndim)
    x, y = samples(x, y, axis, check_finite)
    name = bc_type if isinstance(bc_type, str) else None
    if name == "periodic":
        reject(~np.isclose(y[:1], y[-1:], atol=1e-15), "First and last points do not match")
        if k > 1:
            if t is not None:
                raise NotImplementedError("the knots of a periodic spline cannot be given")
            return assemble(collocation.periodic(x, y, k), "periodic", axis)
    is_free = bc_type is None or name in ("not-a-knot", "periodic")
    ends = [None] * 2 if is_free else [name] * 2 if name else bc_type
    first, last = (_conditions(end, y, k) for end in ends)
    if k < 0 or (k == 0 and t is not None):
        raise ValueError("the degree must not be negative, nor zero if knots are given")
    if t is not None:
        _require_knots(t := doubles(t), k)
        reject(basis.is_outside(x, t[k], t[-k]), "`x` is out of the bounds of the knots")
    return assemble(collocation.interpolating(x, y, k, t, first, last), axis=axis)


def least_squares(x: Array, y: Array, t: Array, k: int, w: Array, check_finite: bool) -> Spline:
    x, y, t = doubles(x), doubles(y), doubles(t)
    w = doubles(np.ones(x.shape) if w is None else w)
    if not x.shape == w.shape == y.shape[:1] or len(x) <= k:
        raise ValueError(f"x, y and w must have the same length, of at least {k + 1}")
    require_finite(check_finite, x, y, w)
    _require_knots(t, k)
    reject(np.diff(x) < 0, "Expect x to be a 1D non-decreasing sequence.")
    reject(basis.is_outside(x, t[k], t[-k]), "`x` is out of the bounds of the knots")
    return collocation.fitted(x, y, k, t, w)


@implements(interpolate.make_lsq_spline, returns=Returns.EXACT, on_host=True)
def make_lsq_spline(
    x: Array,
    y: Array,
    t: Array,
    k: int = 3,
    w: Array = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> Any:
    if not holds_traced(x, y, t, w) or method not in ("qr", "norm-eq"):
        return NotImplemented
    axis = normalize_axis_index(axis, y.ndim)
    return assemble(least_squares(x, np.moveaxis(y, axis, 0), t, k, w, check_finite), axis=axis)


def tensor_product_at(self: NdBSpline, xi: Array, nu: Any) -> Array:
    """With extrapolation. The last axis of `xi` has the coordinates."""
    knots = [t[:n] for t, n in zip(fields.read(self, "t"), self._len_t, strict=True)]
    orders = [0] * len(knots) if nu is None else np.asarray(nu).tolist()
    if xi.shape[-1:] != (len(knots),) or np.shape(orders) != (len(knots),):
        raise ValueError(f"`xi` and `nu` must have an entry for each of {len(knots)} dimensions")
    axes = zip(knots, map(int, self.k), np.moveaxis(xi, -1, 0), orders, strict=True)
    stencils = [basis.stencil(t, k, as_array(x), order) for t, k, x, order in axes]
    return basis.combined(fields.read(self, "c"), stencils)


def tensor_product(t: Any, c: Array, k: Any, extrapolate: Any = None) -> NdBSpline:
    t = tuple(map(doubles, t if isinstance(t, tuple) else (t,)))
    placeholders = tuple(np.arange(float(x.size)).reshape(x.shape) for x in t)
    self = NdBSpline(placeholders, np.zeros(c.shape), k, extrapolate=extrapolate)
    for knots, degree in zip(t, self.k, strict=True):
        _require_knots(knots, int(degree))
    rows = [np.pad(x, (0, max(map(len, t)) - len(x)), constant_values=np.nan) for x in t]
    return fields.write(self, t=np.stack(rows), c=doubles(c))


@implements_method(NdBSpline, "__init__")
def initialise_tensor_product(
    self: Any, t: Raw, c: Array, k: Any, *, extrapolate: Any = None
) -> None:
    fields.initialise(self, tensor_product(t, c, k, extrapolate))


@implements_method(NdBSpline, "__call__")
def call_tensor_product(self: Any, xi: Array, *, nu: Any = None, extrapolate: Any = None) -> Array:
    values = doubles(tensor_product_at(self, xi := doubles(xi), nu))
    if self.extrapolate if extrapolate is None else extrapolate:
        return values
    for axis, (t, n, k) in enumerate(zip(fields.read(self, "t"), self._len_t, self.k, strict=True)):
        is_outside = basis.is_outside(xi[..., axis], *basis.ends_of(t[:n], int(k)))
        values = np.where(padded(is_outside, values.ndim), np.nan, values)
    return values
