"""Take a matrix apart into its pattern and its values, and make one of those."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.buffer import is_in_scope
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import DType
from tracer.base.errors import TracingError, TracingTypeError
from tracer.base.source import user_line
from tracer.frontend.registry import Array
from tracer.frontend.scipy.sparse.ledger import Ledger
from tracer.frontend.scipy.sparse.patterns import EDITABLE, Pattern, pattern_of
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown, summed_into, taken
from tracer.ir import Value, outside_builders
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, active_trial, current_scope, raise_if

ASSEMBLY, UNPRUNED = "_ad_assembly", "_ad_unpruned"
"""Attributes of a traced matrix: an `Assembly`, and the values of which SciPy drops the zeros."""
_PRUNED = (
    "SciPy would have dropped the entries of this sparse matrix that happen to be zero, but a "
    "traced matrix keeps its pattern, so its `nnz`, `data` and indices would differ. Use its "
    "products, `diagonal()` or `toarray()`, or build it from `(values, (rows, columns))`."
)


def refusal(what: str, way_out: str = "") -> TracingTypeError:
    return TracingTypeError.at_line(
        f"{what} is not supported for a sparse matrix with traced values.",
        way_out
        or "Work on its `.data` and build a new matrix, or use `.toarray()` if it is small.",
        user_line(),
    )


class Stored(NamedTuple):
    pattern: Pattern
    values: Array
    """Shaped like the matrix's `data`, and maybe that very array."""
    is_unpruned: bool = False
    """Whether SciPy may lack those entries that are zero."""

    @property
    def may_lose_zeros(self) -> bool:
        """The same, once it is in another format."""
        return self.is_unpruned or self.pattern.format == "dia"

    @property
    def entries(self) -> Array:
        """One value for each of the pattern's entries."""
        flat = dense(self.values)
        flat = flat if flat.ndim == 1 else flat.reshape(-1)
        return flat if self.pattern.format != "dia" else taken(flat, self.pattern.entries.slots)  # type: ignore[arg-type]

    @classmethod
    def of_entries(cls, pattern: Pattern, entries: Array, is_unpruned: bool) -> Stored:
        if (slots := pattern.entries.slots) is not None:
            positions = np.full(pattern.size, -1)
            positions[slots] = np.arange(slots.size)
            entries = taken(entries, positions)
        is_flat = len(pattern.data_shape) == 1
        return cls(
            pattern, entries if is_flat else entries.reshape(pattern.data_shape), is_unpruned
        )

    def summed_in(self, target: Pattern) -> Stored:
        """The same matrix in a pattern that has each of its entries once."""
        rows, columns, _ = self.pattern.entries
        sums = summed_into(target.entries.rows.size, target.locate(rows, columns), self.entries)
        return self.of_entries(target, sums, self.may_lose_zeros)

    def distinct(self) -> Stored:
        """With duplicate entries added up."""
        return self.canonical() if self.pattern.has_duplicates else self

    def canonical(self) -> Stored:
        """The same, and in order."""
        if not hasattr(self.pattern.cls, "sum_duplicates"):
            return self
        with outside_builders():
            (ones := self.pattern.ones()).sum_duplicates()
        target = pattern_of(ones)
        return self if self.pattern.has_entries_of(target) else self.summed_in(target)

    def at(self, rows: Array, columns: Array) -> Array:
        whole = self.distinct()
        return taken(whole.entries, whole.pattern.locate(rows, columns))

    def in_pattern(self, target: Pattern) -> Array:
        """The value at each entry of `target`, to whose shape this matrix is broadcast."""
        if self.pattern.has_entries_of(target):
            return self.entries
        (rows, columns, _), (height, width) = target.entries, self.pattern.matrix_shape
        return self.at(rows * (height > 1), columns * (width > 1))

    def matrix(self) -> Any:
        pattern, values, is_unpruned = self
        if pattern.format not in EDITABLE:
            new = pattern.with_data(values)
            if is_unpruned:
                prune(new)
            return new
        if not is_unknown(values):
            return pattern.with_data(np.array(dense(values)))
        ledger = Ledger()
        assembly = Assembly(pattern.with_data(ledger.numbers_for(values)), ledger)
        assembly.stored = self._replace(is_unpruned=True)
        return assembly.matrix(values.dtype)


class Assembly:
    """The contents of a traced `lil` or `dok` matrix. An edit costs no op until it is read."""

    def __init__(self, numbers: Any, ledger: Ledger) -> None:
        self.numbers, self.ledger = numbers, ledger
        """A real matrix of the same class, with the ledger's numbers for its values."""
        self.stored: Stored | None = None
        """The contents, if they were read since the last edit."""
        self.scope = active_scope()

    def __deepcopy__(self, memo: object) -> Assembly:
        with outside_builders():
            numbers = self.numbers.copy()
        return Assembly(numbers, self.ledger)

    def matrix(self, dtype: DType) -> Any:
        with outside_builders():
            new = type(self.numbers)(self.numbers.shape, dtype=dtype)
        vars(new)[ASSEMBLY] = self
        return new

    def listed(self) -> Any:
        with outside_builders():
            return self.numbers.tocoo()

    def read(self, dtype: DType) -> Stored:
        if self.stored:
            return self.stored
        listed = self.listed()
        found = Stored(
            pattern_of(listed, type(self.numbers)), self.ledger.resolved(listed.data, dtype), True
        )
        if active_scope() is self.scope and is_unknown(found.values):  # so that the pieces can go
            vars(self).update(vars(vars(found.matrix())[ASSEMBLY]))
        return found


class _Snapshot(NamedTuple):
    value: Value

    def __deepcopy__(self, memo: object) -> _Snapshot:
        return self


def prune(matrix: Any) -> None:
    """Drop the entries that are zero, or note that SciPy would have."""
    if is_unknown(data := vars(matrix)["data"]):
        vars(matrix)[UNPRUNED] = _Snapshot(as_value(data))
    elif matrix.format != "dia":
        vars(matrix).pop(UNPRUNED, None)
        vars(matrix)["data"] = np.array(dense(data))
        with outside_builders():
            matrix.eliminate_zeros()


def require_exact_pattern(matrix: Any) -> None:
    """Call this before the user sees which entries are stored."""
    if ASSEMBLY in vars(matrix) or UNPRUNED in vars(matrix):
        then = vars(matrix).get(UNPRUNED)
        is_usable = then and is_in_scope(then.value) and matrix.format != "dia"
        values = then.value if then and is_usable else as_value(stored(matrix).entries)
        if values.size:
            raise_if(ops.equal(values, ops.zeros_like(values)), TracingError, _PRUNED)


def changed_and_read(matrix: Any) -> CannotRoll:
    cause = f"it both changes a `{type(matrix).__name__}` and reads it"
    return CannotRoll(cause, "Read it in a loop of its own.")


def _note_read(matrix: Any) -> None:
    """What a compiled loop adds to an editable matrix is there only after the loop."""
    if active_trial() and matrix.format in EDITABLE:
        for trial in reversed(current_scope().trace.trials):
            if id(matrix) in trial.created:
                break
            if trial.construct.afterwards.setdefault(id(matrix), None):
                raise changed_and_read(matrix)


def is_traced(matrix: Any) -> bool:
    _note_read(matrix)
    fields = vars(matrix)
    return ASSEMBLY in fields or is_unknown(fields.get("data"))


def holds_stand_in(matrix: Any) -> bool:
    fields = vars(matrix)
    return ASSEMBLY in fields or isinstance(fields.get("data"), ArrayLike)


def dtype_of(matrix: Any) -> DType:
    fields = vars(matrix)
    dtype: DType = fields["dtype"] if matrix.format in EDITABLE else fields["data"].dtype
    return dtype


def stored(matrix: Any) -> Stored:
    _note_read(matrix)
    fields = vars(matrix)
    if ASSEMBLY in fields:
        assembly: Assembly = fields[ASSEMBLY]
        return assembly.read(fields["dtype"])
    if matrix.format not in EDITABLE:
        return Stored(pattern_of(matrix), fields["data"], UNPRUNED in fields)
    with outside_builders():
        listed = matrix.tocoo()
    return Stored(pattern_of(listed, type(matrix)), listed.data)


def stored_or_dense(x: Any) -> Stored:
    """A dense matrix has an entry for each element, but for constant zeros."""
    if sparse.issparse(x):
        return stored(x)
    array = np.atleast_2d(dense(x))
    with outside_builders():
        listed = sparse.csr_array(np.ones(array.shape, bool) if is_unknown(array) else array)
    if not is_unknown(array):
        return stored(listed)
    return Stored(pattern_of(listed), array.reshape(-1), True)


def replace_contents(matrix: Any, other: Any) -> None:
    """Make `matrix` what the new matrix `other` is."""
    fields = dict(vars(other))
    for name in (ASSEMBLY, UNPRUNED, "_has_sorted_indices", "_has_canonical_format"):
        vars(matrix).pop(name, None)
    vars(matrix).update(fields)
