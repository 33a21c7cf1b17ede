"""What the formulas are made of: special functions, and forms that do not cancel."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special

from tracer.arrays.alignment import ignoring_padding
from tracer.arrays.conversion import as_array
from tracer.frontend import dispatch
from tracer.frontend.registry import (
    Array,
    Function,
    Returns,
    implements,
    implements_method,
    unsupported,
)
from tracer.frontend.scipy.operands import horner
from tracer.frontend.scipy.precision import in_dtypes_of
from tracer.recording.trace import current_scope

LOG_2, LOG_PI, LOG_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi)


class _Special:
    """`scipy.special` on stand-ins. Not all of its functions are ufuncs, which would dispatch."""

    def __getattr__(self, name: str) -> Function:
        function = getattr(scipy.special, name)
        return lambda *args, **kwargs: dispatch.call(function, args, kwargs)


special = _Special()


@contextlib.contextmanager
def _discarding() -> Iterator[None]:
    """For formulas that also run where they do not hold, and whose NaN a `where` then drops."""
    scope = current_scope()
    with np.errstate(all="ignore"), ignoring_padding(), scope.trace.within(in_library_call=True):
        yield


def method(cls: type, *names: str, on_host: bool = False) -> Callable[[Function], Function]:
    return lambda f: implements_method(cls, *names, on_host=on_host)(_discarding()(f))


def function(original: Function, on_host: bool = False) -> Callable[[Function], Function]:
    def register(f: Function) -> Function:
        quiet = _discarding()(f)
        implements(original, returns=Returns.EXACT, on_host=on_host)(in_dtypes_of(original)(quiet))
        return quiet

    return register


def real(x: Any) -> Array:
    array: Array = as_array(x)
    if array.dtype.kind == "c":
        raise unsupported("a complex argument of `scipy.stats`", "Pass real numbers.")
    return array


def double(x: Any) -> Array:
    """`x` in the precision in which SciPy evaluates every distribution."""
    return as_array(real(x).astype(np.float64, copy=False))


def folded(x: Array) -> Array:
    """`abs(x)` with slope 1 at 0, for the two halves of a function that is smooth there."""
    return np.where(x < 0, -x, x)


def log1mexp(x: Array) -> Array:
    return np.where(x > -LOG_2, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_probability(p: Array, complement: Array) -> Array:
    return np.where(p < 0.5, np.log(p), np.log1p(-complement))


def near_zero(x: Array, taylor: Sequence[float], elsewhere: Array) -> Array:
    """Bridge a removable singularity at 0 by a series, so that derivatives are right there too."""
    return np.where(abs(x) < 0.02, horner(taylor[::-1], x), elsewhere)


def log1p_over(c: Array, x: Array) -> Array:
    """`log1p(c * x) / c`."""
    bridged = x * near_zero(
        c * x, [(-1) ** n / (n + 1) for n in range(11)], np.log1p(c * x) / (c * x)
    )
    return np.where(np.isinf(x), x, bridged)


def expm1_over(c: Array, x: Array) -> Array:
    """`expm1(c * x) / c`."""
    taylor = [1 / math.factorial(n + 1) for n in range(9)]
    return x * near_zero(c * x, taylor, np.expm1(c * x) / (c * x))


def half_step(x: Array) -> Array:
    """`log(gamma(x + 1/2) / gamma(x) / sqrt(x))`, by Stirling's series where the terms cancel."""
    r = 1 / (x * x)
    series = (-1 / 8 + r * (1 / 192 + r * (-1 / 640 + r * (17 / 14336 - r * 31 / 18432)))) / x
    return np.where(x > 20, series, special.gammaln(x + 0.5) - special.gammaln(x) - np.log(x) / 2)


def integral(f: Callable[..., Array], low: Array, high: Array, *parameters: Array) -> Array:
    """By Gauss and Legendre. It is exact to rounding for a density that falls by `exp(-40)`."""
    nodes, weights = _legendre_rule()
    start, width, *others = (np.expand_dims(x, -1) for x in (low, high - low, *parameters))
    return np.sum(f(start + width * nodes, *others) * weights, -1) * (high - low)


@functools.cache
def _legendre_rule() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(40)
    return (nodes + 1) / 2, weights / 2
