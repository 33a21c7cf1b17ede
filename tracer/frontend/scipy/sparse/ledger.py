"""Numbers that name values, so that SciPy can move them about and we can gather the result."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tracer.base.dtypes import DType, NDArray
from tracer.frontend.registry import Array
from tracer.frontend.scipy.sparse.vectors import is_unknown, summed_into, taken


class _Growing:
    def __init__(self) -> None:
        self._room, self.size = np.zeros(16, np.intp), 0

    def extend(self, items: Any) -> None:
        end = self.size + len(items)
        if end > self._room.size:
            self._room = np.resize(self._room, 2 * end)
        self._room[self.size : end], self.size = items, end

    @property
    def array(self) -> NDArray:
        return self._room[: self.size]


class Ledger:
    """0 names zero, a positive number an element of a piece, and a negative one a sum of two."""

    def __init__(self) -> None:
        self.pieces: list[Array] = []
        self._starts, self._lefts, self._rights = _Growing(), _Growing(), _Growing()
        self._next = 1

    def copy(self) -> Ledger:
        """One in which pieces can be replaced."""
        new = copy.copy(self)
        new.pieces = list(self.pieces)
        return new

    def numbers_for(self, piece: Array) -> NDArray:
        """As floats, which SciPy never converts. Nothing may change `piece` from now on."""
        start, self._next = self._next, self._next + piece.size
        self._starts.extend([start])
        self.pieces.append(piece)
        numbers = np.arange(start, self._next, dtype=float).reshape(piece.shape)
        return numbers if is_unknown(piece) else np.where(piece != 0, numbers, 0.0)

    def sums_of(self, a: NDArray, b: NDArray) -> NDArray:
        """The numbers for the sums of what `a` and `b` name. No op is emitted until it is read."""
        sums, are_both = a + b, (a != 0) & (b != 0)
        sums[are_both] = -1 - self._lefts.size - np.arange(np.count_nonzero(are_both))
        self._lefts.extend(a[are_both])
        self._rights.extend(b[are_both])
        return sums

    def _terms(self, numbers: NDArray) -> tuple[NDArray, NDArray]:
        """For each element that is in one of the sums, the position of that sum and its number."""
        targets = np.flatnonzero(numbers)
        sources, found = numbers.reshape(-1)[targets].astype(np.intp), []
        while (is_sum := sources < 0).any():
            found.append((targets[~is_sum], sources[~is_sum]))
            sums = -1 - sources[is_sum]
            targets = np.tile(targets[is_sum], 2)
            sources = np.concatenate([self._lefts.array[sums], self._rights.array[sums]])
        all_targets, all_sources = zip((targets, sources), *reversed(found), strict=True)
        return np.concatenate(all_targets), np.concatenate(all_sources)

    def _owners(self, sources: NDArray) -> NDArray:
        return np.searchsorted(self._starts.array, sources, "right") - 1

    def used_by(self, numbers: NDArray) -> list[int]:
        """The pieces that `numbers` refer to."""
        used: list[int] = np.flatnonzero(
            np.bincount(self._owners(self._terms(numbers)[1]))
        ).tolist()
        return used

    def element(self, number: float, dtype: DType) -> Array:
        """As `resolved`, but with no op for a piece that is one number."""
        piece = self.pieces[self._owners(np.asarray(int(number)))] if number > 0 else None
        if piece is not None and not piece.ndim and piece.dtype == dtype:
            return piece[()]
        return self.resolved(np.asarray(number), dtype)[()]

    def resolved(self, numbers: NDArray, dtype: DType) -> Array:
        """A new array of the values that `numbers` name."""
        targets, sources = self._terms(numbers)
        if not sources.size:
            return np.zeros(numbers.shape, dtype)
        owners = self._owners(sources)
        used = np.flatnonzero(np.bincount(owners)).tolist()
        traced, constant = (
            [i for i in used if is_unknown(self.pieces[i]) is x] for x in (True, False)
        )
        sizes = np.array([self.pieces[i].size for i in traced + constant])
        offsets = np.zeros(used[-1] + 1, np.intp)
        offsets[traced + constant] = (
            np.cumsum(sizes) - sizes - self._starts.array[traced + constant]
        )
        parts = [self._joined(traced, dtype), self._joined(constant, dtype)]
        pool = np.concatenate(parts) if traced and constant else parts[bool(constant)]
        places = sources + offsets[owners]
        if targets.size > np.count_nonzero(numbers):
            return summed_into(numbers.size, targets, taken(pool, places)).reshape(numbers.shape)
        positions = np.full(numbers.size, -1)
        positions[targets] = places
        return taken(pool, positions.reshape(numbers.shape))

    def _joined(self, which: list[int], dtype: DType) -> Array:
        pieces = [self.pieces[i] for i in which]
        flat = [(x if x.dtype == dtype else x.astype(dtype)).reshape(-1) for x in pieces]
        return flat[0] if len(flat) == 1 else np.concatenate(flat or [np.zeros(0, dtype)])
