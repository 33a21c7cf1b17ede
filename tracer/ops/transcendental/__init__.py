"""Special functions that StableHLO lacks, as calls of SciPy on the host.

They work in double precision. A degree or an order keeps its own dtype beside a complex argument.
An op named `..._partial` is a derivative in the parameters, `orders` times in each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.ir import Op, Tensor, Trait, op, require
from tracer.ops.transcendental import quadrature, series

_TRAITS = Trait.ELEMENTWISE, Trait.HOST, Trait.SLOW


def _promoted(*operands: Tensor, **attrs: Any) -> Tensor:
    require(len({x.shape for x in operands}) == 1, "the operands must have one shape")
    return Tensor(operands[0].shape, np.result_type(dtypes.float64, *(x.dtype for x in operands)))


def _declare(name: str, evaluate: Callable[..., Any] | None = None) -> Op:
    """By default it is SciPy's function of that name."""
    return op(f"ad.special.{name}", evaluate or getattr(special, name), *_TRAITS)(_promoted)


def _each(names: str) -> list[Op]:
    return [_declare(name) for name in names.split()]


def _results(function: str, names: str) -> list[Op]:
    """An op for each result of a function that has several. For `scale`, see `_scaled`."""

    def result(place: int) -> Callable[..., Any]:
        return lambda z, scale=None: getattr(special, function)(z)[place]

    return [_declare(name, result(place)) for place, name in enumerate(names.split())]


def _scaled(name: str) -> Op:
    """A function times `exp(-scale)`. With that as a last operand, the op is holomorphic."""
    return _declare(name, lambda *xs: getattr(special, name)(*xs[:-1]))


def _with_real_parameters(name: str) -> Op:
    """Beside a complex argument they are cast too, so that their slopes can be complex."""
    return _declare(name, lambda *xs: getattr(special, name)(*map(np.real, xs[:-1]), xs[-1]))


class Call(NamedTuple):
    name: str
    keywords: tuple[tuple[str, Hashable], ...] = ()
    place: int | None = None
    """Which result, if there are several."""


def _look_up(*operands: NDArray, call: Call, dtype: DType) -> Any:
    result = getattr(special, call.name)(*operands, **dict(call.keywords))
    return np.reshape(result if call.place is None else result[call.place], operands[0].shape)


@op("ad.special.value", _look_up, *_TRAITS)
def value(*operands: Tensor, call: Call, dtype: DType) -> Tensor:
    """Any function of SciPy's, with no derivative."""
    return Tensor(_promoted(*operands).shape, dtype)


def _zeta(s: NDArray, q: NDArray) -> Any:
    if q.dtype.kind == "c":
        return series.complex_zeta(s, q)
    return np.where((s < 1) & (q == 1), special.zeta(s), special.zeta(s, q))


gammainc, gammaincc, gammaincinv, gammainccinv = _each(
    "gammainc gammaincc gammaincinv gammainccinv"
)
betainc, betaincc, betaincinv, betainccinv = _each("betainc betaincc betaincinv betainccinv")
stdtr, stdtrit, chndtr, chndtrix, owens_t = _each("stdtr stdtrit chndtr chndtrix owens_t")
gammainc_partial = _declare("gammainc_partial", quadrature.gammainc)
betainc_partial = _declare("betainc_partial", quadrature.betainc)
"""Of `(a, b, x, 1 - x)`. The last only lends its precision, and has no derivative of its own."""

erf, erfc, erfi, erfcx, dawsn, wofz = _each("erf erfc erfi erfcx dawsn wofz")
wofz_partial = _declare("wofz_partial", series.wofz)
gamma, loggamma, digamma = _each("gamma loggamma digamma")
zeta, zeta_partial = _declare("zeta", _zeta), _declare("zeta_partial", series.zeta)

exp1, expi, expn, spence, wrightomega = _each("exp1 expi expn spence wrightomega")
lambertw = _declare("lambertw")
si, ci = _results("sici", "si ci")
shi, chi = _results("shichi", "shi chi")
fresnel_s, fresnel_c = _results("fresnel", "fresnel_s fresnel_c")

jv, yv, iv, kv, kve, yn, kn = _each("jv yv iv kv kve yn kn")
jve, yve, ive = map(_scaled, ("jve", "yve", "ive"))
ive_partial = _declare("ive_partial", quadrature.ive)
kve_partial = _declare("kve_partial", quadrature.kve)
j0, j1, y0, y1, k0, k1, k0e, k1e = _each("j0 j1 y0 y1 k0 k1 k0e k1e")
hankel1, hankel2, hankel1e, hankel2e = _each("hankel1 hankel2 hankel1e hankel2e")
spherical_jn, spherical_yn = _each("spherical_jn spherical_yn")
spherical_in, spherical_kn = _each("spherical_in spherical_kn")
struve, modstruve = _each("struve modstruve")
ai, aip, bi, bip = _results("airy", "ai aip bi bip")
aie, aipe, bie, bipe = _results("airye", "aie aipe bie bipe")

ellipk, ellipkm1, ellipe, ellipkinc, ellipeinc = _each("ellipk ellipkm1 ellipe ellipkinc ellipeinc")
carlson = _declare("carlson", quadrature.carlson)
amplitude = _declare("ellipj", lambda u, m: special.ellipj(u, m)[3])

hyp0f1, hyp1f1, hyp2f1 = map(_with_real_parameters, ("hyp0f1", "hyp1f1", "hyp2f1"))
hypergeometric_partial = _declare("hypergeometric_partial", series.hypergeometric)
"""Its `orders` include one for the argument."""
hyperu = _declare("hyperu")

eval_legendre, eval_chebyt, eval_chebyu = _each("eval_legendre eval_chebyt eval_chebyu")
eval_gegenbauer, eval_jacobi = _each("eval_gegenbauer eval_jacobi")
eval_laguerre, eval_genlaguerre = _each("eval_laguerre eval_genlaguerre")
eval_hermite, eval_hermitenorm = _each("eval_hermite eval_hermitenorm")
sph_legendre_p = _declare("sph_legendre_p", lambda *xs: special.sph_legendre_p(*xs)[0])
