"""`K[i, j] += k` and `K[i, j] = k` in a compiled loop. It fills lists, which are applied after."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.sparse.storage import changed_and_read, dtype_of, stored
from tracer.frontend.scipy.sparse.vectors import dense, fixed, summed_into, taken
from tracer.recording.journal import CannotRoll, Construct


class _Increments:
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.lists: dict[tuple[int, ...], tuple[list[Array], list[Array]]] = {}
        """For each shape of a block: its rows, its columns and whether it replaces; its amounts."""
        self.has_stores = False

    def __call__(self) -> None:
        matrix = self._matrix
        for indices, amounts in filter(all, self.lists.values()):
            places, replaces = self._places(dense(indices))
            kept = _last_of_each(places)
            distinct, slots = np.unique(places.reshape(-1)[kept], return_inverse=True)
            last_store, is_store = np.full(distinct.size, -1), replaces.reshape(-1)[kept]
            np.maximum.at(last_store, slots[is_store], kept[is_store])
            counts = kept >= last_store[slots]
            terms = taken(dense(amounts).reshape(-1), kept[counts])
            key = np.divmod(distinct, matrix.shape[1])
            before = np.where(last_store < 0, stored(matrix).at(*key), 0)
            matrix[key] = before + summed_into(distinct.size, slots[counts], terms)

    def _places(self, indices: Array) -> tuple[NDArray, NDArray]:
        """A row of flat positions for each block, and whether they are stores."""
        try:
            known = np.moveaxis(fixed(indices).reshape(len(indices), 3, -1), 1, -1)
        except CannotRoll as reason:  # not for this loop, which is complete
            raise TracingError.at_line(str(reason), "") from None
        shape, pairs = np.array(self._matrix.shape), known[..., :2]
        if (outside := pairs[(pairs < -shape) | (pairs >= shape)]).size:
            raise IndexError(f"index ({outside[0]}) out of range")
        return (pairs % shape) @ [shape[1], 1], known[..., 2] > 0


def _last_of_each(places: NDArray) -> NDArray:
    """As in NumPy, an entry that one store names twice gets only the last amount."""
    order = np.argsort(places, axis=1, kind="stable")
    is_last = np.diff(np.take_along_axis(places, order, axis=1), append=-1) != 0
    return np.sort((order + places.shape[1] * np.arange(len(places))[:, None])[is_last])


def _indices(matrix: Any, key: Any, is_store: bool) -> list[Array]:
    if type(key) is not tuple or len(key) != 2 or matrix.ndim != 2:
        return []
    if all(type(x) is slice for x in key) and not is_store:  # which may clear whole rows
        rows, columns = (as_array(np.arange(n))[x] for n, x in zip(matrix.shape, key, strict=True))
        key = rows[:, None], columns
    parts = [as_array(dense(x)) for x in key if type(x) is not slice]
    return parts if len(parts) == 2 and all(x.dtype.kind in "iu" for x in parts) else []


def record(
    matrix: Any, key: Any, amount: Any, is_store: bool, construct: Construct, append: Function
) -> None:
    """`construct` is the outermost one that is newer than the matrix."""
    dtype, indices, amount = dtype_of(matrix), _indices(matrix, key, is_store), dense(amount)
    shape = np.broadcast_shapes(*(x.shape for x in indices))
    increments = construct.afterwards.setdefault(id(matrix), _Increments(matrix))
    if not isinstance(increments, _Increments):
        raise changed_and_read(matrix)
    places, amounts = increments.lists.setdefault(shape, ([], []))
    increments.has_stores |= is_store
    is_plain = dtype.kind in "fc" and np.can_cast(amount.dtype, dtype, "same_kind")
    is_in_order = len(increments.lists) == 1 or not increments.has_stores
    if not (indices and is_plain and is_in_order and amount.shape == shape and amount.size):
        way_out = "Add to single entries, or to blocks `np.ix_(rows, columns)`."
        raise CannotRoll(f"it changes a `{type(matrix).__name__}` from outside", way_out)
    fields = (*indices, as_array(is_store))
    append(places, np.stack([np.broadcast_to(x.astype(np.intp), shape) for x in fields]))
    append(amounts, amount.astype(dtype))
