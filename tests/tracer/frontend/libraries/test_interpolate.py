"""`scipy.interpolate`, against SciPy's values and finite differences."""

import numpy as np
import pytest
from scipy import interpolate
from scipy.interpolate import (
    Akima1DInterpolator,
    BSpline,
    CubicSpline,
    PchipInterpolator,
    PPoly,
    RBFInterpolator,
    RectBivariateSpline,
    RegularGridInterpolator,
    interp1d,
    make_interp_spline,
)
from scipy.sparse.linalg import spsolve

import autodiff as ad
from tests.support.references import assert_same, finite_differences, wave
from tests.support.rules import (
    check_mistake,
    check_rule,
    check_values,
    interpreted,
)

RNG = np.random.default_rng(1)
X, Y = np.array([0, 0.7, 1.5, 2.0, 3.1, 4.0, 4.6]), RNG.normal(size=7)
AT, BEYOND = np.array([0.3, 1.9, 4.4]), np.array([[-0.4, 0.9], [3.3, 5.2]])
TABLE, CUBE, SHUFFLE = RNG.normal(size=(7, 6)), RNG.normal(size=(2, 7, 3)), RNG.permutation(7)
GRID, POINTS = (X, X[:6] / 2), np.array([[0.3, 0.2], [2.9, 1.3], [4.4, 1.9]])
SITES, KNOTS = RNG.uniform(size=(7, 2)), np.array([0, 0, 0, 0, 1.7, 4.6, 4.6, 4.6, 4.6])
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic"]
KINDS += ["cubic", 5]
ENDS = ["not-a-knot", "natural", "clamped", ((1, 0.5), (2, -1.0)), ("natural", "not-a-knot")]
KERNELS = ["linear", "thin_plate_spline", "cubic", "quintic", "multiquadric", "gaussian"]
KERNELS += ["inverse_multiquadric", "inverse_quadratic"]
CUBIC, SPLINE, TCK = CubicSpline(X, Y), make_interp_spline(X, Y), interpolate.splrep(X, Y, s=0.5)
SMOOTH, SURFACE = interpolate.UnivariateSpline(X, Y, s=0.3), RectBivariateSpline(*GRID, TABLE)
STEPS = [interp1d(X, Y, kind, bounds_error=False) for kind in KINDS]
ON_GRID, RADIAL = RegularGridInterpolator(GRID, TABLE, "cubic"), RBFInterpolator(SITES, Y + 1j)


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


def calculus(s, at):
    a, b = at.ravel()[0], at.ravel()[-1]
    return s(at), s.derivative()(at, 1), s.antiderivative(2).c, s.integrate(b, a)


def fitpack_calculus(s, at):
    return s(at, 1), s.derivative()(at), s.antiderivative().get_coeffs(), s.integral(*at[:, 0])


def fitpack_functions(tck, at):
    others = interpolate.splder(tck), interpolate.splantider(tck)
    modes = [interpolate.splev(at, tck, *mode) for mode in [(0, 1), (0, 3), (1, 3)]]
    return modes, others, interpolate.splint(0.1, at[0, 1], tck)


def surface(s, at):
    return s(AT, at[:, 1]), s.ev(*at.T, dx=1), s(9, 1, grid=False), s.integral(*at[:2].T.ravel())


def on_grid(method, **options):
    def f(x, values, at):
        return RegularGridInterpolator((x, GRID[1]), values, method, **options)(at)

    return f, X, TABLE, POINTS


# A function, and its arguments. The suite differentiates the delicate ones, and `make fuzz` all.
CASES = {
    **{
        f"interp1d {kind}": (
            lambda x, y, at, kind=kind: interp1d(x, y, kind, 1, fill_value="extrapolate")(at),
            X[SHUFFLE],
            CUBE,
            BEYOND,
        )
        for kind in KINDS
    },
    "fill": (lambda y, a: interp1d(X, y, bounds_error=False, fill_value=(a, 2))(BEYOND), Y, 0.3),
    "constant interp1d": (lambda at: [f(at) for f in STEPS], BEYOND),
    "one point": (lambda y, at: interp1d(X, y)(at), Y, 1.2),
    "cubic": (lambda x, y, at: calculus(CubicSpline(x, y), at), X, Y, BEYOND),
    "ends": (lambda y: [CubicSpline(X, y, bc_type=end).c for end in ENDS], Y),
    "traced ends": (lambda a: CubicSpline(X, Y, bc_type=((2, a), (1, a))).c, 0.4),
    "few points": (lambda y: [CubicSpline(X[:n], y[:n], 0, e).c for n in (2, 3) for e in ENDS], Y),
    "axis": (lambda y: calculus(CubicSpline(X, y, -2, extrapolate=False), BEYOND), CUBE),
    "complex": (lambda y: CubicSpline(X, y)(AT), Y + 1j * X),
    "periodic": (
        lambda x, y, at: calculus(CubicSpline(x, closed(y), bc_type="periodic"), 3.1 * at),
        X,
        Y,
        BEYOND,
    ),
    "short periods": (
        lambda y: [CubicSpline(X[:n], closed(y[:n]), 0, "periodic").c for n in (2, 3, 4)],
        Y,
    ),
    "constant cubic": (lambda at: calculus(CUBIC, at), BEYOND),
    "pchip": (lambda x, y: calculus(PchipInterpolator(x, y, axis=1), BEYOND), X, CUBE),
    "pchip_interpolate": (lambda y: interpolate.pchip_interpolate(X, y, AT, der=[0, 1]), Y),
    "akima": (
        lambda x, y: [Akima1DInterpolator(x, y, method=m)(BEYOND) for m in ("akima", "makima")],
        X,
        TABLE,
    ),
    "hermite": (lambda y, d: interpolate.CubicHermiteSpline(X, y, d)(AT), Y, X),
    "descending": (lambda c, x: calculus(PPoly(c, x), BEYOND), TABLE[:3], X[::-1].copy()),
    "ppoly axis": (lambda c: PPoly(c, X[:4], axis=1)(AT), CUBE),
    "bspline": (lambda t, c, at: calculus(BSpline(t, c, 2), at), X, TABLE[:4], BEYOND),
    "bounded bspline": (lambda c: calculus(BSpline(KNOTS, c, 3, False, 1), BEYOND), CUBE),
    "constant bspline": (lambda at: [calculus(SPLINE, at), interpolate.splev(at, SPLINE)], BEYOND),
    "degrees": (lambda x, y: [make_interp_spline(x, y, k)(BEYOND) for k in range(6)], X, Y),
    "bspline ends": (lambda y: make_interp_spline(X, y, bc_type=([(1, y[0])], "natural")).c, TABLE),
    "given knots": (lambda y: make_interp_spline(X[[0, 1, 3, 4, 6]], y, t=KNOTS).c, Y[:5]),
    **{
        f"periodic of degree {k}": (
            lambda x, y, k=k: calculus(
                make_interp_spline(x, closed(y), k, None, "periodic"), BEYOND
            ),
            X,
            Y,
        )
        for k in (2, 3, 4, 5)
    },
    "least squares": (lambda y, w: interpolate.make_lsq_spline(X, y, KNOTS, w=w).c, TABLE, X + 1),
    "splrep": (lambda x, y: fitpack_functions(interpolate.splrep(x, y, k=2), BEYOND), X, Y),
    "periodic splrep": (lambda y: interpolate.splev(AT, interpolate.splrep(X, y, per=1)), Y),
    "constant tck": (lambda at: fitpack_functions(TCK, at), BEYOND),
    "interpolated": (
        lambda y: fitpack_calculus(
            interpolate.InterpolatedUnivariateSpline(X, y, k=2, ext="const"), BEYOND
        ),
        Y,
    ),
    "unsmoothed": (lambda y: interpolate.UnivariateSpline(X, y, s=0).get_coeffs(), Y),
    "constant smoothed": (lambda at: fitpack_calculus(SMOOTH, at), BEYOND),
    "surface": (lambda x, z: surface(RectBivariateSpline(x, GRID[1], z, ky=2), POINTS), X, TABLE),
    "constant surface": (lambda at: surface(SURFACE, at), POINTS),
    **{
        f"grid {method}": on_grid(method)
        for method in ("linear", "nearest", "pchip", "cubic_legacy")
    },
    **{
        f"grid {method}": on_grid(method, solver=spsolve)
        for method in ("slinear", "cubic", "quintic")
    },
    "descending grid": (
        lambda x, v, at: RegularGridInterpolator((x, X), v, bounds_error=False, fill_value=None)(
            (at, AT[:, None, None])
        ),
        -X[:2],
        CUBE,
        BEYOND,
    ),
    "constant grid": (lambda at: [ON_GRID(at, nu=(1, 0)), ON_GRID(at[0], "linear")], POINTS),
    "interpn": (
        lambda v, at: [
            interpolate.interpn(GRID, v, at, m, False, 7.0) for m in ("linear", "splinef2d")
        ],
        TABLE,
        POINTS * 1.1,
    ),
    "tensor product": (
        lambda c, at: interpolate.NdBSpline((KNOTS, X), c, (3, 1), extrapolate=False)(at),
        TABLE[:5, :5],
        POINTS,
    ),
    "kernels": (
        lambda y, d, e: [RBFInterpolator(y, d, None, 0.1, k, e)(POINTS / 4) for k in KERNELS],
        SITES,
        TABLE,
        1.3,
    ),
    "curve": (
        lambda p: [interpolate.splprep(p.T, s=0), interpolate.splprep(closed(p).T, s=0, per=1)],
        SITES,
    ),
    "fitted": (
        lambda y, t: [
            interpolate.splrep(X, y, t=t),
            interpolate.LSQUnivariateSpline(X, y, t, X + 1).get_residual(),
        ],
        Y,
        AT[1:2],
    ),
    "all derivatives": (lambda at: SMOOTH.derivatives(at), 1.2),
    "scattered": (
        lambda v, at: [
            interpolate.griddata(SITES, v, (at, 0.45), m, 3.0, True) for m in ("linear", "nearest")
        ],
        TABLE,
        AT / 4,
    ),
    "radial": (lambda d: RBFInterpolator(SITES, d)(POINTS), Y),
    "constant radial": (lambda at: RADIAL(at), POINTS),
}
DELICATE = ["interp1d linear", "traced ends"]
VARIANTS = [
    "interp1d n",
    "interp1d s",
    "interp1d z",
    "interp1d q",
    "interp1d 5",
    "constant interp1d",
    "axis",
    "few points",
    "short",
    "constant cubic",
    "constant bspline",
    "constant tck",
    "constant smoothed",
    "constant surface",
    "bounded",
    "degrees",
    "periodic of",
    "grid quintic",
    "grid slinear",
    "grid cubic_",
    "descending",
    "kernels",
]
"""The beginnings of the names that only `make fuzz` runs."""
PACKAGE = "tracer.frontend.scipy.interpolate"
SPECIAL = np.array([*X, *(X[1:] + X[:-1]) / 2, -1, 9, np.nan])
FLAT, HOLED = np.array([0, 0, 1, 1, 1, 2, 0.0]), np.where(X == 2, np.nan, Y)
EDGES = {
    "at the points": (lambda at: [f(at) for f in STEPS], SPECIAL),
    "at the breaks": (lambda at: [CUBIC(at, 3), CUBIC(at, 4), SPLINE(at, 3, False)], SPECIAL),
    "flat": (lambda y: [f(X, y).c for f in (PchipInterpolator, Akima1DInterpolator)], FLAT),
    "missing data": (lambda y: [interp1d(X, y, kind)(AT) for kind in ("linear", "cubic")], HOLED),
    "beside missing data": (lambda y: interp1d(X, y)(X), HOLED),
    "repeated points": (lambda y: interp1d([0, 1, 1, 2, 3, 4, 4], y)([0.5, 1, 4]), Y),
    "no points": (lambda y: [CubicSpline(X, y)([]), interp1d(X, y)([])], Y),
    "single precision": (
        lambda y: [interp1d(np.float32(X), y)(np.float32(1)), CubicSpline(X, y)(1)],
        np.float32(Y),
    ),
    "grid": (
        lambda at: [interpolate.interpn([X], Y, at, m, False) for m in ("linear", "nearest")],
        SPECIAL,
    ),
    "usual solver": (lambda v: RegularGridInterpolator(GRID, v, "cubic")(POINTS), TABLE),
}
MISTAKES = {
    "out of range": (lambda at: interp1d(X, Y)(at), BEYOND),
    "off the grid": (lambda at: ON_GRID(at), 2 * POINTS),
    "unsorted": (lambda x: CubicSpline(x, Y)(1), X[SHUFFLE]),
    "not finite": (lambda y: PchipInterpolator(X, y)(1), HOLED),
    "not periodic": (lambda y: CubicSpline(X, y, bc_type="periodic")(1), Y),
    "lengths": (lambda y: make_interp_spline(X[1:], y)(1), Y),
    "too few": (lambda y: interp1d(X[:3], y, "cubic")(1), Y[:3]),
    "ends": (lambda y: CubicSpline(X, y, bc_type="free")(1), Y),
    "mode": (lambda at: SMOOTH(at, ext="raise"), BEYOND),
}


@pytest.mark.breadth
def test_values_of_every_function():
    check_values({k: x for k, x in CASES.items() if not k.startswith(tuple(VARIANTS))}, PACKAGE)


@pytest.mark.parametrize(
    "name", [x if x in DELICATE else pytest.param(x, marks=pytest.mark.exhaustive) for x in CASES]
)
def test_derivatives(name):
    check_rule(*CASES[name])


@pytest.mark.parametrize("name", EDGES)
def test_edges(name):
    f, *args = EDGES[name]
    assert_same(interpreted(f, *args)(*args), f(*args))


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_as_in_scipy(name):
    check_mistake(*MISTAKES[name])


def test_smoothing_is_refused():
    with pytest.raises(ad.TracingError, match="smoothing spline"):
        ad.gradient(lambda y: interpolate.UnivariateSpline(X, y)(1.0), Y)


def test_a_spline_that_is_kept_is_scipys_own():
    kept = []

    def f(y):
        kept[:] = CubicSpline(X, y), interp1d(X, y, "previous")
        return y.sum()

    ad.gradient(f, Y)
    assert_same([kept[0].roots(), kept[1](AT)], [CUBIC.roots(), STEPS[3](AT)])


def test_splines_in_a_compiled_loop():
    def f(y, t):
        for _ in range(100):
            rate = CubicSpline(X, y)(t) + interp1d(X, Y)(1.0)
            t, y = t + 0.005 * rate, y * 0.99
        return t

    found = ad.compile(lambda *xs: ad.gradient(f, *xs))(Y, 1.0)
    for got, expected in zip(found, finite_differences(f, (Y, 1.0)), strict=True):
        np.testing.assert_allclose(got, expected, 1e-6, 1e-8)


def test_objects_see_later_writes_to_the_arrays_that_they_keep():
    def f(c):
        table, blank = np.outer(c[:2], c), np.zeros(6)
        curves = (
            interpolate.BSpline(np.arange(10.0), c, 3),
            interpolate.make_interp_spline(np.arange(6.0), c, k=1),
            interpolate.PPoly(table, np.arange(7.0)),
            interpolate.BSpline(np.arange(10.0) + c[0] / 9, blank, 3),
            CubicSpline(np.arange(6.0), c),
        )
        c[3] = table[1, 3] = blank[2] = c[0] ** 2
        return [curve(3.4) for curve in curves]

    check_rule(f, wave(6), order=1)


def test_debug_nans_overlooks_a_fill_value_that_is_not_used():
    with ad.with_config(debug_nans=True):
        slope = ad.grad(lambda y: interpolate.interp1d([0, 2], y)(0.5))
        assert_same(interpreted(slope, np.ones(2))(np.ones(2)), np.array([0.75, 0.25]))


@pytest.mark.parametrize("is_overlaid", [True, False])
def test_compiled_code_that_gets_a_stand_in_is_explained(is_overlaid):
    with (
        ad.with_config(overlay_zygote_calls=is_overlaid),
        pytest.raises(ad.TracingError, match=r"(?s)test_interpolate\.py.*roots.*host_call"),
    ):
        ad.gradient(lambda y: CubicSpline(np.arange(6), y).roots().sum(), wave(6))
