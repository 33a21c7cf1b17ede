"""Continuous distributions whose tails are incomplete gamma and beta functions."""

from __future__ import annotations

import numpy as np
from numpy import inf, nan
from scipy import stats

from tracer.frontend.registry import Array
from tracer.frontend.scipy.stats.formulas import define, mapped, special_case, swapped, symmetric
from tracer.frontend.scipy.stats.numerics import LOG_2, LOG_2PI, folded, half_step, special

gammaln, digamma, betaln, xlogy = special.gammaln, special.digamma, special.betaln, special.xlogy

_GAMMA = define(
    stats.gamma,
    logpdf=lambda z, a: xlogy(a - 1, z) - z - gammaln(a),
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
    ppf=lambda q, a: special.gammaincinv(a, q),
    isf=lambda q, a: special.gammainccinv(a, q),
    mean=lambda a: a,
    var=lambda a: a,
    entropy=lambda a: a + gammaln(a) + (1 - a) * digamma(a),
)
define(stats.erlang, _GAMMA)
define(
    stats.invgamma,
    swapped(mapped(_GAMMA, lambda z, a: 1 / z, lambda y, a: 1 / y)),
    logpdf=lambda z, a: -(a + 1) * np.log(z) - 1 / z - gammaln(a),
    mean=lambda a: np.where(a > 1, 1 / (a - 1), inf),
    var=lambda a: np.where(a > 2, 1 / ((a - 1) ** 2 * (a - 2)), inf),
    entropy=lambda a: a + gammaln(a) - (1 + a) * digamma(a),
)
define(
    stats.chi2,
    mapped(_GAMMA, lambda z, df: z / 2, lambda y, df: 2 * y, lambda df: (df / 2,)),
    logpdf=lambda z, df: _GAMMA["logpdf"](z / 2, df / 2) - LOG_2,
    mean=lambda df: df,
    var=lambda df: 2 * df,
    entropy=lambda df: _GAMMA["entropy"](df / 2) + LOG_2,
)
_CHI = define(
    stats.chi,
    mapped(_GAMMA, lambda z, df: z * z / 2, lambda y, df: np.sqrt(2 * y), lambda df: (df / 2,)),
    logpdf=lambda z, df: xlogy(df - 1, z) - z * z / 2 + (1 - df / 2) * LOG_2 - gammaln(df / 2),
    mean=lambda df: np.sqrt(df) * np.exp(half_step(df / 2)),
    var=lambda df: -df * np.expm1(2 * half_step(df / 2)),
    entropy=lambda df: gammaln(df / 2) + (df - LOG_2 - (df - 1) * digamma(df / 2)) / 2,
)
define(stats.maxwell, special_case(_CHI, 3.0))
define(
    stats.nakagami,
    mapped(_GAMMA, lambda z, nu: nu * z * z, lambda y, nu: np.sqrt(y / nu)),
    logpdf=lambda z, nu: LOG_2 + nu * (np.log(nu) - z * z) + xlogy(2 * nu - 1, z) - gammaln(nu),
    mean=lambda nu: np.exp(half_step(nu)),
    var=lambda nu: -np.expm1(2 * half_step(nu)),
    entropy=lambda nu: _CHI["entropy"](2 * nu) - np.log(2 * nu) / 2,
)

# Within this of the centre, `|z|**beta` rounds off in a sum, and `gennorm` is flat.
_FLAT = 1e-17


def _peak(beta: Array) -> Array:
    return np.exp(-gammaln(1 + 1 / beta)) / 2


def _generalised_cdf(z: Array, beta: Array) -> Array:
    power = abs(z) ** beta
    tail = special.gammaincc(1 / beta, power) / 2
    return np.where(power < _FLAT, 0.5 + z * _peak(beta), np.where(z < 0, tail, 1 - tail))


def _generalised_quantile(q: Array, beta: Array) -> Array:
    power = special.gammainccinv(1 / beta, 2 * np.minimum(q, 1 - q))
    return np.where(power < _FLAT, (q - 0.5) / _peak(beta), np.sign(q - 0.5) * power ** (1 / beta))


define(
    stats.gennorm,
    symmetric(cdf=_generalised_cdf, ppf=_generalised_quantile),
    logpdf=lambda z, beta: np.log(_peak(beta)) - np.where(beta > 1, folded(z), abs(z)) ** beta,
    mean=0.0,
    var=lambda beta: np.exp(gammaln(3 / beta) - gammaln(1 / beta)),
    entropy=lambda beta: 1 / beta - np.log(_peak(beta)),
)


def _beta_entropy(a: Array, b: Array) -> Array:
    total = digamma(a + b)
    return betaln(a, b) - (a - 1) * (digamma(a) - total) - (b - 1) * (digamma(b) - total)


define(
    stats.beta,
    logpdf=lambda z, a, b: xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - betaln(a, b),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    entropy=_beta_entropy,
)


def _odds_cdf(z: Array, a: Array, b: Array) -> Array:
    """From whichever of `z / (1 + z)` and its complement does not round to 1."""
    return np.where(z < 1, special.betainc(a, b, z / (1 + z)), special.betaincc(b, a, 1 / (1 + z)))


def _odds_quantile(q: Array, a: Array, b: Array) -> Array:
    return special.betaincinv(a, b, q) / special.betainccinv(b, a, q)


_ODDS = define(
    stats.betaprime,
    logpdf=lambda z, a, b: xlogy(a - 1, z) - (a + b) * np.log1p(z) - betaln(a, b),
    cdf=_odds_cdf,
    sf=lambda z, a, b: _odds_cdf(1 / z, b, a),
    ppf=_odds_quantile,
    isf=lambda q, a, b: 1 / _odds_quantile(q, b, a),
    mean=lambda a, b: np.where(b > 1, a / (b - 1), inf),
    var=lambda a, b: np.where(b > 2, a * (a + b - 1) / ((b - 2) * (b - 1) ** 2), inf),
    entropy=lambda a, b: _beta_entropy(a, b) + 2 * (digamma(a + b) - digamma(b)),
)
define(
    stats.f,
    mapped(
        _ODDS, lambda z, m, n: z * m / n, lambda y, m, n: y * n / m, lambda m, n: (m / 2, n / 2)
    ),
    logpdf=lambda z, m, n: _ODDS["logpdf"](z * m / n, m / 2, n / 2) + np.log(m / n),
    mean=lambda m, n: np.where(n > 2, n / (n - 2), inf),
    var=lambda m, n: _ODDS["var"](m / 2, n / 2) * (n / m) ** 2,
    entropy=lambda m, n: _ODDS["entropy"](m / 2, n / 2) + np.log(n / m),
)


def student_decay(square: Array, df: Array, dimension: int) -> Array:
    """How far Student's log density is below its peak, at a squared distance."""
    return np.where(np.isinf(df), square, (df + dimension) * np.log1p(square / df)) / 2


def _student_entropy(df: Array) -> Array:
    r = 1 / df
    series = (1 + r) * (1 + r * (1 / 2 + r * r * (-1 / 4 + r * r / 2)))  # where the digammas cancel
    gap = digamma((df + 1) / 2) - digamma(df / 2)
    decay = np.where(df > 100, series, (df + 1) * gap)
    return (decay + LOG_2PI) / 2 - half_step(df / 2)


define(
    stats.t,
    symmetric(cdf=lambda z, df: special.stdtr(df, z), ppf=lambda q, df: special.stdtrit(df, q)),
    logpdf=lambda z, df: half_step(df / 2) - LOG_2PI / 2 - student_decay(z * z, df, 1),
    mean=lambda df: np.where(df > 1, 0.0, inf),
    var=lambda df: np.where(df > 2, 1 / (1 - 2 / df), np.where(df > 1, inf, nan)),
    entropy=_student_entropy,
)
