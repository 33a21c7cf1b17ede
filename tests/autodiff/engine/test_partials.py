"""Each elementwise partial against SymPy's derivative, also far out in the tails."""

import numpy as np
import pytest

from autodiff.engine.reverse import vjp_region
from autodiff.engine.rules import RULES
from lowering.runtime.back_ends import Executable
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Tensor, Trait

sp = pytest.importorskip("sympy")

a, b = sp.symbols("a b", real=True)
ANYWHERE = [-30.0, -2.5, -0.3, 1e-9, 0.7, 22.0]
POSITIVE = [1e-12, 0.3, 2.5, 1e9]
UNIT = [-1 + 2**-40, -0.4, 1e-9, 0.9, 1 - 2**-30]
HUGE = [-1e180, 1e170]

FORMULAS = {
    ops.add: (a + b, ANYWHERE),
    ops.subtract: (a - b, ANYWHERE),
    ops.multiply: (a * b, ANYWHERE),
    ops.strong_multiply: (a * b, ANYWHERE),
    ops.divide: (a / b, ANYWHERE + HUGE),
    ops.strong_divide: (a / b, ANYWHERE),
    ops.negate: (-a, ANYWHERE),
    ops.power: (a**b, POSITIVE[:3]),
    ops.maximum: (sp.Max(a, b), ANYWHERE),
    ops.minimum: (sp.Min(a, b), ANYWHERE),
    ops.absolute: (sp.Abs(a), ANYWHERE),
    ops.sqrt: (sp.sqrt(a), POSITIVE),
    ops.rsqrt: (1 / sp.sqrt(a), POSITIVE),
    ops.bessel_i0e: (sp.besseli(0, a) * sp.exp(-a), [1e-12, 0.3, 2.5, 7.9, 22.0]),
    ops.bessel_i1e: (sp.besseli(1, a) * sp.exp(-a), [1e-12, 0.3, 2.5, 7.9, 22.0]),
    ops.cbrt: (sp.cbrt(a), POSITIVE),
    ops.hypot: (sp.sqrt(a**2 + b**2), ANYWHERE + HUGE),
    ops.exp: (sp.exp(a), ANYWHERE),
    ops.exp2: (2**a, ANYWHERE),
    ops.expm1: (sp.exp(a) - 1, ANYWHERE),
    ops.log: (sp.log(a), POSITIVE),
    ops.log2: (sp.log(a, 2), POSITIVE),
    ops.log10: (sp.log(a, 10), POSITIVE),
    ops.log1p: (sp.log(1 + a), POSITIVE),
    ops.logaddexp: (sp.log(sp.exp(a) + sp.exp(b)), ANYWHERE),
    ops.logistic: (1 / (1 + sp.exp(-a)), ANYWHERE),
    ops.sin: (sp.sin(a), ANYWHERE),
    ops.cos: (sp.cos(a), ANYWHERE),
    ops.tan: (sp.tan(a), ANYWHERE),
    ops.asin: (sp.asin(a), UNIT),
    ops.acos: (sp.acos(a), UNIT),
    ops.atan: (sp.atan(a), ANYWHERE),
    ops.atan2: (sp.atan2(a, b), ANYWHERE + HUGE),
    ops.sinh: (sp.sinh(a), ANYWHERE),
    ops.cosh: (sp.cosh(a), ANYWHERE),
    ops.tanh: (sp.tanh(a), ANYWHERE),
    ops.sech_squared: (1 / sp.cosh(a) ** 2, ANYWHERE),
    ops.asinh: (sp.asinh(a), ANYWHERE + HUGE),
    ops.acosh: (sp.acosh(a), [1 + 2**-40, 2.5, 1e170]),
    ops.atanh: (sp.atanh(a), UNIT),
    ops.erf: (sp.erf(a), ANYWHERE),
    ops.erfc: (sp.erfc(a), ANYWHERE),
    ops.erf_inv: (sp.erfinv(a), [-0.4, 1e-9, 0.9]),
    ops.ndtri: (sp.sqrt(2) * sp.erfinv(2 * a - 1), [0.01, 0.4, 0.9]),
    ops.ndtri_exp: (sp.sqrt(2) * sp.erfinv(2 * sp.exp(a) - 1), [-4.0, -0.5, -0.01]),
    ops.lgamma: (sp.loggamma(a), [-2.5, *POSITIVE]),
    ops.digamma: (sp.digamma(a), [-20.3, -2.5, *POSITIVE]),
}
# These have no closed form for SymPy; the registry test holds them to finite differences.
STRUCTURAL = {ops.remainder, ops.next_after, ops.polygamma, ops.select, ops.convert}
STRUCTURAL |= {ops.real, ops.imag, ops.make_complex, ops.zeta, ops.reduce_precision}


def test_every_elementwise_rule_has_a_formula():
    # SciPy's kernels are held to finite differences, with the rest of `scipy.special`.
    own = {op for op in RULES if op.has(Trait.ELEMENTWISE) and not op.has(Trait.HOST)}
    assert own == FORMULAS.keys() | STRUCTURAL


@pytest.mark.parametrize("op", FORMULAS, ids=str)
def test_partials(op):
    formula, points = FORMULAS[op]
    symbols = sorted(formula.free_symbols, key=str)
    grids = [grid.ravel() for grid in np.meshgrid(*[points] * len(symbols))]
    types = [Tensor(grid.shape, dtypes.float64) for grid in grids]
    with Builder():
        adjoint = vjp_region(Builder().build(types, op.emit), [0])
    inputs = [*grids, np.ones_like(grids[0])]
    _, *partials = Executable(adjoint, [None] * len(inputs)).run(inputs, ())[0]
    for symbol, got in zip(symbols, partials, strict=True):
        exact = [
            dict(zip(symbols, (sp.Float(x, 60) for x in at), strict=True))
            for at in zip(*grids, strict=True)
        ]
        expected = [float(formula.diff(symbol).subs(at).evalf(60)) for at in exact]
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-300)
