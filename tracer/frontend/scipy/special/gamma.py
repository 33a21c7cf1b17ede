"""The gamma function, its products and quotients, and the zeta function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.arrays.bounded import filled
from tracer.arrays.conversion import as_array
from tracer.frontend.kernels import Kernel
from tracer.frontend.python_math import implement_math
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    Returns,
    implements,
    implements_exactly,
)
from tracer.frontend.scipy.special import tables
from tracer.frontend.scipy.special.tables import (
    as_float,
    as_scipy_would,
    by_kind,
    in_double,
    real_only,
    valued_by_scipy,
)
from tracer.ir import Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.special import (
    is_whole,
    log_beta,
    log_gamma_ratio,
    parity,
    reciprocal_gamma,
    reflected_gamma,
    sin_pi,
)
from tracer.recording.trace import raise_if


def _gamma_sign(x: Value) -> Value:
    is_odd = ops.not_equal(ops.remainder(ops.floor(x), 2), 0)
    sign = ops.select(
        (x <= 0) & (is_odd | ops.sign_bit(x) & ops.equal(x, 0)), -1, ops.full_like(x, 1)
    )
    return ops.select(ops.is_nan(x) | (x < 0) & ops.equal(ops.floor(x), x), math.nan, sign)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & is_whole(x)


def _rising(x: Value, step: Value) -> tuple[Value, Value]:
    """`gamma(x + step) / gamma(x)` is `exp(logarithm) * factor`."""
    (top, top_divisor), (bottom, bottom_divisor) = reflected_gamma(x + step), reflected_gamma(x)
    # Two poles cancel, but only for this very step: the root has an infinite slope.
    cancel = _is_pole(x) & _is_pole(x + step)
    limit = parity(step) + ops.sqrt(ops.select(cancel, step - ops.floor(step), 1))
    factor = ops.select(cancel, limit, bottom_divisor / ops.select(cancel, 1, top_divisor))
    return log_gamma_ratio(x, step, top - bottom), factor


def _pochhammer(x: Value, step: Value) -> Value:
    logarithm, factor = _rising(x, step)
    return factor * ops.exp(logarithm)


def _binomial(n: Value, k: Value) -> Value:
    (rising, factor), (logarithm, divisor) = _rising(n - k + 1, k), reflected_gamma(k + 1)
    return factor * divisor * ops.exp(rising - logarithm)


def _beta(a: Value, b: Value) -> Value:
    is_first = ops.absolute(a) < ops.absolute(b)
    small, large = ops.select(is_first, a, b), ops.select(is_first, b, a)
    (falling, factor), (logarithm, divisor) = _rising(large + small, -small), reflected_gamma(small)
    return factor / divisor * ops.exp(falling + logarithm)


def _log_beta(a: Value, b: Value) -> Value:
    """At a pole of one operand, that of the sum may cancel it."""
    low, high = ops.select(a < b, a, b), ops.select(a < b, b, a)
    cancel = _is_pole(low) & _is_pole(a + b) & (high > 0)
    y = log_beta(ops.select(cancel, 1 - a - b, low), high)
    y = ops.select(ops.equal(high, math.inf) & ops.is_finite(low), -ops.sign(low) * math.inf, y)
    return ops.select(_is_pole(low) & ~cancel, math.inf, y)


def _complex_reciprocal_gamma(z: Value) -> Value:
    is_left = ops.real(z) < 0.5
    logarithm = host.loggamma(ops.select(is_left, 1 - z, z))
    sine = ops.sin(math.pi * ops.select(is_left, z, 0.5))
    return ops.select(is_left, sine / math.pi, 1) * ops.exp(
        ops.select(is_left, logarithm, -logarithm)
    )


def _digamma(x: Value) -> Value:
    return ops.select(ops.equal(x, 0), -1 / x, ops.digamma(x))


def _polygamma(n: Value, x: Value) -> Value:
    """XLA's series needs a positive argument, so the terms below zero are mirrored."""
    n, x = as_float(n), as_float(x)
    order, is_left = ops.floor(ops.maximum(n, 1)), x < 0
    near = ops.select(is_left, x - ops.floor(x), x)
    first, last = (ops.polygamma(order, ops.select(is_left, y - x, 1)) for y in (ops.ceil(x), 1))
    y = ops.polygamma(order, near) - ops.select(is_left, parity(order) * (first - last), 0)
    y = ops.select(
        _is_pole(x), -parity(order) * math.inf, ops.select(x < math.inf, y, 0 * ops.sign(x))
    )
    return ops.select(ops.equal(n, 0), _digamma(x), ops.select(n > 0, y, math.nan))


def _riemann_zeta(s: Value) -> Value:
    """On the left, by the functional equation."""
    is_left = s < -0.5
    left = ops.select(is_left, s, -1)
    size = ops.exp(ops.lgamma(1 - left) + left * math.log(2 * math.pi)) / math.pi
    right = host.zeta(ops.select(is_left, 1 - s, s), ops.full_like(s, 1))
    return ops.select(is_left, size * sin_pi(0.5 * left), 1) * right


_REAL_AND_COMPLEX: dict[str, tuple[Function, Function]] = {
    "gamma": (lambda x: _gamma_sign(x) * ops.exp(ops.lgamma(x)), host.gamma),
    "loggamma": (lambda x: ops.select(x < 0, math.nan, ops.lgamma(x)), host.loggamma),
    "rgamma": (in_double(reciprocal_gamma), valued_by_scipy("rgamma", _complex_reciprocal_gamma)),
    "digamma": (_digamma, host.digamma),
}

tables.in_own_precision(
    {name: by_kind(x, in_double(z)) for name, (x, z) in _REAL_AND_COMPLEX.items()}, on_host=True
)
tables.in_own_precision(
    {"gammaln": lambda x: ops.select(ops.is_inf(x), x, ops.lgamma(x)), "gammasgn": _gamma_sign}
)
tables.in_plain_ops({"betaln": _log_beta})
tables.differentiated_as(
    {"beta": _beta, "poch": _pochhammer, "binom": _binomial, "zetac": _riemann_zeta}
)

implement_math(math.gamma, special.gamma, is_partial=True)
implement_math(math.lgamma, special.gammaln, is_partial=True)


@implements_exactly(special.polygamma)
def polygamma(n: Operand, x: Operand) -> Any:
    if as_array(n).dtype.kind == "f":
        raise_if(filled(as_array(n % 1 != 0), False), ValueError, "the order must be an integer.")
    return as_scipy_would(special.polygamma, _polygamma, n, x)


@implements(special.zeta, returns=Returns.EXACT, on_host=True)
def zeta(x: Operand, q: Operand = None) -> Any:
    if q is None:
        riemann = valued_by_scipy("zeta", lambda s: _riemann_zeta(as_float(s)))
        return as_scipy_would(special.zeta, real_only("zeta", riemann), x)

    def hurwitz(q: Value, s: Value) -> Value:
        return ops.select(s < 1, math.nan, host.zeta(s, q))

    checked = real_only("zeta", hurwitz)
    return as_scipy_would(special.zeta, lambda s, q: checked(as_float(q), as_float(s)), x, q)


@implements(special.multigammaln)
def multigammaln(a: Array, d: Any) -> Array:
    if not np.isscalar(np.asarray(d)[()]) or d % 1:
        raise ValueError("d should be a positive integer (dimension)")
    raise_if(filled(a <= 0.5 * (d - 1), False), ValueError, "condition a > 0.5 * (d-1) not met")
    shifted = a.astype(float)[..., None] - 0.5 * np.arange(d)
    return np.sum(special.gammaln(shifted), -1) + 0.25 * d * (d - 1) * math.log(math.pi)


@implements(special.factorial, returns=Returns.EXACT, on_host=True)
def factorial(n: Operand, exact: bool = False, extend: str = "zero") -> Any:
    def formula(n: Value) -> Value:
        if extend != "zero":
            return host.gamma(n + 1) if n.kind == "c" else 1 / reciprocal_gamma(as_float(n) + 1)
        return ops.select(n < 0, 0, ops.exp(ops.lgamma(ops.maximum(as_float(n), -0.5) + 1)))

    if exact:
        return NotImplemented
    kernel = valued_by_scipy("factorial", formula, extend=extend)
    return as_scipy_would(special.factorial, kernel, n, extend=extend)


def _where_countable(formula: Kernel) -> Kernel:
    """Choosing more items than there are, or a negative number, has no ways."""

    def counted(n: Value, k: Value) -> Value:
        is_valid = (k >= 0) & (k <= n)
        return ops.select(is_valid, formula(*(ops.select(is_valid, x, 1) for x in (n, k))), 0)

    return counted


@implements(special.comb, returns=Returns.EXACT, on_host=True)
def comb(N: Operand, k: Operand, *, exact: bool = False, repetition: bool = False) -> Any:
    def formula(n: Value, k: Value) -> Value:
        n, k = as_float(n), as_float(k)
        is_continued = repetition and special.comb(0.5, 2, repetition=True)  # versions differ
        count = _binomial if is_continued else _where_countable(_binomial)
        return count(n + k - 1 if repetition else n, k)

    kernel = valued_by_scipy("comb", formula, repetition=repetition)
    return NotImplemented if exact else as_scipy_would(special.comb, kernel, N, k)


@implements(special.perm, returns=Returns.EXACT, on_host=True)
def perm(N: Operand, k: Operand, exact: bool = False) -> Any:
    formula = _where_countable(lambda n, k: _pochhammer(n - k + 1, k))
    kernel = valued_by_scipy("perm", lambda n, k: formula(as_float(n), as_float(k)))
    return NotImplemented if exact else as_scipy_would(special.perm, kernel, N, k)
