"""Reading and storing entries, at fixed rows and columns."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import sparse

from tracer.arrays.base import ArrayLike
from tracer.arrays.takeover import taken_over
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.ledger import Ledger
from tracer.frontend.scipy.sparse.moving import moved, operand
from tracer.frontend.scipy.sparse.patterns import EDITABLE
from tracer.frontend.scipy.sparse.routing import method, on_sketches, require_own, scope_that_made
from tracer.frontend.scipy.sparse.storage import (
    ASSEMBLY,
    Assembly,
    Stored,
    dtype_of,
    is_traced,
    replace_contents,
    require_exact_pattern,
    stored,
)
from tracer.frontend.scipy.sparse.vectors import dense, fixed, is_unknown
from tracer.ir import outside_builders
from tracer.recording.trace import current_scope


def writable_data(matrix: Any) -> Array:
    """The matrix's own `data`, as a stand-in if that can be put wherever the ndarray is held."""
    if type(data := vars(matrix)["data"]) is np.ndarray:
        home = scope_that_made(data)
        if home and home is not current_scope() and any(x.is_trial for x in home.outwards()):
            require_own(matrix)  # a restart of the loop around would only make it again
        vars(matrix)["data"] = data = taken_over(data, home)
    return data


def overwrite(matrix: Any, values: Array) -> None:
    """In place, for the matrices and arrays that share them."""
    if isinstance(data := writable_data(matrix), ArrayLike) or not is_unknown(values):
        data[...] = values
    else:
        require_own(matrix)
        vars(matrix)["data"] = values


def _assembly_to_edit(matrix: Any) -> Assembly:
    require_own(matrix)
    if ASSEMBLY not in vars(matrix):
        (pattern, values, _), ledger = stored(matrix), Ledger()
        vars(matrix)[ASSEMBLY] = Assembly(pattern.with_data(ledger.numbers_for(values)), ledger)
    assembly: Assembly = vars(matrix)[ASSEMBLY]
    assembly.stored = None
    return assembly


def _numbered(value: Any, ledger: Ledger, dtype: Any) -> Any:
    """A snapshot of `value` in `dtype`, as numbers."""
    if sparse.issparse(value) and ASSEMBLY in vars(value):
        assembly = vars(value)[ASSEMBLY]
        if assembly.ledger is ledger and dtype_of(value) == dtype:
            return copy.deepcopy(assembly).numbers
    part = operand(value)
    if type(part) is Stored:
        whole = part.distinct()
        return whole.pattern.with_data(ledger.numbers_for(dense(whole.values).astype(dtype)))
    is_as_it_must_be = is_unknown(part) and part.dtype == dtype
    return ledger.numbers_for(copy.copy(part) if is_as_it_must_be else part.astype(dtype))[()]


def _edit(matrix: Any, value: Any, change: Function) -> None:
    """`change(matrix, value)`, which only puts values in."""
    dtype = dtype_of(matrix)
    if matrix.format in EDITABLE:
        assembly = _assembly_to_edit(matrix)
        numbers = _numbered(value, assembly.ledger, dtype)
        with outside_builders():
            change(assembly.numbers, numbers)
        return
    whole, ledger = stored(matrix).distinct(), Ledger()
    result = whole.pattern.with_data(ledger.numbers_for(dense(whole.values)))
    numbers = _numbered(value, ledger, dtype)
    with outside_builders():
        change(result, numbers)
    pattern, names, _ = stored(result)
    values = ledger.resolved(names, dtype)
    if pattern == stored(matrix).pattern:
        overwrite(matrix, values)
    else:
        require_own(matrix)
        replace_contents(matrix, Stored(pattern, values, whole.is_unpruned).matrix())


@method("__setitem__", changes=True)
def _setitem(name: str, matrix: Any, key: Any, value: Any) -> None:
    key = fixed(key)
    _edit(matrix, value, lambda numbers, new: numbers.__setitem__(key, new))


@method("setdiag", changes=True)
def _setdiag(name: str, matrix: Any, values: Any, k: int = 0) -> None:
    k = fixed(k)
    _edit(matrix, values, lambda numbers, new: numbers.setdiag(new, k))


@method("__getitem__")
def _getitem(name: str, matrix: Any, key: Any) -> Any:
    key = fixed(key)
    if not is_traced(matrix):
        return matrix[key]
    if ASSEMBLY not in vars(matrix):
        return moved(lambda x: x[key], matrix)
    assembly = vars(matrix)[ASSEMBLY]
    found = on_sketches(name, assembly.numbers, key)
    if not sparse.issparse(found) and not np.ndim(found):
        return assembly.ledger.element(found, dtype_of(matrix))
    if sparse.issparse(found) and found.format in EDITABLE:
        return Assembly(found, assembly.ledger).matrix(dtype_of(matrix))
    return moved(lambda x: x[key], matrix)


@method("items", "keys", "values")
def _as_a_dictionary(name: str, matrix: Any) -> Any:
    require_exact_pattern(matrix)
    keys = list(on_sketches("keys", vars(matrix)[ASSEMBLY].numbers))
    return getattr({key: matrix[key] for key in keys}, name)()


@method("get")
def _get(name: str, matrix: Any, key: Any, default: Any = 0.0) -> Any:
    key = fixed(key)
    if not is_traced(matrix):
        return on_sketches(name, matrix, key, default)
    if not on_sketches(name, vars(matrix)[ASSEMBLY].numbers, key):
        return default
    if is_unknown(default) or default != 0:  # which SciPy gives for a stored zero
        require_exact_pattern(matrix)
    return matrix[key]


def add_in_place(matrix: Any, other: Any) -> None:
    """For a `lil` matrix, as in `K[np.ix_(d, d)] += block`."""
    dtype = dtype_of(matrix)
    if sparse.issparse(other) or not np.ndim(other) or not np.can_cast(dense(other).dtype, dtype):
        matrix[:, :] = matrix + other
        return
    assembly = _assembly_to_edit(matrix)
    added = np.broadcast_to(_numbered(other, assembly.ledger, dtype), matrix.shape)
    with outside_builders():
        assembly.numbers[:, :] = assembly.ledger.sums_of(assembly.numbers.toarray(), added)
