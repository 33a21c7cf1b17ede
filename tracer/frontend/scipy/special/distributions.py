"""The incomplete gamma and beta functions, and the distribution functions that reduce to them."""

from __future__ import annotations

from tracer import ops
from tracer.frontend.kernels import Kernel
from tracer.frontend.scipy.special.tables import as_host_ops, differentiated_as, whole
from tracer.ir import Value
from tracer.ops import transcendental as host


def _snedecor(m: Value, n: Value, x: Value) -> Value:
    """The F distribution, from whichever end keeps the argument's precision."""
    is_left = m * x < n
    a, b = 0.5 * ops.select(is_left, m, n), 0.5 * ops.select(is_left, n, m)
    tail = host.betainc(a, b, ops.select(is_left, m * x, n) / (n + m * x))
    return ops.select(is_left, tail, 1 - tail)


def _snedecor_quantile(m: Value, n: Value, p: Value) -> Value:
    return n * host.betaincinv(0.5 * m, 0.5 * n, p) / (m * host.betainccinv(0.5 * n, 0.5 * m, p))


def _binomial(function: Kernel) -> Kernel:
    def formula(k: Value, n: Value, p: Value) -> Value:
        k, n = ops.floor(k), whole(n)
        is_inside = (k >= 0) & (k < n)
        a, b = (ops.select(is_inside, x, 1) for x in (k + 1, n - k))
        return ops.select(is_inside, function(a, b, p), 0)

    return formula


as_host_ops("gammainc gammaincc gammaincinv gammainccinv betainc betaincc betaincinv betainccinv")
as_host_ops("stdtr stdtrit owens_t")
differentiated_as(
    {
        "chdtr": lambda v, x: host.gammainc(0.5 * v, 0.5 * x),
        "chdtrc": lambda v, x: host.gammaincc(0.5 * v, 0.5 * x),
        "chdtri": lambda v, p: 2 * host.gammainccinv(0.5 * v, p),
        "gdtr": lambda rate, a, x: host.gammainc(a, rate * x),
        "gdtrc": lambda rate, a, x: host.gammaincc(a, rate * x),
        "gdtrix": lambda rate, a, p: host.gammaincinv(a, p) / rate,
        "gdtria": lambda p, a, x: host.gammaincinv(a, p) / x,
        "pdtr": lambda k, mean: host.gammaincc(ops.floor(k) + 1, mean),
        "pdtrc": lambda k, mean: host.gammainc(ops.floor(k) + 1, mean),
        "pdtri": lambda k, p: host.gammainccinv(whole(k) + 1, p),
        "fdtr": _snedecor,
        "fdtrc": lambda m, n, x: -_snedecor(m, n, x),
        "fdtri": _snedecor_quantile,
        "bdtr": _binomial(host.betaincc),
        "bdtrc": _binomial(host.betainc),
        "bdtri": _binomial(host.betainccinv),
        "nbdtr": lambda k, n, p: host.betainc(whole(n), whole(k) + 1, p),
        "nbdtrc": lambda k, n, p: host.betaincc(whole(n), whole(k) + 1, p),
        "nbdtri": lambda k, n, p: host.betaincinv(whole(n), whole(k) + 1, p),
    }
)
