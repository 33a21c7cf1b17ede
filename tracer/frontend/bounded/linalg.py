"""Linear algebra on a bounded square matrix, which is padded with the identity."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from tracer import ops
from tracer.arrays import extents
from tracer.arrays.alignment import Mismatch, matched
from tracer.arrays.bounded import as_new, extents_of, filled, is_bounded, padded_of
from tracer.arrays.conversion import as_array
from tracer.arrays.extents import Extent, mask_of
from tracer.arrays.traced import Traced, fresh
from tracer.frontend import dispatch
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule
from tracer.recording.trace import lacks_values

_NOT_SQUARE = Mismatch(np.linalg.LinAlgError, "the matrix must be square, but a side has length {}")
_OF_A_SYSTEM = Mismatch(ValueError, "the right-hand side has {} rows, unlike the matrix")


def _is_worth_padding(a: Any) -> bool:
    """The work is cubic in the bound, so a length that can be computed is better computed."""
    return is_bounded(a) and a.ndim == 2 and lacks_values()


def _with_identity(a: Traced) -> tuple[Traced, Extent]:
    rows = extents_of(a)[0]
    side = extents.packed(rows.length, rows.bound)
    x = padded_of(matched(a, (side, side), _NOT_SQUARE)).read()
    identity = ops.cast(ops.equal(ops.positions(x.shape, 0), ops.positions(x.shape, 1)), x.dtype)
    return fresh(ops.select(mask_of((side, side)), x, identity)), side


@rule(np.linalg.det, np.linalg.slogdet)
def determinant(function: Function, a: Any) -> Any:
    return function(_with_identity(a)[0]) if _is_worth_padding(a) else NotImplemented


@rule(np.linalg.inv, np.linalg.cholesky, scipy.linalg.inv, scipy.linalg.cholesky)
def square(function: Function, a: Any, *args: Any, **options: Any) -> Any:
    if not _is_worth_padding(a):
        return NotImplemented
    plain, side = _with_identity(a)
    return as_new(dispatch.call(function, (plain, *args), options), (side, side))


@rule(np.linalg.solve, scipy.linalg.solve, scipy.linalg.solve_triangular)
def solve(function: Function, a: Any, b: Any, *args: Any, **options: Any) -> Any:
    if not (_is_worth_padding(a) and np.ndim(b) in (1, 2)):
        return NotImplemented
    plain, side = _with_identity(a)
    target = side, *extents_of(b := as_array(b))[1:]
    right = fresh(filled(matched(b, target, _OF_A_SYSTEM), 0))
    return as_new(dispatch.call(function, (plain, right, *args), options), target)
