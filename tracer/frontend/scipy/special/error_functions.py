"""The error function and the normal distribution."""

from __future__ import annotations

import math

from scipy import special

from tracer import ops
from tracer.frontend.python_math import implement_math
from tracer.frontend.registry import Function
from tracer.frontend.scipy.special import tables
from tracer.frontend.scipy.special.tables import as_complex, by_kind, in_double, valued_by_scipy
from tracer.ir import Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.special import ROOT_HALF, ROOT_TWO_PI, erfcx, power_series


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


def _complex_normal_cdf(z: Value) -> Value:
    return 0.5 * host.erfc(z * -ROOT_HALF)


def _complex_log_normal_cdf(z: Value) -> Value:
    is_left = ops.real(z) < 0
    left, right = ops.select(is_left, z, 0), ops.select(is_left, 0, z)
    tail = ops.log(host.erfcx(left * -ROOT_HALF)) - 0.5 * left * left
    return ops.select(is_left, tail, ops.log1p(-_complex_normal_cdf(-right)))


def _voigt(x: Value, sigma: Value, gamma: Value) -> Value:
    """Where the Gaussian underflows or has no width, a series around the Lorentzian."""
    z = ops.make_complex(x, gamma)
    is_far = ops.magnitude(z) > 40 * sigma
    width, inverse = ops.select(is_far, 1, sigma), 1 / ops.select(is_far, z, 1)
    near = ops.real(host.wofz(z * as_complex(ROOT_HALF / width))) / (ROOT_TWO_PI * width)
    ratio = as_complex(ops.select(is_far, sigma, 0)) * inverse
    series = power_series(ratio * ratio, [1, 1, 3, 15, 105, 945, 10395, 135135])
    return ops.select(is_far, -ops.imag(series * inverse) / math.pi, near)


_REAL_AND_COMPLEX: dict[str, tuple[Function, Function]] = {
    "erf": (ops.erf, host.erf),
    "erfc": (ops.erfc, host.erfc),
    "erfcx": (in_double(erfcx), host.erfcx),
    "ndtr": (_normal_cdf, _complex_normal_cdf),
    "log_ndtr": (_log_normal_cdf, valued_by_scipy("log_ndtr", _complex_log_normal_cdf)),
}

tables.in_own_precision(
    {name: by_kind(x, in_double(z)) for name, (x, z) in _REAL_AND_COMPLEX.items()}, on_host=True
)
tables.in_own_precision({"erfinv": ops.erf_inv, "ndtri": ops.ndtri})
tables.in_plain_ops(
    {"erfcinv": lambda y: -ROOT_HALF * ops.ndtri(0.5 * y), "ndtri_exp": ops.ndtri_exp}
)
tables.as_host_ops("erfi dawsn wofz")
tables.differentiated_as({"voigt_profile": _voigt})

implement_math(math.erf, special.erf)
implement_math(math.erfc, special.erfc)
