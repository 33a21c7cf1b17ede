"""All of a sparse matrix but its values."""

from __future__ import annotations

import math
from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tracer.base.dtypes import NDArray
from tracer.frontend.registry import unsupported
from tracer.frontend.scipy.sparse.vectors import fixed, of_this_trace
from tracer.ir import outside_builders
from tracer.recording.trace import active_scope

EDITABLE = ("lil", "dok")
"""The formats that have no array of values. Their patterns are kept as coordinates."""
_INDEX_FIELDS = {
    **dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr")),
    "coo": ("coords",),
    "dia": ("offsets",),
}
_OTHER_FIELDS = ("_shape", "maxprint", "has_canonical_format")
_REMEMBERED = 8


class Entries(NamedTuple):
    """In the order of storage. A vector counts as one row."""

    rows: NDArray
    columns: NDArray
    slots: NDArray | None
    """Their places among the values, unless each value is an entry. Diagonals have padding."""


def _copied(indices: Any) -> Any:
    return tuple(map(np.array, indices)) if type(indices) is tuple else np.array(indices)


class Pattern:
    def __init__(self, matrix: Any, cls: Any = None) -> None:
        """Of a matrix that has an array of values. `cls` is for the editable formats."""
        fields, self._stored_as = vars(matrix), type(matrix)
        self.cls: Any = cls or type(matrix)
        self.format: str = self.cls._format
        self.shape: tuple[int, ...] = matrix.shape
        self.data_shape: tuple[int, ...] = fields["data"].shape
        self.size = math.prod(self.data_shape)
        self._indices = {
            name: _copied(fixed(fields[name])) for name in _INDEX_FIELDS[matrix.format]
        }
        self._others = {name: fields[name] for name in _OTHER_FIELDS if name in fields}
        if len(self.shape) > 2:
            raise unsupported("a sparse array with more than two axes", "Reshape it to two.")
        if matrix.format != "dia" and self.data_shape[:1] != (len(self._arrays[0]),):
            raise ValueError("the data and the indices of a sparse matrix must have one length")

    @property
    def _arrays(self) -> list[NDArray]:
        return [*self._indices.get("coords", self._indices.values())]

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Pattern)
            and (self.cls, self.data_shape) == (other.cls, other.data_shape)
            and self._others == other._others
            and all(map(np.array_equal, self._arrays, other._arrays))
        )

    def __hash__(self) -> int:
        return hash((self.cls, self.shape, self.data_shape))

    def _stored(self, data: Any) -> Any:
        new: Any = object.__new__(self._stored_as)
        indices = {name: _copied(x) for name, x in self._indices.items()}
        vars(new).update(self._others, data=data, **indices)
        return new

    def with_data(self, data: Any) -> Any:
        """A new matrix. The data of an editable one must be real."""
        with outside_builders():
            return self.cls(self._stored(data)) if self.format in EDITABLE else self._stored(data)

    def ones(self, dtype: Any = np.float32) -> Any:
        return self.with_data(np.ones(self.data_shape, dtype))

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        return (1, *self.shape)[-2:]

    @cached_property
    def entries(self) -> Entries:
        numbers = np.arange(1, self.size + 1).reshape(self.data_shape)
        with outside_builders():
            listed = self._stored(numbers).tocoo(copy=False)
        *rows, columns = listed.coords
        slots = listed.data - 1 if self.format == "dia" else None
        return Entries(rows[0] if rows else np.zeros_like(columns), columns, slots)

    @cached_property
    def by_rows(self) -> Any:
        """A canonical `csr_array` with the number of each entry, counted from 1."""
        rows, columns, _ = self.entries
        with outside_builders():
            return sparse.csr_array(
                (np.arange(1, rows.size + 1), (rows, columns)), self.matrix_shape
            )

    @property
    def has_duplicates(self) -> bool:
        return bool(self.by_rows.indices.size < self.entries.rows.size)

    def has_entries_of(self, other: Pattern) -> bool:
        return self is other or (
            self.shape == other.shape
            and all(map(np.array_equal, self.entries[:2], other.entries[:2]))
        )

    def locate(self, rows: NDArray, columns: NDArray) -> NDArray:
        """Which entries these are, or -1. The pattern must have no duplicates."""
        if not rows.size:
            return np.zeros(0, np.intp)
        with outside_builders():
            numbers: NDArray = np.asarray(self.by_rows[rows, columns]).reshape(-1)
        return numbers - 1


def _recent() -> deque[Pattern]:
    return deque(maxlen=_REMEMBERED)


def pattern_of(matrix: Any, cls: type | None = None) -> Pattern:
    """An equal one from earlier in the trace if there is one, for what that has worked out."""
    pattern = Pattern(matrix, cls)
    recent = of_this_trace(_recent) if active_scope() else _recent()
    if pattern in recent:
        return recent[recent.index(pattern)]
    recent.append(pattern)
    return pattern
