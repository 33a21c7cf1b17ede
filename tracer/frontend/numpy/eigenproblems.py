"""`numpy.linalg.eig`, and what SciPy's shares with it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.frontend.numpy.linalg import as_matrices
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
        return fresh(ops.as_lapacks(as_value(self.vectors), as_value(self.vectors)))

    def left(self) -> Array:
        return fresh(ops.as_lapacks(ops.dagger(as_value(self.duals)), as_value(self.lapacks_left)))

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
