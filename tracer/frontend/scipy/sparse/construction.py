"""Constructors, changes of format, and matrices made of blocks or diagonals."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy import sparse

from tracer.frontend.registry import Function
from tracer.frontend.scipy.sparse.moving import converted, moved, operand, values_of
from tracer.frontend.scipy.sparse.routing import (
    any_traced,
    function,
    in_scipy,
    method,
    note_new,
    on_sketches,
    require_own,
)
from tracer.frontend.scipy.sparse.storage import (
    UNPRUNED,
    Stored,
    prune,
    refusal,
    replace_contents,
    stored,
    stored_or_dense,
)
from tracer.frontend.scipy.sparse.vectors import dense, fixed, taken
from tracer.ir import outside_builders

_signature = functools.cache(inspect.signature)


def _is_dtype(x: Any) -> bool:
    """SciPy's default is None, or a mere `object()`."""
    return x is not None and type(x) is not object


def _bound(original: Function, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any], Any]:
    """The first argument, the others by name, and the dtype that is asked for."""
    (_, first), *others = _signature(original).bind(*args, **kwargs).arguments.items()
    options = {name: fixed(x) for name, x in others}
    dtype = options.pop("dtype", None)
    return first, options, np.dtype(dtype) if _is_dtype(dtype) else None


def _cast(matrix: Any, dtype: Any) -> Any:
    if dtype is None or (whole := stored(matrix)).values.dtype == dtype:
        return matrix
    return whole._replace(values=whole.values.astype(dtype)).matrix()


def _from_arrays(cls: Any, data: Any, indices: Any, options: dict[str, Any]) -> Any:
    """From `(data, (rows, columns))`, `(data, indices, indptr)` or `(data, offsets)`."""
    is_listed = len(indices) == 1 and cls._format not in ("coo", "dia")
    if is_listed:
        listed = _from_arrays(sparse.coo_array, data, indices, {"shape": options.get("shape")})
        return converted(listed, lambda x: cls((x.data, x.coords), **options))
    values = data if isinstance(data, np.ndarray) and type(data) is not np.matrix else dense(data)
    numbers = np.arange(1.0, values.size + 1).reshape(values.shape)
    with outside_builders():
        sketch = cls((numbers, *indices), **options)
    pattern, names, _ = stored(sketch)
    if names.size != values.size:
        return Stored(pattern, taken(dense(values).reshape(-1), names.astype(np.intp) - 1)).matrix()
    values = values if names.shape == values.shape else values.reshape(names.shape)
    return Stored(
        pattern, values if np.may_share_memory(names, numbers) else values.copy()
    ).matrix()


def initialise(original: Function, matrix: Any, /, *args: Any, **kwargs: Any) -> None:
    if not any_traced(args, *kwargs.values()):
        in_scipy(functools.partial(original, matrix), args, kwargs)
    else:
        cls: Any = next(x for x in type(matrix).__mro__ if x.__module__.startswith("scipy.sparse"))
        source, options, dtype = _bound(cls, args, kwargs)
        if sparse.issparse(source):
            new = converted(source, lambda x: cls(x, **options))
        elif type(source) is not tuple:
            new = moved(lambda x: cls(x, **options), source)
            if cls._format == "dia":
                prune(new)
        elif np.isscalar(source[0]):
            new = in_scipy(cls, (fixed(source),), options)
        else:
            indices = tuple(tuple(map(fixed, x)) if _is_nested(x) else fixed(x) for x in source[1:])
            new = _from_arrays(cls, source[0], indices, options)
        replace_contents(matrix, _cast(new, dtype))
    note_new(matrix, (*args, *kwargs.values()))


def _is_nested(x: Any) -> bool:
    return type(x) is list and bool(x) and isinstance(x[0], (list, tuple, np.ndarray))


@method("asformat", "tobsr", "tocoo", "tocsc", "tocsr", "todia", "todok", "tolil")
def _change_format(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return converted(matrix, lambda x: getattr(x, name)(*args, **kwargs))


@method("copy", "getcol", "getrow", "reshape", "sorted_indices", "transpose")
def _move(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    if name == "copy":  # as in each trip of a loop, so skip the numbers
        whole = stored(matrix)
        return whole._replace(values=whole.values.copy()).matrix()
    return moved(lambda x: getattr(x, name)(*fixed(args), **kwargs), matrix)


@method("prune", "resize", "sort_indices", "sum_duplicates", changes=True)
def _move_in_place(name: str, matrix: Any, *args: Any) -> None:
    def changed(x: Any) -> Any:
        getattr(new := x.copy(), name)(*fixed(args))
        return new

    new = moved(changed, matrix)
    if stored(new).pattern != stored(matrix).pattern:
        require_own(matrix)
        replace_contents(matrix, new)


@method("eliminate_zeros", changes=True)
def _eliminate_zeros(name: str, matrix: Any) -> None:
    if UNPRUNED not in vars(matrix):
        require_own(matrix)
    prune(matrix)


@method("astype")
def _astype(name: str, matrix: Any, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
    whole = stored(matrix)
    if whole.values.dtype == dtype:
        return matrix.copy() if copy else matrix
    np.zeros(0, whole.values.dtype).astype(dtype, casting=casting)
    return _cast(whole.canonical().matrix(), np.dtype(dtype))


@method("asfptype")
def _as_floats(name: str, matrix: Any) -> Any:
    whole = stored(matrix)
    return _cast(matrix, on_sketches(name, whole.pattern.ones(whole.values.dtype)).dtype)


@function(sparse.diags, sparse.diags_array)
def _diags(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    diagonals, options, dtype = _bound(original, args, kwargs)
    has_several = np.ndim(options.get("offsets", 0))
    if type(diagonals) not in (list, tuple) or not (has_several or np.ndim(diagonals[0])):
        return moved(
            lambda x: original(x, **options), diagonals, dtype=_of_diagonals(dtype, diagonals)
        )
    dtype = _of_diagonals(dtype, *diagonals)
    return moved(lambda *xs: original([x[()] for x in xs], **options), *diagonals, dtype=dtype)


def _of_diagonals(dtype: Any, *diagonals: Any) -> Any:
    return dtype or np.common_type(*(np.zeros(0, dense(x).dtype) for x in diagonals))


@function(sparse.spdiags, sparse.tril, sparse.triu)
def _move_first(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    first, options, _ = _bound(original, args, kwargs)
    return moved(lambda x: original(x, **options), first)


@function(sparse.block_array, sparse.block_diag, sparse.bmat, sparse.hstack, sparse.vstack)
def _stack(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    blocks, options, dtype = _bound(original, args, kwargs)
    is_grid = original in (sparse.block_array, sparse.bmat)
    grid = [list(row) for row in (blocks if is_grid else [blocks])]

    def joined(*numbered: Any) -> Any:
        remaining = iter(numbered)
        filled = [[None if x is None else next(remaining) for x in row] for row in grid]
        return original(filled if is_grid else filled[0], **options)

    return moved(joined, *(x for row in grid for x in row if x is not None), dtype=dtype)


def _nonzero_ones(x: Any) -> Any:
    part = operand(x)
    ones = np.ones(values_of(part).shape) if any_traced(x) else dense(values_of(part)) != 0
    return part.pattern.with_data(ones * 1.0) if type(part) is Stored else ones * 1.0


@function(sparse.kron)
def _kron(original: Function, A: Any, B: Any, format: str | None = None) -> Any:
    a, b = (stored_or_dense(x).distinct() for x in (A, B))
    sketches = [_nonzero_ones(x.matrix() if sparse.issparse(y) else y) for x, y in ((a, A), (b, B))]
    with outside_builders():
        target = stored(original(*sketches, format)).pattern
    if len(target.shape) != 2:
        raise refusal("`kron` of vectors", "Give each of them two axes.")
    (rows, columns, _), (height, width) = target.entries, b.pattern.matrix_shape
    entries = a.at(rows // height, columns // width) * b.at(rows % height, columns % width)
    is_unpruned = any(x.may_lose_zeros and any_traced(x.values) for x in (a, b))
    return Stored.of_entries(target, entries, is_unpruned).matrix()


@function(sparse.kronsum)
def _kronsum(original: Function, A: Any, B: Any, format: str | None = None) -> Any:
    sketches = list(map(_nonzero_ones, (A, B)))
    with outside_builders():
        target = stored(original(*sketches, format)).pattern
    a, b = stored_or_dense(A), stored_or_dense(B)
    (i, k), (j, m) = (np.divmod(x, a.pattern.shape[0]) for x in target.entries[:2])
    entries = np.where(i == j, a.at(k, m), 0) + np.where(k == m, b.at(i, j), 0)
    return Stored.of_entries(target, entries, True).matrix()
