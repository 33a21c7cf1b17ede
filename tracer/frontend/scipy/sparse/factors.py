"""The host's side of a direct solve: factorise once, and tell when the matrix is singular."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Hashable
from concurrent.futures import Future
from queue import SimpleQueue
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


_Job = tuple[Future[None], int, Pattern, Method, NDArray]


def _keep(kept: list[Factor], jobs: SimpleQueue[_Job | None]) -> None:
    """SciPy frees a `SuperLU` only in the thread that made it, and XLA calls us from any."""
    while job := jobs.get():
        done, room, pattern, method, values = job
        del kept[room - 1 :]  # first, for the memory
        try:
            kept.insert(0, _factor(pattern, method, values))
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)
    kept.clear()


def _dismiss(keeper: threading.Thread, jobs: SimpleQueue[_Job | None]) -> None:
    jobs.put(None)
    if keeper is not threading.current_thread():
        keeper.join()


def _factor(pattern: Pattern, method: Method, values: NDArray) -> Factor:
    solver = method.function(pattern.with_data(values.copy()), **method.options)
    return Factor(pattern, method, values, pattern.with_data(np.abs(values)), solver)


class Factors:
    """The last factorisations of one program: as many as it has places that ask for one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sites: set[Hashable] = set()
        self._kept: list[Factor] = []

    def reserve(self, matrix: Hashable) -> None:
        """Make room for the call that is being traced."""
        frames = bytecode.traced_frames(outermost=True)
        own = (frame for frame in frames if treatment_of(frame.f_globals).is_blamed)
        self._sites.add((matrix, *dict.fromkeys((f.f_code, f.f_lasti) for f in own)))

    @functools.cached_property
    def _jobs(self) -> SimpleQueue[_Job | None]:
        jobs = SimpleQueue[_Job | None]()
        keeper = threading.Thread(
            target=_keep, args=(self._kept, jobs), name="SuperLU", daemon=True
        )
        keeper.start()
        weakref.finalize(self, _dismiss, keeper, jobs)
        return jobs

    def solve(
        self, pattern: Pattern, method: Method, values: NDArray, b: NDArray, trans: str
    ) -> tuple[NDArray, bool]:
        """The solution, and whether the matrix is singular to working precision."""
        with self._lock:  # runs may overlap
            kept = self._kept
            found = next((i for i, x in enumerate(kept) if x.is_of(pattern, method, values)), None)
            if found is None:
                room, done = min(len(self._sites), _MOST_KEPT), Future[None]()
                self._jobs.put((done, room, pattern, method, np.array(values)))
                done.result()
            else:
                kept.insert(0, kept.pop(found))
            x = kept[0].solver.solve(b, trans)
            return x, kept[0].is_lost_in_rounding(x, b, trans)
