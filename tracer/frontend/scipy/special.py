"""The common functions of `scipy.special`, for real arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.frontend.kernels import Kernel
from tracer.frontend.numpy.reductions import Axis, reduced_axes
from tracer.frontend.numpy.ufuncs import add_ufuncs
from tracer.frontend.python_math import implement_math
from tracer.frontend.registry import Array, implements, unsupported
from tracer.ir import Value

_ROOT_HALF = math.sqrt(0.5)


def _times_log(x: Value, y: Value, logarithm: Value) -> Value:
    """`x * logarithm`, which is 0 at x = 0 even for an infinite logarithm, but keeps its slope."""
    at_zero = ops.equal(x, 0) & ~ops.is_nan(y)
    return ops.select(at_zero, ops.strong_multiply(x, logarithm), x * logarithm)


def _xlogy(x: Value, y: Value) -> Value:
    return _times_log(x, y, ops.log(y))


def _logit(p: Value) -> Value:
    centred = 2 * p - 1
    return ops.select(ops.absolute(centred) < 0.4, 2 * ops.atanh(centred), ops.log(p / (1 - p)))


def _normal_cdf(x: Value) -> Value:
    return 0.5 * ops.erfc(x * -_ROOT_HALF)


def _log_normal_cdf(x: Value) -> Value:
    """log(ndtr(x)), by an asymptotic series far to the left, where the probability underflows."""
    edge = -20 if x.dtype.itemsize == 8 else -10
    far = ops.select(x < edge, x, edge)
    series = ops.full_like(x, 1)
    for n in range(21, 0, -2):
        series = 1 - n * series / (far * far)
    tail = ops.log(series) - 0.5 * far * far - ops.log(-far) - 0.5 * math.log(2 * math.pi)
    near = ops.select(x > 0, ops.log1p(-_normal_cdf(-x)), ops.log(_normal_cdf(x)))
    return ops.select(x < edge, tail, near)


def _gamma_sign(x: Value) -> Value:
    is_odd = ops.not_equal(ops.remainder(ops.floor(x), 2), 0)
    sign = ops.select(
        (x <= 0) & (is_odd | ops.sign_bit(x) & ops.equal(x, 0)), -1, ops.full_like(x, 1)
    )
    return ops.select(ops.is_nan(x) | (x < 0) & ops.equal(ops.floor(x), x), math.nan, sign)


def _relative_entropy(x: Value, y: Value) -> Value:
    apart = _xlogy(x, x) - _xlogy(x, y)
    is_outside = ((x < 0) | (y < 0) | (x > 0) & ops.equal(y, 0)) & ~(ops.is_nan(x) | ops.is_nan(y))
    ratio = x / y
    is_plain = ops.is_inf(x) | ops.is_finite(ratio) & (ratio > 0)
    return ops.select(is_outside, math.inf, ops.select(is_plain, x * ops.log(ratio), apart))


def _real_only(kernel: Kernel) -> Kernel:
    def checked(x: Value, *others: Value) -> Any:
        if x.kind == "c":
            raise unsupported("a complex argument of `scipy.special`", "Pass real numbers.")
        return kernel(x, *others)

    return checked


_KERNELS: dict[np.ufunc, Kernel] = {
    special.erf: ops.erf,
    special.erfc: ops.erfc,
    special.erfinv: ops.erf_inv,
    special.ndtr: _normal_cdf,
    special.log_ndtr: _log_normal_cdf,
    special.expit: ops.logistic,
    special.log_expit: lambda x: -ops.logaddexp(-x, 0),
    special.logit: _logit,
    special.expm1: ops.expm1,
    special.log1p: ops.log1p,
    special.gamma: lambda x: _gamma_sign(x) * ops.exp(ops.lgamma(x)),
    special.gammaln: lambda x: ops.select(ops.is_inf(x), x, ops.lgamma(x)),
    special.gammasgn: _gamma_sign,
    special.digamma: lambda x: ops.select(ops.equal(x, 0), -1 / x, ops.digamma(x)),
    special.xlogy: _xlogy,
    special.xlog1py: lambda x, y: _times_log(x, y, ops.log1p(y)),
    special.entr: lambda x: ops.select(x < 0, -math.inf, -_xlogy(x, x)),
    special.rel_entr: _relative_entropy,
}
add_ufuncs({ufunc: _real_only(kernel) for ufunc, kernel in _KERNELS.items()})

implement_math(math.erf, special.erf)
implement_math(math.erfc, special.erfc)
implement_math(math.gamma, special.gamma, is_partial=True)
implement_math(math.lgamma, special.gammaln, is_partial=True)


def _shifted(x: Array, axis: Axis, *, is_differentiated: bool = False) -> tuple[Array, Array]:
    """`x` minus its maximum, and that maximum, which cancels out and so needs no derivative.

    With one, the largest entry's slope `1 - p` comes out as the sum of the other probabilities,
    which does not round to zero.
    """
    if x.dtype.kind == "c":
        raise unsupported("a complex argument of `logsumexp` or `softmax`", "Pass real numbers.")
    x = x.astype(np.result_type(x.dtype, 1.0))
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    top = top if is_differentiated else elementwise(ops.stop_gradient, top)
    return x - top, top


@implements(special.logsumexp)
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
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
