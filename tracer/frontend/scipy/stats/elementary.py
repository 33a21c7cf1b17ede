"""Continuous distributions whose tails are elementary functions."""

from __future__ import annotations

import numpy as np
import scipy.special
from numpy import euler_gamma, inf, nan, pi
from scipy import stats

from tracer.frontend.registry import Array
from tracer.frontend.scipy.stats.formulas import (
    define,
    from_hazard,
    mapped,
    mirrored,
    swapped,
    symmetric,
)
from tracer.frontend.scipy.stats.numerics import (
    LOG_2,
    LOG_2PI,
    LOG_PI,
    expm1_over,
    log1p_over,
    near_zero,
    special,
)

define(
    stats.uniform,
    logpdf=lambda z: np.zeros_like(z),
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
    mean=0.5,
    var=1 / 12,
    entropy=0.0,
)
define(
    stats.loguniform,
    valid=lambda a, b: (a > 0) & (b > a),
    support=lambda a, b: (a, b),
    logpdf=lambda z, a, b: -np.log(z) - np.log(np.log(b) - np.log(a)),
    cdf=lambda z, a, b: (np.log(z) - np.log(a)) / (np.log(b) - np.log(a)),
    ppf=lambda q, a, b: np.exp(np.log(a) + q * (np.log(b) - np.log(a))),
    mean=lambda a, b: (b - a) / np.log(b / a),
    var=lambda a, b: (b - a) / np.log(b / a) * ((a + b) / 2 - (b - a) / np.log(b / a)),
    entropy=lambda a, b: np.log(a * b) / 2 + np.log(np.log(b / a)),
)


def _rises(z: Array, c: Array) -> Array:
    return (z < c) | (c == 1)


define(
    stats.triang,
    valid=lambda c: (c >= 0) & (c <= 1),
    pdf=lambda z, c: 2 * np.where(_rises(z, c), z / c, (1 - z) / (1 - c)),
    cdf=lambda z, c: np.where(_rises(z, c), z * z / c, (z * (2 - z) - c) / (1 - c)),
    sf=lambda z, c: np.where(_rises(z, c), 1 - z * z / c, (1 - z) ** 2 / (1 - c)),
    ppf=lambda q, c: np.where(q < c, np.sqrt(c * q), 1 - np.sqrt((1 - c) * (1 - q))),
    isf=lambda q, c: np.where(q > 1 - c, np.sqrt(c * (1 - q)), 1 - np.sqrt((1 - c) * q)),
    mean=lambda c: (1 + c) / 3,
    var=lambda c: (1 - c + c * c) / 18,
    entropy=0.5 - LOG_2,
)


def _tangent(q: Array) -> Array:
    """`tan(pi * q / 2)`, also near its pole."""
    return np.where(q < 0.5, np.tan(pi / 2 * q), 1 / np.tan(pi / 2 * (1 - q)))


def _cauchy_quantile(q: Array) -> Array:
    outer = np.where(q < 0.5, -1 / np.tan(pi * q), 1 / np.tan(pi * (1 - q)))
    return np.where(abs(q - 0.5) < 0.25, np.tan(pi * (q - 0.5)), outer)


define(
    stats.cauchy,
    symmetric(cdf=lambda z: np.arctan2(1, -z) / pi, ppf=_cauchy_quantile),
    logpdf=lambda z: -LOG_PI - 2 * np.log(np.hypot(1, z)),
    mean=nan,
    var=nan,
    entropy=LOG_2 + LOG_2PI,
)
define(
    stats.halfcauchy,
    logpdf=lambda z: LOG_2 - LOG_PI - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: 2 / pi * np.arctan(z),
    sf=lambda z: 2 / pi * np.arctan2(1, z),
    ppf=_tangent,
    isf=lambda q: 1 / _tangent(q),
    mean=inf,
    var=inf,
    entropy=LOG_2PI,
)
define(
    stats.wrapcauchy,
    valid=lambda c: (c > 0) & (c < 1),
    pdf=lambda z, c: (1 - c * c) / (2 * pi * ((1 - c) ** 2 + 4 * c * np.sin(z / 2) ** 2)),
    cdf=lambda z, c: np.arctan2((1 + c) * np.sin(z / 2), (1 - c) * np.cos(z / 2)) / pi,
    ppf=lambda q, c: 2 * np.arctan2((1 - c) * np.sin(pi * q), (1 + c) * np.cos(pi * q)),
    mean=pi,
    entropy=lambda c: LOG_2PI + np.log1p(-c * c),
)
define(
    stats.laplace,
    symmetric(
        cdf=lambda z: np.where(z < 0, np.exp(z) / 2, 1 - np.exp(-z) / 2),
        logcdf=lambda z: np.where(z < 0, z - LOG_2, np.log1p(-np.exp(-z) / 2)),
        ppf=lambda q: np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q))),
    ),
    logpdf=lambda z: -abs(z) - LOG_2,
    mean=0.0,
    var=2.0,
    entropy=1 + LOG_2,
)
_LOGISTIC = define(
    stats.logistic,
    symmetric(cdf=special.expit, logcdf=special.log_expit, ppf=special.logit),
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    mean=0.0,
    var=pi**2 / 3,
    entropy=2.0,
)
define(
    stats.fisk,
    mapped(_LOGISTIC, lambda z, c: c * np.log(z), lambda y, c: np.exp(y / c), lambda c: ()),
    logpdf=lambda z, c: (
        np.log(c)
        + np.where(
            z < 1,
            special.xlogy(c - 1, z) - 2 * np.log1p(z**c),
            -(c + 1) * np.log(z) - 2 * np.log1p(z**-c),
        )
    ),
    mean=lambda c: np.where(c > 1, 1 / np.sinc(1 / c), nan),
    var=lambda c: np.where(c > 2, 1 / np.sinc(2 / c) - np.sinc(1 / c) ** -2, nan),
    entropy=lambda c: 2 - np.log(c),
)

define(
    stats.expon,
    from_hazard(lambda z: z, lambda h: h),
    logpdf=lambda z: -z,
    mean=1.0,
    var=1.0,
    entropy=1.0,
)
define(
    stats.truncexpon,
    support=lambda b: (0.0, b),
    logpdf=lambda z, b: -z - np.log(-np.expm1(-b)),
    cdf=lambda z, b: np.expm1(-z) / np.expm1(-b),
    sf=lambda z, b: np.exp(-z) * np.expm1(z - b) / np.expm1(-b),
    ppf=lambda q, b: -np.log1p(q * np.expm1(-b)),
    isf=lambda q, b: -np.log(np.exp(-b) - q * np.expm1(-b)),
    mean=lambda b: 1 - b / np.expm1(b),
    var=lambda b: 1 - (b / 2 / np.sinh(b / 2)) ** 2,
    entropy=lambda b: np.log(-np.expm1(-b)) + 1 - b / np.expm1(b),
)
define(
    stats.rayleigh,
    from_hazard(lambda z: z * z / 2, lambda h: np.sqrt(2 * h)),
    logpdf=lambda z: np.log(z) - z * z / 2,
    mean=(pi / 2) ** 0.5,
    var=2 - pi / 2,
    entropy=1 + (euler_gamma - LOG_2) / 2,
)
define(
    stats.gompertz,
    from_hazard(lambda z, c: c * np.expm1(z), lambda h, c: np.log1p(h / c)),
    logpdf=lambda z, c: np.log(c) + z - c * np.expm1(z),
)
define(
    stats.pareto,
    from_hazard(lambda z, b: b * np.log(z), lambda h, b: np.exp(h / b)),
    logpdf=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    mean=lambda b: np.where(b > 1, b / (b - 1), inf),
    var=lambda b: np.where(b > 2, b / ((b - 2) * (b - 1) ** 2), inf),
    entropy=lambda b: 1 + 1 / b - np.log(b),
)
define(
    stats.lomax,
    from_hazard(lambda z, c: c * np.log1p(z), lambda h, c: np.expm1(h / c)),
    logpdf=lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
    mean=lambda c: np.where(c > 1, 1 / (c - 1), inf),
    var=lambda c: np.where(c > 2, c / ((c - 2) * (c - 1) ** 2), inf),
    entropy=lambda c: 1 + 1 / c - np.log(c),
)
define(
    stats.powerlaw,
    swapped(from_hazard(lambda z, a: -a * np.log(z), lambda h, a: np.exp(-h / a))),
    contains=lambda z, a: ((z > 0) | (z == 0) & (a >= 1)) & (z <= 1),
    logpdf=lambda z, a: np.log(a) + special.xlogy(a - 1, z),
    mean=lambda a: a / (a + 1),
    var=lambda a: a / ((a + 2) * (a + 1) ** 2),
    entropy=lambda a: 1 - 1 / a - np.log(a),
)


def _times(factor: Array, x: Array) -> Array:
    """At the end of a support, a zero factor beats an infinite `x`."""
    return np.where((factor == 0) & np.isinf(x), 0.0, factor * x)


define(
    stats.genpareto,
    from_hazard(lambda z, c: log1p_over(c, z), lambda h, c: expm1_over(c, h)),
    valid=np.isfinite,
    support=lambda c: (0.0, np.where(c < 0, -1 / c, inf)),
    logpdf=lambda z, c: -_times(1 + c, log1p_over(c, z)),
    mean=lambda c: np.where(c < 1, 1 / (1 - c), inf),
    var=lambda c: np.where(c < 0.5, 1 / ((1 - c) ** 2 * (1 - 2 * c)), nan),
    entropy=lambda c: 1 + c,
)

# The extreme values.

_WEIBULL = define(
    stats.weibull_min,
    from_hazard(lambda z, c: z**c, lambda h, c: h ** (1 / c)),
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    mean=lambda c: special.gamma(1 + 1 / c),
    var=lambda c: _extreme_variance(1 / c) / (c * c),
    entropy=lambda c: euler_gamma * (1 - 1 / c) - np.log(c) + 1,
)
define(
    stats.weibull_max,
    _WEIBULL | mirrored(_WEIBULL),
    logpdf=lambda z, c: _WEIBULL["logpdf"](-z, c),
    mean=lambda c: -_WEIBULL["mean"](c),
)
define(
    stats.invweibull,
    swapped(from_hazard(lambda z, c: z**-c, lambda h, c: h ** (-1 / c))),
    logpdf=lambda z, c: np.log(c) - (c + 1) * np.log(z) - z**-c,
    entropy=lambda c: euler_gamma * (1 + 1 / c) - np.log(c) + 1,
)
_GUMBEL = define(
    stats.gumbel_l,
    from_hazard(np.exp, np.log),
    logpdf=lambda z: z - np.exp(z),
    mean=-euler_gamma,
    var=pi**2 / 6,
    entropy=euler_gamma + 1,
)
define(
    stats.gumbel_r, _GUMBEL | mirrored(_GUMBEL), logpdf=lambda z: -z - np.exp(-z), mean=euler_gamma
)

# The Taylor coefficients of `gammaln(1 + c)`, from the second power on.
_LOG_GAMMA = {n: (-1) ** n * float(scipy.special.zeta(n)) / n for n in range(2, 15)}


def _extreme_mean(c: Array) -> Array:
    slope = near_zero(c, [-euler_gamma, *_LOG_GAMMA.values()], special.gammaln(1 + c) / c)
    return -expm1_over(c, slope)


def _extreme_variance(c: Array) -> Array:
    """`(gamma(1 + 2 * c) - gamma(1 + c) ** 2) / c**2`."""
    square = 2 * special.gammaln(1 + c)
    taylor = [(2**n - 2) * x for n, x in _LOG_GAMMA.items()]
    gap = near_zero(c, taylor, (special.gammaln(1 + 2 * c) - square) / (c * c))
    return np.exp(square) * expm1_over(c * c, gap)


define(
    stats.genextreme,
    swapped(
        from_hazard(lambda z, c: np.exp(log1p_over(c, -z)), lambda h, c: -expm1_over(c, np.log(h)))
    ),
    valid=np.isfinite,
    support=lambda c: (np.where(c < 0, 1 / c, -inf), np.where(c > 0, 1 / c, inf)),
    logpdf=lambda z, c: _extreme_log_density(log1p_over(c, -z), c),
    mean=lambda c: np.where(c > -1, _extreme_mean(c), np.where(c == -1, inf, nan)),
    var=lambda c: np.where(c > -0.5, _extreme_variance(c), np.where(c == -0.5, inf, nan)),
    entropy=lambda c: euler_gamma * (1 - c) + 1,
)


def _extreme_log_density(log_hazard: Array, c: Array) -> Array:
    is_end = np.isinf(log_hazard) & ((c != 1) | (log_hazard > 0))
    return np.where(is_end, -inf, _times(1 - c, log_hazard) - np.exp(log_hazard))
