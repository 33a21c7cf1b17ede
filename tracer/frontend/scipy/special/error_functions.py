"""The error function and the normal distribution."""

from __future__ import annotations

import math

from scipy import special

from tracer import ops
from tracer.frontend.python_math import implement_math
from tracer.frontend.scipy.special.tables import in_double, in_own_precision
from tracer.ir import Value
from tracer.ops.idioms.special import ROOT_HALF, erfcx


def _normal_cdf(x: Value) -> Value:
    return 0.5 * ops.erfc(x * -ROOT_HALF)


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


in_own_precision(
    {
        "erf": ops.erf,
        "erfc": ops.erfc,
        "erfcx": in_double(erfcx),
        "ndtr": _normal_cdf,
        "log_ndtr": _log_normal_cdf,
        "erfinv": ops.erf_inv,
        "erfcinv": lambda y: -ROOT_HALF * ops.ndtri(0.5 * y),
        "ndtri": ops.ndtri,
        "ndtri_exp": in_double(ops.ndtri_exp),
        "i0e": ops.bessel_i0e,
        "i1e": ops.bessel_i1e,
    }
)

implement_math(math.erf, special.erf)
implement_math(math.erfc, special.erfc)
