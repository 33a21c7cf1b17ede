"""Discrete distributions. Their formulas get whole numbers."""

from __future__ import annotations

import numpy as np
from scipy import stats

from tracer.frontend.registry import Array
from tracer.frontend.scipy.stats.formulas import Formula, define
from tracer.frontend.scipy.stats.loops import summed
from tracer.frontend.scipy.stats.numerics import special

gammaln, betaln = special.gammaln, special.betaln
xlogy, xlog1py = special.xlogy, special.xlog1py


def _is_count(n: Array) -> Array:
    return (n >= 0) & (np.floor(n) == n)


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_choose(n: Array, k: Array) -> Array:
    return gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))


def _mass(logarithm: Array, is_edge: Array, product: Array) -> Array:
    """At the edge of a parameter's range, a mass of zero may have a slope that its log has lost."""
    return np.where(is_edge & np.isfinite(product), product, np.exp(logarithm))


def _entropy(log_mass: Formula, last: Array, *shapes: Array) -> Array:
    def term(k: Array, *shapes: Array) -> Array:
        logarithm = log_mass(k, *shapes)
        return np.where(logarithm == -np.inf, 0.0, -logarithm * np.exp(logarithm))

    return summed(term, 0.0, last, *shapes)


def _far_out(mean: Array, dispersion: Array) -> Array:
    """A count beyond which the masses add nothing. `dispersion` is the variance over the mean."""
    return mean + 10 * np.sqrt(mean * dispersion) + 45 * dispersion


define(
    stats.bernoulli,
    valid=_is_probability,
    pdf=lambda k, p: np.where(k == 0, 1 - p, p),
    logpdf=lambda k, p: np.where(k == 0, np.log1p(-p), np.log(p)),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
    ppf=lambda q, p: np.where(q > 1 - p, 1.0, 0.0),
    isf=lambda q, p: np.where(q < p, 1.0, 0.0),
    mean=lambda p: p,
    var=lambda p: p * (1 - p),
    entropy=lambda p: special.entr(p) + special.entr(1 - p),
)


def _binomial(k: Array, n: Array, p: Array) -> Array:
    return _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p)


define(
    stats.binom,
    valid=lambda n, p: _is_count(n) & _is_probability(p),
    support=lambda n, p: (0.0, n),
    logpdf=_binomial,
    pdf=lambda k, n, p: _mass(
        _binomial(k, n, p),
        (p == 0) | (p == 1),
        np.exp(_log_choose(n, k)) * p**k * (1 - p) ** (n - k),
    ),
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
    mean=lambda n, p: n * p,
    var=lambda n, p: n * p * (1 - p),
    entropy=lambda n, p: _entropy(_binomial, n, n, p),
)


def _poisson(k: Array, mu: Array) -> Array:
    return xlogy(k, mu) - gammaln(k + 1) - mu


define(
    stats.poisson,
    valid=lambda mu: mu >= 0,
    logpdf=_poisson,
    pdf=lambda k, mu: _mass(_poisson(k, mu), mu == 0, mu**k * np.exp(-mu - gammaln(k + 1))),
    cdf=lambda k, mu: special.gammaincc(k + 1, mu),
    sf=lambda k, mu: special.gammainc(k + 1, mu),
    mean=lambda mu: mu,
    var=lambda mu: mu,
    entropy=lambda mu: _entropy(_poisson, _far_out(mu, 1.0), mu),
)


def _negative_binomial(k: Array, n: Array, p: Array) -> Array:
    return _log_multisets(n, k) + n * np.log(p) + xlog1py(k, -p)


def _log_multisets(n: Array, k: Array) -> Array:
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n)


define(
    stats.nbinom,
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpdf=_negative_binomial,
    pdf=lambda k, n, p: _mass(
        _negative_binomial(k, n, p), p == 1, np.exp(_log_multisets(n, k)) * p**n * (1 - p) ** k
    ),
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
    mean=lambda n, p: n * (1 - p) / p,
    var=lambda n, p: n * (1 - p) / (p * p),
    entropy=lambda n, p: _entropy(_negative_binomial, _far_out(n * (1 - p) / p, 1 / p), n, p),
)


define(
    stats.geom,
    valid=lambda p: (p > 0) & (p <= 1),
    logpdf=lambda k, p: xlog1py(k - 1, -p) + np.log(p),
    pdf=lambda k, p: p * _mass(xlog1py(k - 1, -p), p == 1, (1 - p) ** (k - 1)),
    cdf=lambda k, p: np.where(p == 1, 1 - (1 - p) ** k, -np.expm1(k * np.log1p(-p))),
    logsf=lambda k, p: k * np.log1p(-p),
    mean=lambda p: 1 / p,
    var=lambda p: (1 - p) / (p * p),
    entropy=lambda p: -np.log(p) - np.log1p(-p) * (1 - p) / p,
)


def _beta_binomial(k: Array, n: Array, a: Array, b: Array) -> Array:
    return _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b)


def _beta_binomial_sum(first: Array, last: Array, *shapes: Array) -> Array:
    return summed(lambda *args: np.exp(_beta_binomial(*args)), first, last, *shapes)


define(
    stats.betabinom,
    valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    support=lambda n, a, b: (0.0, n),
    logpdf=_beta_binomial,
    cdf=lambda k, n, a, b: _beta_binomial_sum(0.0, np.minimum(k, n), n, a, b),
    sf=lambda k, n, a, b: _beta_binomial_sum(np.maximum(k + 1, 0), n, n, a, b),
    mean=lambda n, a, b: n * a / (a + b),
    var=lambda n, a, b: n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)),
    entropy=lambda n, a, b: _entropy(_beta_binomial, n, n, a, b),
)
