"""`scipy.spatial.distance`. A metric of the user's own is left to SciPy's Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from tracer.arrays.conversion import as_array, result_type
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements
from tracer.frontend.scipy.operands import doubles, reject
from tracer.frontend.scipy.precision import result_for_specimens
from tracer.frontend.scipy.spatial import metrics

Metric = Callable[..., Array]

_OF_TWO_VECTORS = {
    getattr(distance, metric.__name__): metric
    for metric in metrics.BY_NAME.values()
    if metric is not metrics.jensenshannon
}
_FROM_THE_DATA: dict[Metric, tuple[str, Metric]] = {
    metrics.seuclidean: ("V", lambda points: np.var(points, 0, ddof=1)),
    metrics.mahalanobis: ("VI", lambda points: np.linalg.inv(np.atleast_2d(np.cov(points.T)))),
}


def _checked(length: int, **given: Any) -> dict[str, Any]:
    """The options of a metric that were given, for vectors of this length."""
    options = {name: x for name, x in given.items() if x is not None}
    for name in options.keys() & {"w", "V", "VI"}:
        options[name] = doubles(options[name])
        if name != "VI" and options[name].shape != (length,):
            raise ValueError(f"`{name}` must have one entry for each of the {length} coordinates")
    reject(options.get("w", 0) < 0, "weights must not be negative")
    reject(options.get("p", 1) <= 0, "p must be greater than 0")
    return options


def _implement_for_two_vectors(function: Metric, metric: Metric) -> None:
    names = metric.__code__.co_varnames[2 : metric.__code__.co_argcount]

    @implements(function, returns=Returns.EXACT)
    @functools.wraps(metric)
    def between(u: Array, v: Array, *args: Any, **kwargs: Any) -> Array:
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("Input vector should be 1-D.")
        if "c" in (u.dtype.kind, v.dtype.kind):
            return NotImplemented
        given = dict(zip(names, args, strict=False)) | kwargs
        options = _checked(max(len(u), len(v)), **given)
        like = result_for_specimens(function, u, v, **given)  # some metrics give a Python float
        dtype = np.result_type(like, result_type(u, v, 1.0))
        found = as_array(metric(u.astype(dtype), v.astype(dtype), **options))
        return found.item() if type(like) is float else found.astype(like.dtype)[()]


for _function, _metric in _OF_TWO_VECTORS.items():
    _implement_for_two_vectors(_function, _metric)


@implements(distance.jensenshannon)
def jensenshannon(
    p: Array, q: Array, base: Operand = None, *, axis: int = 0, keepdims: bool = False
) -> Array:
    p, q = (np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(p, q))
    root = metrics.root_of_divergence(p, q)
    if base is not None:
        root = (root / np.sqrt(np.log(base))).astype(root.dtype)
    return np.expand_dims(root, axis) if keepdims else root


def _table(sets: list[Array], metric: Any, **given: Any) -> Array:
    """The distance from each point of the first set to each of the last."""
    name = metric.lower() if isinstance(metric, str) else None
    measure = metrics.BY_NAME.get(name) if name else _OF_TWO_VECTORS.get(metric)
    if measure is None or any(x.dtype.kind == "c" for x in sets):
        return NotImplemented
    if any(x.ndim != 2 or x.shape[1] != sets[0].shape[-1] for x in sets):
        raise ValueError("the points must be 2-dimensional arrays with the same number of columns")
    sets = [doubles(x) for x in sets]
    options = _checked(sets[0].shape[1], **given)
    if measure in _FROM_THE_DATA and (default := _FROM_THE_DATA[measure])[0] not in options:
        points = np.concatenate(sets)
        if measure is metrics.mahalanobis and len(points) <= points.shape[1]:
            raise ValueError("there are too few observations: the covariance matrix is singular")
        options[default[0]] = default[1](points)
    return measure(sets[0][:, None], sets[-1][None], **options)


@implements(distance.cdist)
def cdist(
    XA: Array,
    XB: Array,
    metric: Any = "euclidean",
    *,
    p: Operand = None,
    w: Raw = None,
    V: Raw = None,
    VI: Raw = None,
) -> Array:
    return _table([XA, XB], metric, p=p, w=w, V=V, VI=VI)


def _upper_triangle(square: Array) -> Array:
    return square.reshape(-1)[np.flatnonzero(~np.tri(len(square), dtype=bool))]


@implements(distance.pdist)
def pdist(
    X: Array,
    metric: Any = "euclidean",
    *,
    p: Operand = None,
    w: Raw = None,
    V: Raw = None,
    VI: Raw = None,
) -> Array:
    """From the whole table, so that nothing is gathered or scattered for each coordinate."""
    table = _table([X], metric, p=p, w=w, V=V, VI=VI)
    return table if table is NotImplemented else _upper_triangle(table)


@implements(distance.squareform)
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    if X.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ValueError(f"an array of shape {X.shape} does not fit force={force!r}")
    if X.ndim == 2:
        if X.shape[0] != X.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks:
            # Fused code may round the two copies of one distance differently.
            slack = 4 * np.finfo(result_type(X, 1.0)).eps * abs(X)
            is_mirrored = (X == X.T) | (abs(X - X.T) <= slack)
            reject(~is_mirrored, "Distance matrix 'X' must be symmetric.")
            reject(np.diagonal(X) != 0, "Distance matrix 'X' diagonal must be zero.")
        return _upper_triangle(X)
    count = math.isqrt(2 * len(X)) + 1
    if count * (count - 1) != 2 * len(X):
        raise ValueError("Incompatible vector size. It must be n (n - 1) / 2 for some integer n.")
    places = np.zeros((count, count), int)
    places[np.triu_indices(count, 1)] = np.arange(1, len(X) + 1)
    return np.pad(X, (1, 0))[places + places.T]


@implements(spatial.minkowski_distance)
def minkowski_distance(x: Array, y: Array, p: Operand = 2) -> Array:
    if "c" in (x.dtype.kind, y.dtype.kind):
        x, y = abs(x - y), as_array(0)
    return metrics.minkowski(doubles(x), doubles(y), p)


@implements(spatial.distance_matrix)
def distance_matrix(x: Array, y: Array, p: Operand = 2, threshold: int = 1_000_000) -> Array:
    """`threshold` only bounds SciPy's memory."""
    if x.ndim != 2 or x.shape[1:] != y.shape[1:]:
        raise ValueError(f"x and y must be lists of like vectors, not {x.shape} and {y.shape}")
    return minkowski_distance(x[:, None], y[None], p)


@implements(distance.directed_hausdorff, returns=Returns.EXACT)
def directed_hausdorff(u: Array, v: Array) -> Any:
    """Of several pairs at that distance, SciPy names a random one, and this the first."""
    table = _table([u, v], "sqeuclidean")
    i = np.argmax(np.min(table, 1))
    j = np.argmin(table[i])
    return metrics.euclidean(doubles(u)[i], doubles(v)[j]).item(), i.item(), j.item()
