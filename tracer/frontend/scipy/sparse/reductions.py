"""Dense results of a sparse matrix: sums, extremes, norms, diagonals and the whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from tracer.arrays.conversion import as_array
from tracer.arrays.traced import adopted
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.arithmetic import as_dense, sketch_of
from tracer.frontend.scipy.sparse.matrices import like
from tracer.frontend.scipy.sparse.patterns import Pattern
from tracer.frontend.scipy.sparse.routing import function, method, on_sketches
from tracer.frontend.scipy.sparse.storage import (
    Stored,
    refusal,
    require_exact_pattern,
    stored,
)
from tracer.frontend.scipy.sparse.vectors import fixed, summed_into, taken
from tracer.ir import outside_builders

_EXTREMES = {"max": np.maximum, "min": np.minimum}


def _groups(pattern: Pattern, axis: Any) -> tuple[int, Array] | None:
    """How many results a reduction has, and that of each entry. None if it has only one."""
    axes = range(len(pattern.shape)) if axis is None else np.atleast_1d(axis)
    if len(axes) == len(pattern.shape):
        return None
    kept = 1 - axes[0] % 2
    return pattern.shape[kept], pattern.entries[kept]


def _refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise refusal(f"`out` of `{name}`", "Assign the result.")


@method("sum", "mean")
def _sum(name: str, matrix: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    _refuse_out(name, out)
    whole, sketch = stored(matrix), on_sketches(name, sketch_of(matrix), fixed(axis), dtype)
    groups = _groups(whole.pattern, axis)
    entries = whole.entries.astype(np.result_type(whole.values.dtype, sketch.dtype))
    sums = entries.sum() if groups is None else summed_into(*groups, entries)
    return like(sketch, sums if name == "sum" else sums / (math.prod(matrix.shape) // sums.size))


@method(*_EXTREMES)
def _extreme(name: str, matrix: Any, axis: Any = None, out: Any = None, **options: Any) -> Any:
    if options.get("explicit"):
        raise refusal(f"`{name}` of only the explicit entries")
    whole = stored(matrix).distinct()
    sketch = on_sketches(name, whole.pattern.ones(whole.values.dtype), axis, out, **options)
    entries, size = whole.entries, math.prod(matrix.shape)
    if (groups := _groups(whole.pattern, axis)) is None:
        return getattr(np, name)(entries, **({"initial": 0} if entries.size < size else {}))
    count, slots = groups
    counts, least = np.bincount(slots, minlength=count), -np.inf if name == "max" else np.inf
    extremes = adopted(np.where(counts == size // count, least, 0.0))
    _EXTREMES[name].at(extremes, slots, entries.astype(float))
    filled = np.flatnonzero(counts)
    places = [filled if n == count else np.zeros_like(filled) for n in sketch.shape]
    with outside_builders():
        listed = type(sketch)((np.ones(filled.size), tuple(places)), sketch.shape)
    values = taken(extremes, filled).astype(sketch.dtype)
    return Stored(stored(listed).pattern, values, True).matrix()


@method("diagonal")
def _diagonal(name: str, matrix: Any, k: int = 0) -> Any:
    whole, k = stored(matrix), fixed(k)
    sketch, (rows, columns, _) = on_sketches(name, sketch_of(matrix), k), whole.pattern.entries
    found = np.flatnonzero(columns - rows == k)
    return summed_into(sketch.size, np.minimum(rows, columns)[found], taken(whole.entries, found))


@method("trace")
def _trace(name: str, matrix: Any, offset: int = 0) -> Any:
    return _diagonal("diagonal", matrix, offset).sum()


@method("toarray", "todense")
def _toarray(name: str, matrix: Any, order: Any = None, out: Any = None) -> Any:
    _refuse_out(name, out)
    sketch = on_sketches(name, sketch_of(matrix), order)
    return like(sketch, as_dense(stored(matrix)).copy("C" if sketch.flags.c_contiguous else "F"))


@method("count_nonzero")
def _count_nonzero(name: str, matrix: Any, axis: Any = None) -> Any:
    whole = stored(matrix).distinct()
    groups, counts = _groups(whole.pattern, axis), (whole.entries != 0).astype(np.intp)
    sketch = on_sketches(name, sketch_of(matrix), axis)
    return like(sketch, counts.sum() if groups is None else summed_into(*groups, counts))


@method("nonzero")
def _nonzero(name: str, matrix: Any) -> Any:
    whole = stored(matrix.tocoo())
    is_nonzero = whole.entries != 0
    return tuple(as_array(x)[is_nonzero] for x in whole.pattern.entries[2 - len(matrix.shape) : 2])


@function(sparse.find)
def _find(original: Function, A: Any) -> Any:
    if not sparse.issparse(A):
        raise refusal("`find` of a dense array", "Use `np.nonzero`.")
    whole = stored(A).distinct()
    order = whole.pattern.by_rows.data - 1
    values, (rows, columns, _) = taken(whole.entries, order), whole.pattern.entries
    return tuple(as_array(x)[values != 0] for x in (rows[order], columns[order], values))


@method("getnnz")
def _getnnz(name: str, matrix: Any, axis: Any = None) -> Any:
    require_exact_pattern(matrix)
    return on_sketches(name, stored(matrix).pattern.ones(), axis)


@function(linalg.norm)
def _norm(original: Function, x: Any, ord: Any = None, axis: Any = None) -> Any:
    is_of_vectors = axis is not None and np.size(axis) == 1
    if not is_of_vectors and ord == 2:
        raise refusal("the spectral norm", "Use `eigsh(A.T @ A, 1)`.")
    sketch = sketch_of(x)
    with outside_builders():
        sketch = original(sketch, ord, axis)
    whole = stored(x).distinct()
    sizes, (rows, columns, _) = np.abs(whole.entries), whole.pattern.entries
    if not is_of_vectors and ord in (None, "fro", "f"):
        return like(sketch, np.linalg.norm(sizes))
    if not is_of_vectors:
        summed = (0, 1)[abs(ord) != 1] if axis is None else axis[abs(ord) != 1] % 2
        sums = summed_into(x.shape[1 - summed], (columns, rows)[summed], sizes)
        return like(sketch, sums.max() if ord > 0 else sums.min())
    if ord in (np.inf, -np.inf):
        return like(sketch, _extreme("max" if ord > 0 else "min", abs(x.tocsr()), axis).toarray())
    groups, p = _groups(whole.pattern, axis), 2 if ord is None else ord
    assert groups is not None
    if p == 0:
        return like(sketch, summed_into(*groups, (sizes != 0).astype(np.intp)))
    return like(sketch, summed_into(*groups, sizes**p) ** (1 / p))


@function(csgraph.laplacian)
def _laplacian(
    original: Function,
    csgraph: Any,
    normed: bool = False,
    return_diag: bool = False,
    use_out_degree: bool = False,
    **options: Any,
) -> Any:
    is_plain = options.get("copy", True) and options.get("form", "array") == "array"
    if not (sparse.issparse(csgraph) and is_plain) or options.get("symmetrized"):
        raise refusal("this use of `laplacian`", "Give it a sparse matrix, and only `normed`.")
    whole, sketch = stored(csgraph).distinct(), sketch_of(csgraph)
    with outside_builders():
        sketch = original(sketch, normed, False, use_out_degree, **options)
    target, (rows, columns, _) = stored(sketch).distinct().pattern, whole.pattern.entries
    weights = np.where(rows == columns, 0, whole.entries)
    degrees = summed_into(csgraph.shape[0], rows if use_out_degree else columns, weights)
    (i, j, _), diagonal = target.entries, degrees
    entries = -whole.at(i, j)
    if normed:
        diagonal, degrees = degrees != 0, np.sqrt(np.where(degrees == 0, 1, degrees))
        entries = entries / taken(degrees, i) / taken(degrees, j)
    entries = np.where(i == j, taken(diagonal, i), entries).astype(sketch.dtype)
    result = Stored.of_entries(target, entries, whole.may_lose_zeros).matrix()
    return (result, degrees.astype(sketch.dtype)) if return_diag else result
