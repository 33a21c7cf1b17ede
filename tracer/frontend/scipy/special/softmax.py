"""Sums of exponentials."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.frontend.numpy.reductions import Axis, reduced_axes
from tracer.frontend.registry import Array, implements
from tracer.frontend.scipy.operands import held


def _shifted(x: Array, axis: Axis, *, is_differentiated: bool = False) -> tuple[Array, Array]:
    """`x` minus its maximum, and that maximum, which cancels out and so needs no derivative.

    With one, the largest entry's slope `1 - p` comes out as the sum of the other probabilities,
    which does not round to zero.
    """
    x = x.astype(np.result_type(x.dtype, 1.0))
    top = np.max(x.real, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    top = top if is_differentiated else held(top)
    return x - top, top


@implements(special.logsumexp)
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = a if a.ndim or np.ndim(b) else a[None]
    if b is None:
        shifted, top = _shifted(a, axis)
        terms = np.exp(shifted)
    else:
        # A term of weight zero adds nothing, however large, but its weight has a derivative.
        a, b = np.broadcast_arrays(a.astype(np.result_type(a.dtype, b.dtype, 1.0)), b)
        _, top = _shifted(np.where(b == 0, -np.inf, a), axis)
        terms = elementwise(ops.strong_multiply, np.exp(a - top), b.astype(a.dtype))
    total = np.sum(terms, axis, keepdims=True)
    results = np.log(abs(total) if return_sign else total) + top, np.sign(total)
    value, sign = (x if keepdims else np.squeeze(x, reduced_axes(axis, a.ndim)) for x in results)
    return (value, sign) if return_sign else value


@implements(special.softmax)
def softmax(x: Array, axis: Axis = None) -> Array:
    terms = np.exp(_shifted(x, axis, is_differentiated=True)[0])
    return terms / np.sum(terms, axis, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: Array, axis: Axis = None) -> Array:
    shifted, _ = _shifted(x, axis, is_differentiated=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
