"""The public methods of `rv_continuous` and `rv_discrete`: location, scale and domain."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy._lib._util import check_random_state

from tracer.arrays.conversion import as_array, holds_traced
from tracer.frontend.libraries import Entered
from tracer.frontend.registry import METHODS, Array, Function, Raw, declare_harmless
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.stats.numerics import double, method
from tracer.frontend.scipy.stats.standard import Standard
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_trial, prepared

# The base of both kinds, which SciPy does not export.
_Generic: Any = stats.rv_continuous.__base__
_MOMENTS = {"m": "mean", "v": "var", "s": "skew", "k": "kurtosis"}
_OUTSIDE = {
    # Below the support, and above it.
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-np.inf, 0.0),
    "logsf": (0.0, -np.inf),
}


class Variable(NamedTuple):
    """`loc + scale * z`, for a `z` with the distribution `form`."""

    form: Standard
    loc: Array
    scale: Array

    @staticmethod
    def of(distribution: Any, *args: Any, **kwargs: Any) -> Variable:
        shapes, loc, scale = distribution._parse_args(*args, **kwargs)
        form = Standard(distribution, tuple(map(double, shapes)))
        return Variable(form, double(loc), double(scale))

    def standardised(self, x: Any) -> Array:
        return (double(x) - self.loc) / self.scale

    def placed(self, z: Array) -> Array:
        return z * self.scale + self.loc

    def is_valid(self) -> Array:
        return np.logical_and(self.form("valid"), self.scale > 0) & ~np.isnan(self.loc)

    def checked(self, y: Array, is_defined: Any = True) -> Array:
        """`y`, or the distribution's bad value. A NaN is a factor, so that the slope is NaN too."""
        is_good, bad = self.is_valid() & is_defined, self.form.distribution.badvalue
        return y * np.where(is_good, 1.0, bad) if np.isnan(bad) else np.where(is_good, y, bad)[()]


def _density(name: str, variable: Variable, x: Any) -> Array:
    form, z = variable.form, variable.standardised(x)
    y = form(name, np.floor(z) if form.is_discrete and not hasattr(form.distribution, "xk") else z)
    y = y / variable.scale if name == "pdf" else y - np.log(variable.scale)
    if (is_inside := form.contains(z)) is not True:
        y = np.where(is_inside, y, 0.0 if name == "pdf" else -np.inf)
    return variable.checked(y, ~np.isnan(z))


def _tail(name: str, variable: Variable, x: Any) -> Array:
    form, z = variable.form, variable.standardised(x)
    (low, high), (below, above) = form("support"), _OUTSIDE[name]
    y = form(name, np.floor(z) if form.is_discrete and not hasattr(form.distribution, "xk") else z)
    is_below = (z < low) | (z == -np.inf) if form.is_discrete else z <= low
    y = np.where(is_below, below, np.where(z >= high, above, y))
    return variable.checked(y, ~np.isnan(z))


def _quantile(name: str, variable: Variable, probability: Any) -> Array:
    form, q = variable.form, double(probability)
    low, high = form("support")
    ends = (low - 1 if form.is_discrete else low, high)
    at_0, at_1 = ends if name == "ppf" else reversed(ends)
    z = np.where(q == 0, at_0, np.where(q == 1, at_1, form(name, q)))
    return variable.checked(variable.placed(z), (q >= 0) & (q <= 1))


def _of_a_point(cls: type, name: str, point: str, evaluate: Function) -> None:
    @method(cls, name, on_host=evaluate is not _density)
    def implementation(self: Raw, *args: Raw, **kwargs: Any) -> Any:
        if not args and point not in kwargs:
            return NotImplemented
        x, *others = args or [kwargs.pop(point)]
        return evaluate(name.replace("pmf", "pdf"), Variable.of(self, *others, **kwargs), x)


for _cls, _point, _mass in ((stats.rv_continuous, "x", "pdf"), (stats.rv_discrete, "k", "pmf")):
    for _name in (_mass, f"log{_mass}"):
        _of_a_point(_cls, _name, _point, _density)
    for _name in _OUTSIDE:
        _of_a_point(_cls, _name, _point, _tail)
    for _name in ("ppf", "isf"):
        _of_a_point(_cls, _name, "q", _quantile)


@method(_Generic, "stats")
def summaries(self: Raw, *args: Raw, **kwargs: Any) -> Any:
    wanted = self._parse_args_stats(*args, **kwargs)[-1]
    kwargs.pop("moments", None)
    variable = Variable.of(
        self, *args[: self.numargs + 2 - isinstance(self, stats.rv_discrete)], **kwargs
    )

    def summary(name: str) -> Array:
        y = variable.form.moment(name)
        y = variable.placed(y) if name == "mean" else y * variable.scale**2 if name == "var" else y
        return variable.checked(y)

    results = tuple(summary(name) for letter, name in _MOMENTS.items() if letter in wanted)
    return results[0] if len(results) == 1 else results


def _raw_moment(form: Standard, order: int) -> Array:
    if order > 4:
        return form.raw_moment(order)
    mean, central = form.moment("mean"), [1.0, 0.0]
    central += [var := form.moment("var")] if order > 1 else []
    central += [form.moment("skew") * var**1.5] if order > 2 else []
    central += [(form.moment("kurtosis") + 3) * var**2] if order > 3 else []
    return _shifted(central, mean, order)


def _shifted(moments: list[Array], shift: Array, order: int) -> Array:
    """The moment of `z + shift`, from those of `z`."""
    terms = (math.comb(order, k) * moments[k] * shift ** (order - k) for k in range(order + 1))
    return functools.reduce(np.add, terms)


@method(_Generic, "moment")
def moment(self: Raw, order: float, *args: Raw, **kwargs: Any) -> Array:
    if order < 0 or order != int(order):
        raise ValueError("The order of a moment must be an integer that is not negative.")
    variable, n = Variable.of(self, *args, **kwargs), int(order)
    scaled = [_raw_moment(variable.form, k) * variable.scale**k for k in range(1, n + 1)]
    moments = [1.0, *scaled]
    # With no shift, an infinite lower moment must not spoil this one.
    is_spoilt = np.isnan(y := _shifted(moments, variable.loc, n)) & (variable.loc == 0)
    return variable.checked(np.where(is_spoilt, moments[n], y))


@method(_Generic, "entropy")
def entropy(self: Raw, *args: Raw, **kwargs: Any) -> Array:
    variable = Variable.of(self, *args, **kwargs)
    return variable.checked(variable.form("entropy") + np.log(variable.scale))


@method(_Generic, "std")
def deviation(self: Raw, *args: Raw, **kwargs: Any) -> Array:
    return np.sqrt(summaries(self, *args, **kwargs, moments="v"))


@method(_Generic, "support")
def support(self: Raw, *args: Raw, **kwargs: Any) -> tuple[Array, ...]:
    variable = Variable.of(self, *args, **kwargs)
    return tuple(variable.checked(variable.placed(end)) for end in variable.form("support"))


@method(_Generic, "nnlf")
def nnlf(self: Raw, theta: Raw, x: Array) -> Array:
    loc, scale, shapes = self._unpack_loc_scale(theta)
    variable = Variable(Standard(self, tuple(map(double, shapes))), double(loc), double(scale))
    form, z = variable.form, variable.standardised(x)
    total = np.sum(np.log(variable.scale) - form("logpdf", z) + np.zeros_like(z), 0)
    return np.where(variable.is_valid() & np.all(form.contains(z)), total, np.inf)[()]


@method(_Generic, "freeze")
def freeze(self: Raw, *args: Raw, **kwargs: Any) -> Any:
    """SciPy builds the object from placeholders, since it only reads the support from them."""
    frozen = _Generic.freeze(self, *[1.0] * len(args), **dict.fromkeys(kwargs, 1.0))
    frozen.args, frozen.kwds = args, kwargs
    form = Variable.of(frozen.dist, *args, **kwargs).form
    if form.has("support"):
        frozen.a, frozen.b = form("support")
    return frozen


@method(stats.rv_continuous, "rvs")
def rvs(self: Raw, *args: Raw, random_state: Raw = None, **kwargs: Any) -> Array:
    """The hook is traced even for plain shapes, so that loops and `compile` see its draws."""
    *_, size = self._parse_args_rvs(*map(_blank, args), **{k: _blank(x) for k, x in kwargs.items()})
    kwargs.pop("size", None)
    variable = Variable.of(self, *args[: self.numargs + 2], **kwargs)
    reject(
        ~np.logical_and(variable.form("valid"), variable.scale >= 0), "Domain error in arguments."
    )
    generator = self.random_state if random_state is None else check_random_state(random_state)
    if active_trial() and random_state is not None and generator is not random_state:
        raise CannotRoll("it seeds a generator")
    if type(self)._rvs is _Generic._rvs:
        z = variable.form("ppf", double(prepared(generator.uniform)(size=size)))
    else:
        shapes = [x.known() if x.is_known else x for x in variable.form.shapes]
        z = prepared(Entered(self._rvs))(*shapes, size=size, random_state=generator)
    return variable.placed(z)


def _blank(x: Any) -> Any:
    """A plain array of the same shape, if `x` is traced."""
    return np.zeros(as_array(x).shape) if holds_traced([x]) else x


for _cls, _name in METHODS:
    if issubclass(_cls, _Generic) and _name != "rvs":
        declare_harmless(_cls, _name)
declare_harmless(_Generic, "__call__", "interval", "mean", "median", "var")
