"""The normal distribution, and those that are made from it."""

from __future__ import annotations

import numpy as np
from numpy import inf, pi
from scipy import stats

from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held
from tracer.frontend.scipy.stats.formulas import define, mapped, special_case, swapped, symmetric
from tracer.frontend.scipy.stats.numerics import LOG_2, LOG_2PI, folded, integral, log1mexp, special

_ROOT_2 = 2**0.5
ENTROPY = (LOG_2PI + 1) / 2
_NEGLIGIBLE = 40
"""How far a log density falls before an integral of it may end."""


def _log_bell(z: Array) -> Array:
    return -0.5 * (z * z) - LOG_2PI / 2


_NORMAL = define(
    stats.norm,
    symmetric(cdf=special.ndtr, logcdf=special.log_ndtr, ppf=special.ndtri),
    logpdf=_log_bell,
    mean=0.0,
    var=1.0,
    entropy=ENTROPY,
)
define(
    stats.lognorm,
    mapped(_NORMAL, lambda z, s: np.log(z) / s, lambda y, s: np.exp(s * y), lambda s: ()),
    logpdf=lambda z, s: _log_bell(np.log(z) / s) - np.log(z) - np.log(s),
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
    entropy=lambda s: ENTROPY + np.log(s),
)
_HALF = define(
    stats.halfnorm,
    logpdf=lambda z: _log_bell(z) + LOG_2,
    cdf=lambda z: special.erf(z / _ROOT_2),
    sf=lambda z: special.erfc(z / _ROOT_2),
    ppf=lambda q: np.where(q < 0.5, _ROOT_2 * special.erfinv(q), -special.ndtri((1 - q) / 2)),
    isf=lambda q: -special.ndtri(q / 2),
    mean=(2 / pi) ** 0.5,
    var=1 - 2 / pi,
    entropy=ENTROPY - LOG_2,
)
define(
    stats.levy,
    swapped(mapped(_HALF, lambda z: z**-0.5, lambda y: y**-2)),
    logpdf=lambda z: -(1 / z + 3 * np.log(z) + LOG_2PI) / 2,
    mean=inf,
    var=inf,
)


def _log_mass(a: Array, b: Array) -> Array:
    """Of the normal distribution between `a` and `b`, reflected to where `ndtr` is small."""
    is_right = a + b > 0
    low, high = np.where(is_right, -b, a), np.where(is_right, -a, b)
    top = special.log_ndtr(high)
    return top + np.where(low == -inf, 0.0, log1mexp(special.log_ndtr(low) - top))


def _truncated_log_tail(own: Array, other: Array, whole: Array) -> Array:
    return np.where(own < other, own - whole, np.log1p(-np.exp(other - whole)))


def _truncated_quantile(log_below: Array, log_above: Array, a: Array, b: Array) -> Array:
    mass = _log_mass(a, b)
    left = np.logaddexp(special.log_ndtr(a), log_below + mass)
    right = np.logaddexp(special.log_ndtr(-b), log_above + mass)
    z = special.ndtri_exp(np.where(left < right, left, right))
    return np.where(left < right, z, -z)


def _at_the_cuts(power: int, a: Array, b: Array) -> Array:
    """`z**power * pdf(z)` at `a`, minus the same at `b`."""
    mass = _log_mass(a, b)
    low, high = (np.where(np.isinf(z), 0.0, z**power * np.exp(_log_bell(z) - mass)) for z in (a, b))
    return low - high


define(
    stats.truncnorm,
    valid=lambda a, b: a < b,
    support=lambda a, b: (a, b),
    logpdf=lambda z, a, b: _log_bell(z) - _log_mass(a, b),
    logcdf=lambda z, a, b: _truncated_log_tail(_log_mass(a, z), _log_mass(z, b), _log_mass(a, b)),
    logsf=lambda z, a, b: _truncated_log_tail(_log_mass(z, b), _log_mass(a, z), _log_mass(a, b)),
    ppf=lambda q, a, b: _truncated_quantile(np.log(q), np.log1p(-q), a, b),
    isf=lambda q, a, b: _truncated_quantile(np.log1p(-q), np.log(q), a, b),
    mean=lambda a, b: _at_the_cuts(0, a, b),
    var=lambda a, b: 1 + _at_the_cuts(1, a, b) - _at_the_cuts(0, a, b) ** 2,
    entropy=lambda a, b: ENTROPY + _log_mass(a, b) + _at_the_cuts(1, a, b) / 2,
)


def _skew_cdf(z: Array, a: Array) -> Array:
    """From the thin tail beyond `|z|`, by reflections in which nothing cancels."""
    end, slant = -folded(z), folded(a)
    # Lower bounds on the slope and the curvature of the log density say where it has died out.
    slope, curvature = -end * (1 + slant**2), 1 + 2 / pi * slant**2
    width = 2 * _NEGLIGIBLE / (slope + np.sqrt(slope**2 + 2 * _NEGLIGIBLE * curvature))
    thin = integral(
        lambda x, a: 2 * np.exp(_log_bell(x)) * special.ndtr(a * x), held(end - width), end, slant
    )
    leaning_left = np.where(z < 0, 2 * special.ndtr(z), 1.0) - thin
    return np.where(a < 0, leaning_left, np.where(z < 0, 0.0, special.erf(z / _ROOT_2)) + thin)


def _skew_entropy(a: Array) -> Array:
    def divergence(z: Array, a: Array) -> Array:
        return np.exp(_log_bell(z)) * special.entr(2 * special.ndtr(folded(a) * z))

    knee = held(9 / np.hypot(1, a))
    pieces = (-knee, 0.0), (0.0, knee), (knee, 9.0)
    return ENTROPY + sum(integral(divergence, low, high, a) for low, high in pieces)


define(
    stats.skewnorm,
    valid=np.isfinite,
    logpdf=lambda z, a: LOG_2 + _log_bell(z) + special.log_ndtr(a * z),
    cdf=_skew_cdf,
    sf=lambda z, a: _skew_cdf(-z, -a),
    mean=lambda a: (2 / pi) ** 0.5 * a / np.hypot(1, a),
    var=lambda a: 1 - 2 / pi * a * a / (1 + a * a),
    entropy=_skew_entropy,
)


def _log_difference(larger: Array, smaller: Array) -> Array:
    return larger + log1mexp(smaller - larger)


def _log_image(z: Array, mu: Array) -> Array:
    """The part of a first passage's probability that the reflected paths add."""
    return 2 / mu + special.log_ndtr(-(z / mu + 1) / np.sqrt(z))


def _passage_entropy(mu: Array) -> Array:
    """The integral is `exp(x) * exp1(x)` at `x = 2 / mu`, whose factors would overflow."""
    end = held(np.log1p(_NEGLIGIBLE * mu / 2))
    scaled = integral(lambda u, mu: np.exp(-2 / mu * np.expm1(u)), 0.0, end, mu)
    return ENTROPY + 1.5 * (np.log(mu) - scaled)


_PASSAGE = define(
    stats.invgauss,
    logpdf=lambda z, mu: _log_bell((z / mu - 1) / np.sqrt(z)) - 1.5 * np.log(z),
    logcdf=lambda z, mu: np.logaddexp(
        special.log_ndtr((z / mu - 1) / np.sqrt(z)), _log_image(z, mu)
    ),
    logsf=lambda z, mu: _log_difference(
        special.log_ndtr((1 - z / mu) / np.sqrt(z)), _log_image(z, mu)
    ),
    mean=lambda mu: mu,
    var=lambda mu: mu**3,
    entropy=_passage_entropy,
)
define(stats.wald, special_case(_PASSAGE, 1.0))


def _log_lag(z: Array, k: Array) -> Array:
    """The chance that the normal part is below `z`, and the exponential one carries it past."""
    return (0.5 / k - z) / k + special.log_ndtr(z - 1 / k)


define(
    stats.exponnorm,
    logpdf=lambda z, k: _log_lag(z, k) - np.log(k),
    cdf=lambda z, k: special.ndtr(z) - np.exp(_log_lag(z, k)),
    sf=lambda z, k: special.ndtr(-z) + np.exp(_log_lag(z, k)),
    mean=lambda k: k,
    var=lambda k: 1 + k * k,
)


def _circular_log_density(z: Array, kappa: Array) -> Array:
    # `i0e` has a kink at 0, which that of `abs` undoes.
    normaliser = LOG_2PI + np.log(special.i0e(kappa)) + (abs(kappa) - kappa)
    return -2 * kappa * np.sin(z / 2) ** 2 - normaliser


def _circular_tail(power: int, end: Array, kappa: Array) -> Array:
    """The integral of `z**power * pdf(z)` from `-pi` to `end`, which is not positive."""
    start = -2 * np.arcsin(np.sqrt(np.minimum(np.sin(end / 2) ** 2 + _NEGLIGIBLE / 2 / kappa, 1)))
    return integral(
        lambda z, k: z**power * np.exp(_circular_log_density(z, k)), held(start), end, kappa
    )


def _circular_cdf(z: Array, kappa: Array) -> Array:
    """As SciPy's, it grows by 1 with each turn."""
    turns = np.round(z / (2 * pi))
    angle = z - 2 * pi * turns
    tail = _circular_tail(0, -folded(angle), kappa)
    return turns + np.where(angle < 0, tail, 1 - tail)


def _circular_entropy(kappa: Array) -> Array:
    mean_cosine = special.i1e(kappa) / special.i0e(kappa)
    return kappa * (1 - mean_cosine) - _circular_log_density(0.0, kappa)


define(
    stats.vonmises,
    valid=lambda kappa: kappa >= 0,
    logpdf=_circular_log_density,
    cdf=_circular_cdf,
    sf=lambda z, kappa: _circular_cdf(-z, kappa),
    mean=0.0,
    var=lambda kappa: 2 * _circular_tail(2, 0.0, kappa),
    entropy=_circular_entropy,
)
