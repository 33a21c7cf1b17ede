"""The host's side of a direct solve: factorise once, and tell when the matrix is singular."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tracer.base import bytecode
from tracer.base.dtypes import NDArray
from tracer.base.source import treatment_of
from tracer.frontend.registry import Function
from tracer.frontend.scipy.sparse.patterns import Pattern
from tracer.recording.inputs import same_bits

_MOST_KEPT = 8


class Method(NamedTuple):
    """How to get, from a matrix, an object with the `solve` of `SuperLU`."""

    function: Function
    options: dict[str, Any]


class Factor(NamedTuple):
    pattern: Pattern
    method: Method
    values: NDArray
    sizes: Any
    """The matrix of absolute values."""
    solver: Any

    def is_of(self, pattern: Pattern, method: Method, values: NDArray) -> bool:
        is_alike = (self.pattern, self.method, self.values.dtype) == (pattern, method, values.dtype)
        return is_alike and same_bits(values, self.values)

    def is_lost_in_rounding(self, x: NDArray, b: NDArray, trans: str) -> bool:
        """Whether the rounding of `A @ x` outweighs `b`, however the rows are scaled."""
        if not np.all(np.isfinite(x)):
            return bool(np.all(np.isfinite(b)) and np.all(np.isfinite(self.values)))
        sizes = self.sizes if trans == "N" else self.sizes.T
        x, b = (np.abs(v).reshape(len(v), -1) for v in (x, b))
        excess = np.finfo(x.dtype).eps * (sizes @ x) - b
        is_lost = excess.sum(0) > 0
        return bool(
            is_lost.any() and np.any(is_lost & (1 / (sizes @ np.ones(len(x))) @ excess > 0))
        )


class Factors:
    """The last factorisations of one program: as many as it has places that ask for one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        """To be held while a factorisation is in use, since runs may overlap."""
        self._sites: set[Hashable] = set()
        self._kept: list[Factor] = []

    def reserve(self, matrix: Hashable = None) -> None:
        """Make room for the call that is being traced."""
        frames = bytecode.traced_frames(outermost=True)
        own = (frame for frame in frames if treatment_of(frame.f_globals).is_blamed)
        self._sites.add((matrix, *dict.fromkeys((f.f_code.co_filename, f.f_lineno) for f in own)))

    def of(self, pattern: Pattern, method: Method, values: NDArray) -> Factor:
        found = [i for i, x in enumerate(self._kept) if x.is_of(pattern, method, values)]
        if found:
            self._kept.insert(0, self._kept.pop(found[0]))
            return self._kept[0]
        del self._kept[max(min(len(self._sites), _MOST_KEPT) - 1, 0) :]  # first, for the memory
        values = np.array(values)  # XLA's memory is only lent
        solver = method.function(pattern.with_data(values.copy()), **method.options)
        self._kept.insert(
            0, Factor(pattern, method, values, abs(pattern.with_data(values.copy())), solver)
        )
        return self._kept[0]
