"""Distances between vectors along the last axis. The other axes broadcast."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import corrected


def _total(terms: Array, w: Array) -> Array:
    return np.sum(terms if w is None else terms * w, -1)


def sqeuclidean(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.square(u - v), w)


def euclidean(u: Array, v: Array, w: Array = None) -> Array:
    return np.sqrt(sqeuclidean(u, v, w))


def cityblock(u: Array, v: Array, w: Array = None) -> Array:
    return _total(abs(u - v), w)


def chebyshev(u: Array, v: Array, w: Array = None) -> Array:
    return np.max(abs(u - v) if w is None else abs(u - v) * (w > 0), -1)


def minkowski(u: Array, v: Array, p: Array = 2, w: Array = None) -> Array:
    if not (order := as_array(p)).is_known:
        return np.where(np.isinf(p), chebyshev(u, v, w), _total(abs(u - v) ** p, w) ** (1 / p))
    p = float(order.known())
    usual = {1: cityblock, 2: euclidean, np.inf: chebyshev}.get(p)
    return usual(u, v, w) if usual else _total(abs(u - v) ** p, w) ** (1 / p)


def seuclidean(u: Array, v: Array, V: Array) -> Array:
    return euclidean(u, v, 1 / V)


def mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    return np.sqrt(np.sum(((u - v) @ np.atleast_2d(VI)) * (u - v), -1))


def cosine(u: Array, v: Array, w: Array = None) -> Array:
    u, v = (x / np.sqrt(_total(x * x, w))[..., None] for x in (u, v))
    distance = 1 - np.einsum("...i,...i->...", u if w is None else u * w, v)
    return corrected(distance, np.clip(distance, 0, 2))


def correlation(u: Array, v: Array, w: Array = None, centered: bool = True) -> Array:
    if centered:
        u, v = (x - (_total(x, w) / _total(np.ones_like(x), w))[..., None] for x in (u, v))
    return cosine(u, v, w)


def canberra(u: Array, v: Array, w: Array = None) -> Array:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(size == 0, 1, size), w)


def braycurtis(u: Array, v: Array, w: Array = None) -> Array:
    return cityblock(u, v, w) / cityblock(u, -v, w)


def hamming(u: Array, v: Array, w: Array = None) -> Array:
    return _total((u != v).astype(float), w) / (u.shape[-1] if w is None else np.sum(w))


def root_of_divergence(u: Array, v: Array) -> Array:
    """Of Jensen and Shannon's, in nats."""
    p, q = (x / np.sum(x, -1, keepdims=True) for x in (u, v))
    middle = (p + q) / 2
    # Where both vanish, any positive mean gives zero.
    middle = np.where(middle == 0, 1, middle)
    divergence = np.sum(special.rel_entr(p, middle) + special.rel_entr(q, middle), -1) / 2
    return np.where(divergence <= 0, 0, np.sqrt(np.where(divergence <= 0, 1, divergence)))


def jensenshannon(u: Array, v: Array) -> Array:
    u_fails, v_fails = (np.any(x < 0, -1) | (np.sum(x, -1) == 0) for x in (u, v))
    return np.where(u_fails | v_fails, np.inf, root_of_divergence(u, v))


_ALIASES: dict[Callable[..., Array], str] = {
    braycurtis: "",
    canberra: "",
    chebyshev: "chebychev cheby cheb ch",
    cityblock: "cblock cb c",
    correlation: "co",
    cosine: "cos",
    euclidean: "euclid eu e",
    hamming: "matching hamm ha h",
    jensenshannon: "js",
    mahalanobis: "mahal mah",
    minkowski: "mi m pnorm",
    seuclidean: "se s",
    sqeuclidean: "sqeuclid sqe",
}
BY_NAME = {name: f for f, others in _ALIASES.items() for name in (f.__name__, *others.split())}
