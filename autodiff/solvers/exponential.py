"""`expm_multiply`, as a Taylor series in short steps. It needs only products."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.api.control_flow import fori_loop
from autodiff.solvers.operators import (
    dtype_of,
    implements_solver,
    is_matrix,
    operator_for,
    with_operators,
)
from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function, static, unsupported
from tracer.frontend.scipy.operands import held
from tracer.frontend.scipy.sparse.vectors import dense

_LONGEST_STEP, _TERMS = 3.5, 30
"""In the 1-norm. The first term that is left out is then below double precision."""


def _norm(A: Any, operator: Any) -> Array:
    if not is_matrix(A):
        return with_operators(lambda A: [linalg.onenormest(A)], [operator], [], [np.float64(0)])[0]
    return held(dense(abs(A if sparse.issparse(A) else dense(A)).sum(axis=0)).max())


@implements_solver(linalg.expm_multiply)
def _expm_multiply(
    _: Function,
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Array:
    if sparse.issparse(B):
        raise unsupported("`expm_multiply` of a sparse `B`", "Pass `B.toarray()`.")
    B = dense(B)
    if A.shape != (len(B),) * 2 or B.ndim > 2:
        raise ValueError(f"shapes of matrices A {A.shape} and B {B.shape} are incompatible")
    dtype = np.result_type(dtype_of(A, B), float)
    if (operator := operator_for(A, dtype)).product is None:
        raise unsupported("`expm_multiply` with a `matvec` that cannot be traced", "Pass a matrix.")
    norm = _norm(A, operator)

    def advanced(x: Array, time: Any) -> Array:
        length = np.nan_to_num(held(dense(norm * abs(time))), posinf=0)
        steps = np.maximum(np.ceil(length / _LONGEST_STEP), 1).astype(np.int64)

        def add_term(k: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
            term = operator.times(state[0]) * (time / (steps * k))
            return term, state[1] + term

        return fori_loop(0, steps, lambda _, y: fori_loop(1, _TERMS + 1, add_term, (y, y))[1], x)

    x = as_array(B).astype(dtype)
    if all(option is None for option in (start, stop, num, endpoint)):
        return advanced(x, 1.0)
    count = 50 if num is None else static(num, "the argument `num`")
    if count < 2:
        raise ValueError("at least two time points are required")
    step = (stop - start) / (count - 1 if endpoint is None or endpoint else count)

    def next_row(i: Any, rows: Array) -> Array:
        rows[i] = advanced(rows[i - 1], step)
        return rows

    return fori_loop(1, count, next_row, np.repeat(advanced(x, start)[None], count, axis=0))
