"""`numpy.polynomial`. NumPy's own Python is traced, but for where it lets values decide a degree.

It trims the last coefficients if they are zero. A traced one stays, since it has a derivative.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import (
    Polynomial,
    chebyshev,
    hermite,
    hermite_e,
    laguerre,
    legendre,
    polynomial,
    polyutils,
)

from tracer.arrays.conversion import as_array, result_type
from tracer.frontend import dispatch
from tracer.frontend.numpy.fitting import default_cutoff, least_squares, require_samples
from tracer.frontend.numpy.polynomials import of_true_degree, trace_operators, trimmed
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_view,
)

_SERIES = Polynomial.__mro__[1]
_FAMILIES = {
    "poly": polynomial,
    "cheb": chebyshev,
    "leg": legendre,
    "lag": laguerre,
    "herm": hermite,
    "herme": hermite_e,
}

trace_operators(_SERIES)


@implements_view(polyutils.trimseq)
def trimseq(seq: Array) -> Array:
    length = len(trimmed(seq[::-1]))
    return seq if length == len(seq) else seq[:length]


@implements_exactly(polyutils.mapdomain)
def mapdomain(x: Raw, old: Array, new: Array) -> Any:
    """NumPy would put a series into an array of objects."""
    scale = (new[1] - new[0]) / (old[1] - old[0])
    offset = (old[1] * new[0] - old[0] * new[1]) / (old[1] - old[0])
    return offset + scale * (x if isinstance(x, _SERIES) or np.isscalar(x) else as_array(x))


def _implement_line(function: Function) -> None:
    @implements(function)
    def line(off: Operand, scl: Operand) -> Array:
        at_zero, slope = function(0, 1).tolist()
        return trimseq(as_array([off + at_zero * scl if at_zero else off, slope * scl]))


def _implement_times_x(function: Function) -> None:
    @implements(function)
    def times_x(c: Array) -> Any:
        if c.size != 1 or c.ndim > 1:
            return NotImplemented
        return trimseq(c * function([1]).astype(result_type(c, 1.0)))


def _implement_integral(function: Function) -> None:
    @implements(function, returns=Returns.NEW_ANY_ORDER)
    def integral(
        c: Array, m: int = 1, k: Raw = (), lbnd: Raw = 0, scl: Raw = 1, axis: int = 0
    ) -> Any:
        """The integral of a constant is that of a level line."""
        c = np.atleast_1d(c)
        if np.size(c, axis) != 1:
            return NotImplemented
        line = np.concatenate([c, np.zeros_like(c)], axis)
        return np.delete(dispatch.call(function, (line, m, k, lbnd, scl, axis), {}), -1, axis)


def _implement_dividing(function: Function, *, on_host: bool) -> None:
    """It divides by the last coefficient of its last argument."""

    @implements(function, returns=Returns.EXACT, on_host=on_host)
    def dividing(*series: Array) -> Any:
        if (c := series[-1]).ndim != 1 or len(exact := of_true_degree(c[::-1])) == len(c):
            return NotImplemented
        return dispatch.call(function, (*series[:-1], exact[::-1]), {})


def _implement_fit(function: Function, vander: Function) -> None:
    @implements(function, returns=Returns.NEW_ANY_ORDER)
    def fit(
        x: Array, y: Array, deg: Any, rcond: Any = None, full: bool = False, w: Array = None
    ) -> Any:
        if np.ndim(deg) > 1 or np.asarray(deg).dtype.kind not in "iu" or not np.size(deg):
            raise TypeError("deg must be an int or non-empty 1-D array of int")
        if np.min(deg) < 0:
            raise ValueError("expected deg >= 0")
        require_samples(x, y, w)
        highest, rcond = int(np.max(deg)), default_cutoff(x) if rcond is None else rcond
        terms = np.sort(deg) if np.ndim(deg) else slice(None)
        design = as_array(dispatch.call(vander, (x, highest), {}))[:, terms]
        found, others, _ = least_squares(design, y, w, rcond)
        c = np.zeros_like(found, shape=(highest + 1, *found.shape[1:]))
        c[terms] = found
        return (c, [*others, rcond]) if full else c


def _implement_family(prefix: str, module: ModuleType) -> None:
    def member(name: str) -> Any:
        return getattr(module, prefix + name)

    _implement_line(member("line"))
    _implement_times_x(member("mulx"))
    _implement_integral(member("int"))
    _implement_fit(member("fit"), member("vander"))
    for name in ("div", "roots", "companion"):
        _implement_dividing(member(name), on_host=name == "roots")


for _prefix, _module in _FAMILIES.items():
    _implement_family(_prefix, _module)
