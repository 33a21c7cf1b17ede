"""Matrix products, as gathers and scatter-adds."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.arithmetic import is_operand, multiply, power, sketch_of
from tracer.frontend.scipy.sparse.matrices import like
from tracer.frontend.scipy.sparse.routing import function, method, on_sketches
from tracer.frontend.scipy.sparse.storage import Stored, stored
from tracer.frontend.scipy.sparse.vectors import (
    dense,
    fixed,
    summed_into,
    taken,
)
from tracer.ir import outside_builders


def times(whole: Stored, x: Array, is_transposed: bool = False) -> Array:
    """The product with a vector, or with the columns of a dense matrix."""
    rows, columns = whole.pattern.entries[:2][:: -1 if is_transposed else 1]
    entries = whole.entries if x.ndim == 1 else whole.entries[:, None]
    return summed_into(whole.pattern.matrix_shape[is_transposed], rows, entries * taken(x, columns))


def _sparse_product(a: Stored, b: Stored, sketch: Any) -> Any:
    """Each entry of `a` meets all of one row of `b`."""
    b = b.distinct()
    rows, inner, _ = a.pattern.entries
    with outside_builders():
        by_rows = b.pattern.by_rows if len(b.pattern.shape) == 2 else b.pattern.by_rows.T.tocsr()
    counts = np.diff(by_rows.indptr)[inner].astype(np.intp)
    lefts = np.repeat(np.arange(inner.size), counts)
    met = np.arange(lefts.size) + np.repeat(
        by_rows.indptr[inner] - np.cumsum(counts) + counts, counts
    )
    if not sparse.issparse(sketch):
        terms = taken(a.entries, lefts) * taken(b.entries, by_rows.data[met] - 1)
        return like(sketch, summed_into(sketch.size, rows[lefts], terms))
    target, places = stored(sketch).pattern, (rows[lefts], by_rows.indices[met])
    slots = target.locate(*places[:: 1 if len(b.pattern.shape) == 2 else -1])
    if (is_dropped := slots < 0).any():  # a factor is a constant zero
        lefts, met, slots = lefts[~is_dropped], met[~is_dropped], slots[~is_dropped]
    terms = taken(a.entries, lefts) * taken(b.entries, by_rows.data[met] - 1)
    entries = summed_into(target.entries.rows.size, slots, terms).astype(sketch.dtype)
    is_unpruned = target.format != "dia" or a.is_unpruned or b.is_unpruned
    return Stored.of_entries(target, entries, is_unpruned).matrix()


@method("__matmul__", "__rmatmul__")
def _product(name: str, matrix: Any, other: Any) -> Any:
    if not is_operand(other):
        return NotImplemented
    sketch, whole = on_sketches(name, sketch_of(matrix), sketch_of(other)), stored(matrix)
    if sparse.issparse(other):
        a, b = (whole, stored(other))[:: 1 if name == "__matmul__" else -1]
        return _sparse_product(a, b, sketch)
    x = dense(other)
    if name == "__matmul__" or len(matrix.shape) == 1:
        return like(sketch, times(whole, x if name == "__matmul__" else x.T))
    return like(sketch, times(whole, x.T, is_transposed=True).T)


def _is_scalar(x: Any) -> bool:
    return is_operand(x) and not sparse.issparse(x) and not np.ndim(x)


@method("__mul__", "__rmul__")
def _star(name: str, matrix: Any, other: Any) -> Any:
    if isinstance(matrix, sparse.sparray) or _is_scalar(other):
        return multiply("__mul__", matrix, other)
    return _product(name.replace("mul", "matmul"), matrix, other)


@method("dot")
def _dot(name: str, matrix: Any, other: Any) -> Any:
    return matrix * other if np.isscalar(other) else matrix @ other


@function(linalg.matrix_power)
def _matrix_power(original: Function, A: Any, power: Any) -> Any:
    n = fixed(power)
    if np.ndim(n) or n != int(n) or n < 1 or A.shape[0] != A.shape[-1]:  # errors, and the identity
        sketch = sketch_of(A)
        with outside_builders():
            return original(sketch, n)
    if n == 1:
        return A.copy()
    half = _matrix_power(original, A, n // 2)
    return A @ half @ half if n % 2 else half @ half


@method("__pow__")
def _power(name: str, matrix: Any, n: Any) -> Any:
    if isinstance(matrix, sparse.sparray):
        return power("power", matrix, n)
    return _matrix_power(linalg.matrix_power, matrix, n)
