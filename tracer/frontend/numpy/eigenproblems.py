"""`numpy.linalg.eig`, and what SciPy's shares with it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.frontend.numpy.linalg import as_matrices
from tracer.frontend.numpy.reductions import squared_magnitude
from tracer.frontend.registry import Array, Function, Returns, implements
from tracer.ir import Value
from tracer.recording.trace import current_scope, raise_if

_EXAMPLE = np.linalg.eig(np.eye(1))
_EigResult: Any = type(_EXAMPLE)
_MAY_BE_REAL = _EXAMPLE.eigenvalues.dtype.kind == "f"  # before NumPy 2.5


def decided_now(condition: Array, purpose: str) -> bool | None:
    """A condition on which a dtype depends; None under `compile` and `vmap`."""
    trace = current_scope().trace
    if not trace.has_all_values:
        return None
    return bool(trace.compute(as_value(condition), purpose, may_warn=False))


def _normalised(vectors: Array, lapacks: Array) -> Array:
    """Columns of unit norm whose largest component is real, with the sign that LAPACK gave it."""
    if not vectors.size:
        return vectors
    is_real = lapacks.imag == 0
    # Of two components of about one size, LAPACK has chosen the one that is real.
    pivots = np.argmax(abs(lapacks) * np.where(is_real, 1.001, 1), -2, keepdims=True)
    wanted = np.take_along_axis(np.where(is_real, lapacks.real, abs(lapacks)), pivots, -2)
    scaled = vectors * (wanted / np.take_along_axis(vectors, pivots, -2))
    return scaled / np.sqrt(np.sum(squared_magnitude(scaled), -2, keepdims=True))


class Eigensystem(NamedTuple):
    """The results of `ops.eig`."""

    values: Array
    vectors: Array
    duals: Array
    lapacks_left: Array
    clusters: Array

    @classmethod
    def of(cls, *matrices: Value, like: Function) -> Eigensystem:
        system = cls(*map(fresh, ops.eig.emit(*matrices, like=like)))
        raise_if(as_value(np.isnan(system.vectors)), LinAlgError, "Eigenvalues did not converge")
        return system

    def right(self) -> Array:
        return _normalised(self.vectors, fresh(ops.stop_gradient(as_value(self.vectors))))

    def left(self) -> Array:
        lapacks = fresh(ops.stop_gradient(as_value(self.lapacks_left)))
        return _normalised(self.duals.mT.conj(), lapacks)

    def is_known_to_be_real(self) -> bool:
        return bool(decided_now(np.all(self.values.imag == 0), "the dtype of `eig`"))


def _solved(a: Array, like: Function) -> tuple[Eigensystem, bool]:
    """The solution, and whether NumPy would give it a real dtype."""
    matrices = as_matrices(a)
    raise_if(as_value(~np.isfinite(a)), LinAlgError, "Array must not contain infs or NaNs")
    system = Eigensystem.of(matrices, like=like)
    return system, _MAY_BE_REAL and matrices.kind != "c" and system.is_known_to_be_real()


@implements(np.linalg.eig, returns=Returns.NEW_ANY_ORDER, on_host=True)
def eig(a: Array) -> Any:
    system, is_real = _solved(a, np.linalg.eig)
    return _EigResult(*(x.real if is_real else x for x in (system.values, system.right())))


@implements(np.linalg.eigvals, returns=Returns.NEW_ANY_ORDER, on_host=True)
def eigvals(a: Array) -> Array:
    system, is_real = _solved(a, np.linalg.eigvals)
    return system.values.real if is_real else system.values
