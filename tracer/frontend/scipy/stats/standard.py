"""A distribution without its location and scale.

Each of its formulas comes from the table if that has the distribution, and otherwise from tracing
the hook that SciPy documents for subclasses, such as `_pdf`. The rest follow from the others.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from scipy import stats

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import Array, unsupported
from tracer.frontend.scipy.stats.formulas import TABLE, Formulas
from tracer.frontend.scipy.stats.loops import first_where, summed
from tracer.frontend.scipy.stats.numerics import double, log_probability
from tracer.ir import Value, build_region, outside_builders
from tracer.recording.trace import current_scope, prepared

_HOOKS = {"valid": "_argcheck", "support": "_get_support"}
_DISCRETE_HOOKS = _HOOKS | {"pdf": "_pmf", "logpdf": "_logpmf"}
_MOMENTS = ("mean", "var", "skew", "kurtosis")
# A tail that is a probability exactly may miss it by rounding, which must not cost a whole step.
_SLACK, _HALF_ULP = 1e-14, 2.0**-54


class Standard:
    def __init__(self, distribution: Any, shapes: tuple[Array, ...]) -> None:
        self.distribution, self.shapes = distribution, shapes
        self.is_discrete = isinstance(distribution, stats.rv_discrete)
        self._base = stats.rv_discrete if self.is_discrete else stats.rv_continuous
        is_patched = any(
            hasattr(self._base, n) and callable(x) for n, x in vars(distribution).items()
        )
        self._formulas: Formulas = {} if is_patched else TABLE.get(type(distribution), {})

    def __call__(self, name: str, *point: Array) -> Any:
        if name in self._formulas:
            return self._formulas[name](*point, *self.shapes)
        if not self._formulas and self.overrides(name):
            return self.hook(self._hook_for(name), *point)
        return _DERIVED[name](self, *point)

    def _hook_for(self, name: str) -> str:
        return (_DISCRETE_HOOKS if self.is_discrete else _HOOKS).get(name, f"_{name}")

    def overrides(self, name: str) -> bool:
        method = getattr(self.distribution, hook := self._hook_for(name), None)
        return getattr(method, "__func__", method) is not getattr(self._base, hook, None)

    def has(self, name: str) -> bool:
        return name in self._formulas if self._formulas else self.overrides(name)

    def hook(self, name: str, *point: Array, static: tuple[Any, ...] = (), **options: Any) -> Any:
        """Trace a hook. As in SciPy, it gets vectors of one length."""
        arrays = np.broadcast_arrays(*point, *self.shapes)
        method = prepared(getattr(self.distribution, name))
        result = method(*static, *(x.flatten() for x in arrays), **options)

        def shaped(y: Any) -> Any:
            if y is None or not arrays or not np.ndim(y):
                return y
            return np.broadcast_to(y, arrays[0].size).reshape(arrays[0].shape)

        return tuple(map(shaped, result)) if isinstance(result, (tuple, list)) else shaped(result)

    def with_shapes(self, *shapes: Array) -> Standard:
        return Standard(self.distribution, shapes)

    def contains(self, z: Array) -> Any:
        """Whether the density's formula holds at `z`."""
        low, high = self("support")
        if self.is_discrete:
            is_atom = self.hook("_nonzero", z) if self.overrides("nonzero") else np.floor(z) == z
            return (z >= low) & (z <= high) & (is_atom | hasattr(self.distribution, "xk"))
        if self.distribution._support_mask == self.distribution._open_support_mask:
            return (z > low) & (z < high)
        if "contains" in self._formulas:
            return self("contains", z)
        if self.overrides("support_mask"):
            return self.hook("_support_mask", z)
        sides = [(operator.ge, low), (operator.le, high)]
        finite = [test(z, end) for test, end in sides if type(end) is not float or np.isfinite(end)]
        return functools.reduce(operator.and_, finite) if finite else True

    def require_constant(self, what: str, hook: str) -> None:
        """For what SciPy finds by adaptive quadrature."""
        if holds_traced(self.shapes, self.distribution):
            way_out = f"Trace only `loc` and `scale`, or define `{hook}` in a subclass."
            raise unsupported(
                f"{what} of `{self.distribution.name}`, which is an integral,", way_out
            )

    def raw_moment(self, order: int) -> Array:
        if not self.overrides("munp"):
            self.require_constant("a moment", "_stats")
        return self.hook("_munp", static=(order,))

    def moment(self, name: str) -> Array:
        """The mean, variance, skewness or excess kurtosis."""
        if name in self._formulas:
            return self(name)
        index = _MOMENTS.index(name)
        takes_choice = self.distribution._stats_has_moments
        options: dict[str, Any] = {"moments": "mvsk"[index]} if takes_choice else {}
        given = self.hook("_stats", **options)[index]
        if given is not None:
            return given
        raw = [self.raw_moment(n + 1) for n in range(index + 1)]
        if name == "mean":
            return raw[0]
        mean, var = raw[0], raw[1] - raw[0] ** 2
        if name == "var":
            return np.where(np.isinf(mean), np.inf, var)
        third = raw[2] - mean * (3 * var + mean**2)
        if name == "skew":
            return third / var**1.5
        return (raw[3] - mean * (4 * third + mean * (6 * var + mean**2))) / var**2 - 3


def _density(form: Standard, z: Array) -> Array:
    if form.has("logpdf"):
        return np.exp(form("logpdf", z))
    return form("cdf", z) - form("cdf", z - 1) if form.is_discrete else form.hook("_pdf", z)


def _integrated(form: Standard, z: Array) -> Array:
    """SciPy integrates the density on the host. The derivative is that density."""
    form.require_constant("the distribution function", "_cdf")
    distribution = form.distribution

    def on_host(*arrays: Array) -> list[Array]:
        with outside_builders():
            return [np.asarray(distribution.cdf(*arrays), np.float64)]

    def tail(point: Value, *shapes: Value) -> Value:
        handle = current_scope().trace.inputs.add(ops.handle_for(on_host))
        y = ops.host_call.emit(
            handle, *map(ops.stop_gradient, (point, *shapes)), types=(point.type,)
        )
        slope = as_value(form.with_shapes(*map(fresh, shapes))("pdf", fresh(point)), point.dtype)
        back = build_region([point.type] * 2, lambda d, _: [ops.strong_multiply(d, slope)])
        return ops.custom_adjoint.emit(*y, point, regions=(back,), count=1)[0]

    return elementwise(tail, double(z), *form.shapes)


def _entropy(form: Standard) -> Array:
    if form.overrides("entropy") and holds_traced(form.shapes, form.distribution):
        # SciPy gives this hook one set of shapes at a time.
        is_single = not any(x.ndim for x in form.shapes)
        return (
            prepared(form.distribution._entropy)(*form.shapes)
            if is_single
            else form.hook("_entropy")
        )
    form.require_constant("the entropy", "_entropy")
    return form.hook("vecentropy")


def _lower_tail(form: Standard, z: Array) -> Array:
    if form.has("logcdf"):
        return np.exp(form("logcdf", z))
    if not form.is_discrete:
        return _integrated(form, z)
    low, high = form("support")
    last = np.where(z < high, z, low)
    return summed(lambda k, *shapes: form.with_shapes(*shapes)("pdf", k), low, last, *form.shapes)


def _upper_tail(form: Standard, z: Array) -> Array:
    return np.exp(form("logsf", z)) if form.has("logsf") else 1 - form("cdf", z)


def _excess(form: Standard, z: Array, below: Array, above: Array) -> Array:
    """`cdf(z) - below`, from the smaller of the two tails."""
    if not (form.has("sf") or form.has("logsf")):
        return form("cdf", z) - below
    return np.where(below < 0.5, form("cdf", z) - below, above - form("sf", z))


def _quantile(form: Standard, below: Array, above: Array) -> Array:
    """The point that has these probabilities on its two sides."""
    low, high = map(double, form("support"))
    if form.is_discrete and not (form.has("cdf") or np.all(as_array(np.isfinite(high)))):
        raise unsupported("a quantile of an endless sum of masses", "Define `_cdf` or `_ppf`.")

    def is_past(z: Array, below: Array, above: Array, *shapes: Array) -> Array:
        inner = form.with_shapes(*shapes)
        if form.is_discrete:
            excess = _excess(inner, np.floor(z), below * (1 - _SLACK), above * (1 + _SLACK))
        else:
            excess = _excess(inner, z, below, above)
        return np.where(np.isnan(excess), z > 1, excess >= 0)  # formulas overflow at either end

    if form.is_discrete:
        bracket = np.maximum(low, -(2.0**53)), np.minimum(high, 2.0**53)
        return np.floor(first_where(is_past, *bracket, below, above, *form.shapes))
    z = first_where(is_past, low, high, below, above, *form.shapes)
    # Newton's steps do not move a root, but `n` of them give it `2**n - 1` exact derivatives.
    for _ in range(max(2, (current_scope().trace.escapes.derivatives_open + 1).bit_length())):
        step = _excess(form, z, below, above) / form("pdf", z)
        z = z - np.where(np.isfinite(step), step, 0)
    return z


def _inverse_survival(form: Standard, q: Array) -> Array:
    return (
        form("ppf", 1 - q)
        if form.has("ppf")
        else _quantile(form, 1 - q - form.is_discrete * _HALF_ULP, q)
    )


def _end(x: Any) -> Any:
    return float(x) if isinstance(x, (int, float)) else x


_DERIVED: Formulas = {
    "valid": lambda form: functools.reduce(operator.and_, (x > 0 for x in form.shapes), True),
    "support": lambda form: (_end(form.distribution.a), _end(form.distribution.b)),
    "pdf": _density,
    "logpdf": lambda form, z: np.log(form("pdf", z)),
    "cdf": _lower_tail,
    "sf": _upper_tail,
    "logcdf": lambda form, z: log_probability(form("cdf", z), form("sf", z)),
    "logsf": lambda form, z: log_probability(form("sf", z), form("cdf", z)),
    "ppf": lambda form, q: _quantile(form, q, 1 - q + form.is_discrete * _HALF_ULP),
    "isf": _inverse_survival,
    "entropy": _entropy,
}
