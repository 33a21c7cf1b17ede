"""Nearest neighbours. SciPy's tree finds them, on the host, and their distances are traced."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.spatial import KDTree, cKDTree

from tracer.arrays.conversion import as_array
from tracer.base import dtypes
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import (
    Array,
    Returns,
    declare_harmless,
    implements,
    implements_method,
    static,
)
from tracer.frontend.scipy.operands import doubles, from_host, reject
from tracer.frontend.scipy.spatial import metrics
from tracer.ir import Tensor
from tracer.recording.trace import active_scope

_GIVE_INDICES = {"count_neighbors", "query_ball_point", "query_ball_tree", "query_pairs"}


class TracedTree:
    """Takes the place of a tree of traced points, which is built anew for each query."""

    __module__ = "autodiff"  # the search for stand-ins does not open the tracer's own objects

    def __init__(self, data: Array, options: dict[str, Any]) -> None:
        self.data, self.build = data, functools.partial(KDTree, **options)
        self.n, self.m = data.shape
        box = options.get("boxsize")
        self.boxsize = None if box is None else np.broadcast_to(box, self.m)

    def query(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        if active_scope() is None:
            return self.build(self.data).query(x, *args, **kwargs)
        options = {name: static(option, f"`{name}`") for name, option in kwargs.items()}
        return query(self, as_array(x), *static(args, "an option of `query`"), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(KDTree, name):
            raise AttributeError(name)
        if name in _GIVE_INDICES and active_scope():
            return functools.partial(self._search, name)
        return getattr(self.build(np.asarray(self.data)), name)

    def _search(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The number of results depends on the values, so those are needed now."""

        def plain(x: Any) -> Any:
            if type(x) is TracedTree:
                return x.build(plain(x.data))
            return as_array(x).concrete(f"`{name}` of a tree") if holds_traced(x) else x

        options = {key: plain(x) for key, x in kwargs.items()}
        return getattr(plain(self), name)(*map(plain, args), **options)


def _implement_tree(cls: type, usual_leafsize: int) -> None:
    @implements(cls, returns=Returns.EXACT, on_host=True)
    def tree(
        data: Array,
        leafsize: int = usual_leafsize,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> Any:
        if not holds_traced(data):
            return NotImplemented
        if data.ndim != 2:
            raise ValueError(
                "data must be of shape (n, m), where there are n points of dimension m"
            )
        options = {"leafsize": leafsize, "compact_nodes": compact_nodes, "boxsize": boxsize}
        return TracedTree(doubles(data), {**options, "balanced_tree": balanced_tree})


_implement_tree(KDTree, 10)
_implement_tree(cKDTree, 16)
declare_harmless(KDTree, "query")
declare_harmless(cKDTree, "query")


@implements_method(KDTree, "query", on_host=True)
@implements_method(cKDTree, "query", on_host=True)
def query(
    self: Any,
    x: Array,
    k: Any = 1,
    eps: float = 0,
    p: float = 2,
    distance_upper_bound: float = np.inf,
    workers: int = 1,
) -> Any:
    if x.shape[-1:] != (self.m,):
        raise ValueError(f"x must consist of vectors of length {self.m} but has shape {x.shape}")
    x, data = doubles(x), as_array(self.data)
    reject(~np.isfinite(x), "'x' must be finite, check for nan or inf values")
    ranks = np.arange(1, k + 1) if np.ndim(k) == 0 else np.asarray(k)
    # The program must hold no stand-in, so it gets the points as an operand.
    source, operands = (self.build, [x, data]) if type(self) is TracedTree else (self, [x])

    def search(x: Any, *points: Any) -> Any:
        tree = source(*points) if points else source
        return cKDTree.query(tree, x, ranks, eps, p, distance_upper_bound, workers)[1]

    found = from_host(search, Tensor((*x.shape[:-1], len(ranks)), dtypes.int64), *operands)
    apart = x[..., None, :] - data[np.minimum(found, self.n - 1)]
    if self.boxsize is not None:
        apart = apart - self.boxsize * np.round(apart / np.where(self.boxsize, self.boxsize, 1))
    distances = np.where(found == self.n, np.inf, metrics.minkowski(apart, 0, p))
    if np.ndim(k) or k > 1:
        return distances, found
    return (distances.item(), found.item()) if x.ndim == 1 else (distances[..., 0], found[..., 0])
