"""The Dirichlet and multinomial distributions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Raw
from tracer.frontend.scipy.operands import VERSION, held, reject
from tracer.frontend.scipy.stats.numerics import double, method, real, special

_Dirichlet: Any = type(stats.dirichlet)
_Multinomial: Any = type(stats.multinomial)
_FrozenMultinomial: Any = type(stats.multinomial(1, [1.0]))
_INFERS_THE_LAST_PROBABILITY = VERSION < (1, 18)


@method(_Dirichlet, "logpdf")
def dirichlet_logpdf(self: Raw, x: Raw, alpha: Raw) -> Array:
    """The components lie along the first axis, and the last of them may be left out."""
    dtype = np.result_type(real(x).dtype, real(alpha).dtype, 1.0)
    x, alpha = real(x), double(alpha)
    reject(alpha <= 0, "All parameters must be greater than 0")
    if alpha.ndim != 1 or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"Points of shape {x.shape} do not fit parameters of shape {alpha.shape}.")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    reject((x < 0) | (x > 1), "Each entry in 'x' must be between zero and one.")
    reject((x.T == 0) & (alpha < 1), "An entry in 'x' is zero, and its alpha is less than one.")
    # In single precision, whether a sum is exactly 1 depends on the order of its terms.
    slack = max(1e-9, len(x) * float(np.finfo(np.result_type(x.dtype, 1.0)).eps))
    reject(
        abs(np.sum(x, 0) - 1) > slack, "The input vector 'x' must lie within the normal simplex."
    )
    normaliser = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    y = np.sum(special.xlogy(alpha - 1, double(x).T), -1).T - normaliser
    return np.squeeze(y).astype(dtype)[()]


@method(_Dirichlet, "pdf")
def dirichlet_pdf(self: Raw, x: Raw, alpha: Raw) -> Array:
    return np.exp(dirichlet_logpdf(self, x, alpha))


def _multinomial_parameters(n: Any, p: Any) -> tuple[Array, Array, Array]:
    """Also, where they are invalid."""
    slack = 10 * np.finfo(np.result_type(real(p).dtype, np.float32)).eps
    n, p = real(n).astype(int), double(p)
    missing = 1 - np.sum(p, -1, keepdims=True)
    is_off = abs(missing) > slack
    if _INFERS_THE_LAST_PROBABILITY:
        # Rounding must not swamp a tiny probability that is right as it is, nor its derivative.
        given = p[..., -1:]
        inferred = given + np.where(is_off, missing, missing - held(missing))
        p = np.concatenate([p[..., :-1], np.where(is_off | (given > 1e-6), inferred, given)], -1)
        is_off = False
    return n, p, (n < 0) | np.any((p < 0) | (p > 1) | is_off, -1)


def _multinomial_log_mass(x: Any, n: Array, p: Array, is_invalid: Array) -> Array:
    counts = double(x)
    if counts.shape[-1:] != p.shape[-1:]:
        raise ValueError(
            f"Counts of shape {counts.shape} do not fit probabilities of shape {p.shape}."
        )
    whole = np.floor(counts)
    terms = special.xlogy(whole, p) - special.gammaln(whole + 1)
    is_possible = np.all((whole == counts) & (whole >= 0), -1) & (np.sum(whole, -1) == n)
    y = np.where(is_possible, special.gammaln(n + 1.0) + np.sum(terms, -1), -np.inf)
    return as_array(y * np.where(is_invalid, np.nan, 1.0))[...]


@method(_Multinomial, "logpmf")
def multinomial_logpmf(self: Raw, x: Raw, n: Raw, p: Raw) -> Array:
    return _multinomial_log_mass(x, *_multinomial_parameters(n, p))


@method(_Multinomial, "mean")
def multinomial_mean(self: Raw, n: Raw, p: Raw) -> Array:
    n, p, is_invalid = _multinomial_parameters(n, p)
    return np.where(is_invalid, np.nan, n)[..., None] * p


@method(_Multinomial, "cov")
def multinomial_cov(self: Raw, n: Raw, p: Raw) -> Array:
    n, p, is_invalid = _multinomial_parameters(n, p)
    single = p[..., None] * (np.eye(p.shape[-1]) - p[..., None, :])
    return np.where(is_invalid, np.nan, n)[..., None, None] * single


@method(_FrozenMultinomial, "__init__")
def freeze_multinomial(self: Raw, n: Raw, p: Raw, seed: Raw = None) -> None:
    self._dist = _Multinomial(seed)
    self.n, self.p, self.npcond = *map(np.copy, map(real, (n, p))), _multinomial_parameters(n, p)[2]
