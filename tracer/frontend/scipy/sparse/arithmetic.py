"""Sums, scaling and other work on each entry."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.indexing import add_in_place, overwrite
from tracer.frontend.scipy.sparse.matrices import Matrix, like
from tracer.frontend.scipy.sparse.moving import operand
from tracer.frontend.scipy.sparse.patterns import EDITABLE, Pattern
from tracer.frontend.scipy.sparse.routing import method, on_sketches, require_own
from tracer.frontend.scipy.sparse.storage import (
    Stored,
    dtype_of,
    refusal,
    replace_contents,
    require_exact_pattern,
    stored,
)
from tracer.frontend.scipy.sparse.vectors import dense, fixed, is_unknown, summed_into, taken
from tracer.ir import outside_builders

_KEEP_ZERO = (
    *("arcsin", "arcsinh", "arctan", "arctanh", "ceil", "deg2rad", "expm1", "floor", "log1p"),
    *("rad2deg", "rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
_UNARY: dict[str, Function] = {name: getattr(np, name) for name in _KEEP_ZERO} | {
    "__abs__": np.absolute,
    "__round__": np.round,
}
_LINEAR: dict[str, Function] = {"__neg__": np.negative, "real": np.real, "imag": np.imag}
_SUMS: dict[str, Function] = {
    "__add__": operator.add,
    "__radd__": operator.add,
    "__sub__": operator.sub,
    "__rsub__": lambda a, b: b - a,
}
_SELECTIONS: dict[str, Function] = {"maximum": np.maximum, "minimum": np.minimum} | {
    f"__{name}__": getattr(operator, name) for name in ("lt", "gt", "le", "ge", "eq", "ne")
}


def is_operand(x: Any) -> bool:
    """Whether SciPy would take it. It leaves others, such as a `LinearOperator`, their turn."""
    is_array = isinstance(x, (np.ndarray, np.generic, int, float, complex, list, tuple))
    return is_array or sparse.issparse(x) or hasattr(x, "__array__")


def sketch_of(x: Any) -> Any:
    """Ones in place of the values, but for the constant zeros of a matrix, which SciPy may drop."""
    if sparse.issparse(x):
        pattern, values, _ = stored(x)
        is_nonzero = np.ones(values.shape, bool) if is_unknown(values) else dense(values) != 0
        return pattern.with_data(is_nonzero.astype(values.dtype))
    if isinstance(x, (int, float, complex)) and not isinstance(x, np.generic):
        return x.__class__(1)
    array = dense(x)
    ones = np.ones(array.shape, array.dtype)
    return ones.view(np.matrix) if type(x) in (Matrix, np.matrix) else ones[()]


def as_dense(whole: Stored) -> Array:
    (rows, columns, _), (height, width) = whole.pattern.entries, whole.pattern.matrix_shape
    places = rows.astype(np.intp) * width + columns
    return summed_into(height * width, places, whole.entries).reshape(whole.pattern.shape)


def _at_entries(x: Any, target: Pattern) -> Array:
    if type(x) is Stored:
        return x.in_pattern(target)
    if x.size == 1:
        return x.reshape(())
    (rows, columns, _), (height, width) = target.entries, (1, *x.shape)[-2:]
    return taken(x.reshape(-1), rows.astype(np.intp) * (height > 1) * width + columns * (width > 1))


def _entrywise(name: str, apply: Function, matrix: Any, other: Any) -> Any:
    """`apply` of each pair of elements. SciPy's method `name` gives the form of the result."""
    first, second = sketch_of(matrix), sketch_of(other)
    if "sub" in name and sparse.issparse(second):  # ones must not cancel
        with outside_builders():
            name, second = ("__add__", second) if second.dtype == bool else (name, -second)
    if (sketch := on_sketches(name, first, second)) is NotImplemented:
        return sketch
    operands = [stored(matrix), operand(other)]
    if not sparse.issparse(sketch):
        arrays = (as_dense(x) if type(x) is Stored else x for x in operands)
        return like(sketch, apply(*arrays))
    target, parts = stored(sketch).pattern, [x for x in operands if type(x) is Stored]
    is_scaling = len(parts) == 1 and parts[0].pattern.has_entries_of(target)
    if not is_scaling and any(x.pattern.has_duplicates for x in parts):
        plain = (x.distinct().matrix() if type(x) is Stored else other for x in operands)
        return _entrywise(name, apply, *plain)
    dtype = np.result_type(sketch.dtype)
    entries = apply(*(_at_entries(x, target).astype(dtype) for x in operands))
    leaves_diagonals = parts[0].may_lose_zeros and is_unknown(parts[0].values)
    if target.format == "dia":
        is_unpruned = any(x.is_unpruned for x in parts)
    else:
        is_unpruned = len(parts) > 1 or leaves_diagonals
    return Stored.of_entries(target, entries, is_unpruned).matrix()


@method(*_SUMS)
def _add(name: str, matrix: Any, other: Any) -> Any:
    if not is_operand(other):
        return NotImplemented
    if not sparse.issparse(other) and not np.ndim(other) and not is_unknown(other) and other == 0:
        return -matrix if name == "__rsub__" else matrix.copy()
    return _entrywise(name, _SUMS[name], matrix, other)


@method("multiply")
def multiply(name: str, matrix: Any, other: Any) -> Any:
    return _entrywise(name, operator.mul, matrix, other) if is_operand(other) else NotImplemented


@method("__truediv__")
def _divide(name: str, matrix: Any, other: Any) -> Any:
    if sparse.issparse(other):
        raise refusal("a division by a sparse matrix, whose result is dense,")
    return (
        _entrywise(name, operator.truediv, matrix, other) if is_operand(other) else NotImplemented
    )


def _in_format_of(name: str, matrix: Any) -> Stored:
    """In that of the result of SciPy's method or property, which works on each entry."""
    with outside_builders():
        found = getattr(type(matrix)((1,) * matrix.ndim, dtype=dtype_of(matrix)), name)
        format = (found() if callable(found) else found).format
    return stored(matrix if format == matrix.format else matrix.asformat(format))


def _mapped(apply: Function, matrix: Any) -> Any:
    whole = stored(matrix.tocsr() if matrix.format in EDITABLE else matrix).canonical()
    return Stored.of_entries(whole.pattern, apply(whole.entries), whole.is_unpruned).matrix()


@method(*_UNARY)
def _unary(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return _mapped(lambda x: _UNARY[name](x, *args, **kwargs), matrix)


@method(*_LINEAR)
def _linear(name: str, matrix: Any) -> Any:
    whole = _in_format_of(name, matrix)
    values = _LINEAR[name](whole.values)
    return whole._replace(values=values.copy() if matrix.format in EDITABLE else values).matrix()


@method("conj", "conjugate")
def _conjugate(name: str, matrix: Any, copy: bool = True) -> Any:
    if dtype_of(matrix).kind != "c" and not copy:
        return matrix
    whole = _in_format_of(name, matrix)
    return whole._replace(values=whole.values.conj().copy()).matrix()


@method("getH")
def _adjoint(name: str, matrix: Any) -> Any:
    return matrix.conjugate().transpose()


@method("power")
def power(name: str, matrix: Any, n: Any, dtype: Any = None) -> Any:
    on_sketches(name, sparse.csr_array((1, 1)), sketch_of(n) if is_unknown(n) else fixed(n))
    if is_unknown(n) or np.real(n) < 0:  # a zero may not stay one
        require_exact_pattern(matrix)
    return _mapped(lambda x: (x if dtype is None else x.astype(dtype)) ** n, matrix)


@method(*_SELECTIONS)
def _select(name: str, matrix: Any, other: Any) -> Any:
    if not is_operand(other):
        return NotImplemented
    apply, whole = _SELECTIONS[name], stored(matrix).distinct()
    if not sparse.issparse(other) and np.ndim(other):
        sketch = on_sketches(name, sketch_of(matrix), sketch_of(other))
        return like(sketch, apply(as_dense(whole), dense(other)))
    if is_unknown(other) or apply(0, 0 if sparse.issparse(other) else other):
        raise refusal(f"this `{name.strip('_')}`, which may turn zeros into entries,")
    is_sparse = sparse.issparse(other)
    union = on_sketches("__add__", sketch_of(matrix), sketch_of(other if is_sparse else matrix))
    target = stored(union if union.format in ("csr", "csc") else union.tocsr()).pattern
    others = stored(other).distinct().in_pattern(target) if is_sparse else other
    return Stored.of_entries(target, apply(whole.in_pattern(target), others), True).matrix()


@method("__imul__", "__itruediv__", changes=True)
def _scale_in_place(name: str, matrix: Any, other: Any) -> Any:
    if sparse.issparse(other) or not is_operand(other) or np.ndim(other):
        return NotImplemented
    whole = stored(matrix)
    scaled = getattr(operator, name)(as_array(whole.values).copy(), other)
    if matrix.format in EDITABLE:
        require_own(matrix)
        replace_contents(matrix, whole._replace(values=scaled).matrix())
    else:
        overwrite(matrix, scaled)
    return matrix


@method("__iadd__", "__isub__", changes=True)
def _add_in_place(name: str, matrix: Any, other: Any) -> Any:
    if matrix.format != "lil":
        return NotImplemented
    other = other if sparse.issparse(other) else dense(other)
    add_in_place(matrix, other if name == "__iadd__" else -other)
    return matrix
