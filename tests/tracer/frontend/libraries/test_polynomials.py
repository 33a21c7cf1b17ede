"""`np.poly1d` and `numpy.polynomial`."""

import numpy as np
import pytest
from numpy.polynomial import (
    Chebyshev,
    Hermite,
    Laguerre,
    Legendre,
    Polynomial,
    chebyshev,
    legendre,
    polyutils,
)

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import check_rule, implementations_reached, interpreted, registered_by
from tracer.frontend.numpy.bases import BASES

C, U, GRID = wave(4), wave(3, phase=2), np.linspace(-1, 1, 6)


def by_functions(basis, c, u):
    f = basis.function
    arithmetic = f("mul")(c, u), f("mulx")(c), f("div")(c, u), f("fromroots")(u), f("line")(*u[:2])
    calculus = f("val")(u, c), f("der")(c, 2, u[0]), f("int")(c, 1, [u[1]], u[2], u[0])
    roots = f("companion")(c), f("roots")(u) + 0j
    found = arithmetic, calculus, roots, f("fit")(c, c**3, 1), polyutils.trimseq(c)
    if basis.prefix == "poly":
        return found, polyutils.mapdomain(c, u[:2], [0, 1]), polyutils.mapparms(u[:2], [0, 1])
    return found, f("2poly")(c), getattr(basis.module, f"poly2{basis.prefix}")(c)


def by_methods(c, u):
    p, q = Legendre(c, [0, 2 + u[0]]), Legendre(u, [0, 2 + u[0]])
    series = p * q - 1 + u[0] * q, p % q, q**2, p.deriv(), q.integ(2, [u[1]], u[2]), q(q)
    return [x.coef for x in (*series, p.convert(kind=Polynomial))], p(u), Hermite([1, 2])(c)


def in_several_dimensions(c, u):
    table = np.outer(c, u)
    values = chebyshev.chebval2d(u, -u, table), legendre.leggrid2d(u, c, table)
    return values, chebyshev.chebvander2d(u, -u, [1, 2]), legendre.legint(table, axis=1)


def fitted(c, u):
    x, y = GRID * u[0], np.polyval(c, GRID)
    p, status = Chebyshev.fit(x, y, [0, 2], [x[0], x[-1]], w=2 + GRID, full=True)
    return p.convert().coef, status, Chebyshev.interpolate(lambda x: np.exp(u[1] * x), 3).coef


def by_poly1d(c, u):
    p, q = np.poly1d(c), np.poly1d([0, u[0], 2.0])
    found = p * q + 1 - q / u[1], *(p / q), q**2, q(q), p.deriv(), np.polyint(q), np.poly1d(u, True)
    return [x.coeffs for x in found], p(u), np.poly1d([1, 2])(u[0]), np.asarray(p), p.roots + 0j


def of_high_degree(c, u):
    p = Legendre(np.resize(c, 15))
    return (p * p)(u / 2), Laguerre.fromroots(np.resize(u, 14)).coef / 1e12


def test_every_function_of_every_basis():
    with implementations_reached() as reached:
        for basis in BASES:

            def f(c, u, basis=basis):
                return (
                    by_functions(basis, c, u),
                    Polynomial(c)(Polynomial(u)).coef,
                    (-Hermite(c)).coef,
                )

            assert_same(interpreted(f, C, U)(C, U), f(C, U))
    registered = registered_by("tracer.frontend.numpy.series")
    assert not [key for key, x in registered.items() if x not in reached]


@pytest.mark.breadth
@pytest.mark.parametrize(
    "f", [by_methods, in_several_dimensions, fitted, by_poly1d, of_high_degree]
)
def test_value_and_derivatives(f):
    check_rule(f, C, U, order=1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis.prefix)
def test_second_derivatives(basis):
    check_rule(lambda c, u: by_functions(basis, c, u), C, U, slope_tolerance=1e-5)


def test_a_last_coefficient_of_zero_keeps_its_derivative():
    def f(c):
        return (Chebyshev(c) * Chebyshev([1, 2]))(0.3) + (np.poly1d(c) + 1)(0.3)

    expected = [f(unit) - f(0 * unit) for unit in np.eye(4)]
    np.testing.assert_allclose(ad.gradient(f, np.zeros(4))[0], expected)


def test_roots_at_zero_come_last():
    for p in (np.array([1, 0.3, -1.7, 0]), np.array([1, 0.3, 1.7, 0.3, -1.7, 0])):
        check_rule(lambda p: np.roots(p) + 0j, p[:-1], order=1)
        assert_same(interpreted(np.roots, p)(p) + 0j, np.roots(p) + 0j)
    check_rule(lambda x: np.roots([0, 1, x, -2, 0, 0]) + 0j, 0.3)


def test_roots_need_the_true_degree():
    p = np.array([0.0, 1.0, 2.0])
    assert_same(ad.withgradient(lambda p: (p[0], np.roots(p)), p).val[1] + 0j, np.roots(p) + 0j)
    with pytest.raises(ValueError, match="leading coefficient"):
        interpreted(np.roots, p)(p)


def test_series_in_a_compiled_loop_under_vmap():
    def f(c):
        x = c[0]
        for _ in range(100):
            x = np.sin((Polynomial(c) * Polynomial(c)).deriv()(x) / 9 + np.poly1d(c)(x) / 9)
        return x

    rows = np.stack([C, -C])
    assert_same(ad.compile(ad.vmap(f))(rows), np.array([f(c) for c in rows]))
    assert ad.code_hlo(f, C, optimize=False).count("stablehlo.sine") == 1


def test_real_roots_have_numpys_dtype_outside_compile():
    def f(c):
        return [np.roots(c), *(basis.function("roots")(c) for basis in BASES)]

    c = np.array([-9.0, 0.5, 1.0])
    with ad.with_config(overlay_zygote_calls=False):
        assert_same(ad.pullback(f, c)[0], f(c))
