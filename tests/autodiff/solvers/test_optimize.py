"""SciPy's root finders and minimisers, against its values and against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import elementwise
from scipy.sparse import linalg

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import check_rule, interpreted

X = np.array([0.4, 1.1, 0.7])
T = np.linspace(0, 3, 8)
COUPLING = np.array([[1, -0.9], [-0.9, 1]])


def cubic(t, x):
    return x[0] * t**3 + t - x[1]


def pair(z, x):
    return z[0] + z[1] ** 3 - x[0], z[1] - x[2] * z[0]


def with_its_jacobian(z, x):
    return pair(z, x), [[1, 3 * z[1] ** 2], [-x[2], 1]]


def bracketed(solver):
    return lambda x: solver(cubic, 0, 5 * x[2], args=(x,), xtol=1e-14)


ROOTS = {
    **{name: bracketed(getattr(optimize, name)) for name in ("brentq", "brenth", "bisect")},
    **{name: bracketed(getattr(optimize, name)) for name in ("ridder", "toms748")},
    "newton": lambda x: optimize.newton(
        lambda e: e - x[0] * math.sin(e) - x[1], x[1], lambda e: 1 - x[0] * math.cos(e), tol=1e-14
    ),
    "each": lambda x: optimize.newton(lambda e: e - x[0] * np.sin(e) - T, T + 0.1, tol=1e-14),
    "complex": lambda x: optimize.newton(lambda z: z * z + x[0] * z + x[1], 1j, tol=1e-14),
    "root_scalar": lambda x: optimize.root_scalar(cubic, (x,), bracket=[0, 5], xtol=1e-14).root,
    "with slope": lambda x: (
        optimize.root_scalar(lambda t: (t**3 - x[0], 3 * t * t), x0=1, fprime=True).root
    ),
    "fsolve": lambda x: optimize.fsolve(pair, [1, 1], args=x, xtol=1e-13),
    "root": lambda x: optimize.root(with_its_jacobian, [1, 1], (x,), jac=True, tol=1e-13).x,
    "a list of args": lambda x: optimize.newton(lambda z, a: z * z - 2 * a, 1.0, args=[x[0]]),
    "fixed_point": lambda x: optimize.fixed_point(lambda z: np.sqrt(x / (z + 3)), x, xtol=1e-14),
    "elementwise": lambda x: (
        elementwise.find_root(lambda t, c: cubic(t, x) - c, (0, 9), args=(T.reshape(2, 4),)).x
    ),
    "nested": lambda x: optimize.brentq(
        lambda a: optimize.brentq(cubic, -9, 9, (a * x,), 1e-14) - x[2], 0.1, 9, xtol=1e-14
    ),
}


@pytest.mark.parametrize("f", ROOTS.values(), ids=ROOTS)
def test_a_root(f):
    check_rule(f, X)


AT_ONCE = {
    # At 2, each stops before it has taken a step that depends on `a`.
    "find_root": lambda a: elementwise.find_root(lambda t, a: t - a, (0, 4), args=(a,)).x,
    "find_minimum": lambda a: elementwise.find_minimum(lambda t: np.cosh(t - a), (0, 2, 4)).x,
    "diagbroyden": lambda a: optimize.diagbroyden(lambda t: np.sinh(a - t), [2.0])[0],
    "excitingmixing": lambda a: optimize.excitingmixing(lambda t: np.sinh(a - t), [2.0])[0],
    "linearmixing": lambda a: optimize.linearmixing(lambda t: np.sinh(a - t), [2.0])[0],
}


@pytest.mark.parametrize("f", AT_ONCE.values(), ids=AT_ONCE)
def test_a_solution_that_takes_no_step_has_the_slope_of_its_equation(f):
    assert_same(ad.value_and_grad(f)(2.0), (f(2.0), np.float64(1)), 1e-7)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.lsq_linear(a * COUPLING, [1, 2], (0, 1)).x,
        lambda a: optimize.linprog([a, 1], bounds=(0, 1)).x,
        lambda a: optimize.fmin_cobyla(lambda t: (t[0] - a) ** 2, [2.0], [lambda t: t[0]]),
        lambda a: linalg.qmr(a * COUPLING, np.ones(2))[0],
        lambda a: linalg.lobpcg(a + np.diag(np.arange(9.0)), np.ones((9, 1)), maxiter=99)[0],
    ],
    ids=["lsq_linear", "linprog", "fmin_cobyla", "qmr", "lobpcg"],
)
@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_an_iteration_with_no_rule_is_not_differentiated(solve):
    with pytest.raises(ad.TracingError, match=r"(?s)test_optimize\.py.*ad\.implicit"):
        ad.gradient(lambda a: solve(a).sum(), 2.0)
    held = ad.grad(lambda a: a * solve(ad.stop_gradient(a)).sum())(2.0)
    assert_same(held, solve(2.0).sum(), 1e-7)


def bowl(z, x):
    return np.cosh(z[0] - x[0]) + x[1] * (z[1] - z[0] * x[2]) ** 2


def line(t, a, b):
    return a + b * t


def fitted(x):
    design, data = np.stack([T**0, T * x[2]], 1) / (1 + T[:, None]), np.cos(x[0] * T) / (1 + T)
    p, (squares,), *_ = np.linalg.lstsq(design, data)
    return p, np.linalg.inv(design.T @ design) * squares / (len(T) - 2)


def misfit(p, x):
    return (line(T * x[2], *p) - np.cos(x[0] * T)) / (1 + T)


def in_a_box(x, **options):
    bounds = [(None, x[0] / 2), (-1, np.inf)]
    return optimize.minimize(bowl, [0, 0], (x,), bounds=bounds, **options).x


MINIMA = {
    # SciPy's call, and the same in closed form.
    "BFGS": (lambda x: optimize.minimize(bowl, [0, 0], x).x, lambda x: x[0] * np.r_[1, x[2]]),
    "simplex": (
        lambda x: optimize.fmin(bowl, [1, 1], (x,), disp=False),
        lambda x: x[0] * np.r_[1, x[2]],
    ),
    "value": (
        lambda x: optimize.minimize(lambda z: z @ z * x[0] + z @ x, x).fun,
        lambda x: -(x @ x) / (4 * x[0]),
    ),
    "bounded": (in_a_box, lambda x: x[0] / 2 * np.r_[1, x[2]]),
    "scalar": (
        lambda x: optimize.minimize_scalar(lambda t: np.exp(t) - x[1] * t).x,
        lambda x: np.log(x[1]),
    ),
    "at an end": (
        lambda x: optimize.minimize_scalar(lambda t: (t - x[1]) ** 2, bounds=(0, x[2])).x,
        lambda x: x[2],
    ),
    "tiny units": (
        lambda x: (
            1e9 * optimize.fminbound(lambda t: (1e9 * t - x[0]) ** 2, 0, 1e-6, xtol=1e-18, disp=0)
        ),
        lambda x: x[0],
    ),
    "near a bound, in small units": (
        lambda x: (
            1e4
            * optimize.least_squares(
                lambda z: COUPLING @ (1e4 * z - x[1::-1]), [1e-4, 1e-4], bounds=(0, np.inf)
            ).x
        ),
        lambda x: x[1::-1],
    ),
    "a global search": (
        lambda x: optimize.differential_evolution(bowl, [(0, 1)] * 2, [x], tol=0.1, rng=0).x,
        lambda x: x[0] * np.r_[1, x[2]],
    ),
    "least_squares": (
        lambda x: optimize.least_squares(misfit, [0, 0], args=(x,)).x,
        lambda x: fitted(x)[0],
    ),
    "leastsq": (lambda x: optimize.leastsq(misfit, [0, 0], x)[0], lambda x: fitted(x)[0]),
    "curve_fit": (
        lambda x: optimize.curve_fit(line, T * x[2], np.cos(x[0] * T), sigma=1 + T),
        fitted,
    ),
}


@pytest.mark.parametrize(("f", "exact"), MINIMA.values(), ids=MINIMA)
def test_a_minimum(f, exact):
    def derivatives(g):
        def loss(x):
            parts = y if isinstance(y := g(x), tuple) else [y]
            return sum(np.sum(part * wave(*np.shape(part))) for part in parts)

        return lambda x: (ad.grad(loss)(x), ad.hvp(loss, x, X), ad.pushforward(loss, x)(X))

    assert_same(interpreted(f, X)(X), f(X), 1e-7)
    assert_same(interpreted(derivatives(f), X)(X), interpreted(derivatives(exact), X)(X), 1e-6)


OTHERS = {
    "brute": lambda f: optimize.brute(f, [(0, 1)], Ns=3),
    "basinhopping": lambda f: optimize.basinhopping(f, [1], 1, rng=0).x,
    "dual_annealing": lambda f: optimize.dual_annealing(f, [(0, 1)], maxiter=2, rng=0).x,
    "shgo": lambda f: optimize.shgo(f, [(0, 1)]).x,
    "direct": lambda f: optimize.direct(f, [(0, 1)], len_tol=1e-3).x,
    "fmin_powell": lambda f: optimize.fmin_powell(f, [1], disp=False),
    "brent": optimize.brent,
    "golden": optimize.golden,
    "a bracket in an array": lambda f: optimize.minimize_scalar(f, np.r_[0.0, 1]).x,
    "newton_krylov": lambda f: optimize.newton_krylov(lambda z: f(z) - f(z + 0.2), [1.0]),
    "broyden1": lambda f: optimize.broyden1(lambda z: f(z) - f(z + 0.2), [1.0]),
}


@pytest.mark.breadth
@pytest.mark.parametrize("solve", OTHERS.values(), ids=OTHERS)
def test_another_interface(solve):
    def f(c):
        return np.sum(solve(lambda z: np.sum((z - c * c) ** 2)))

    value, slope = interpreted(ad.value_and_grad(f), 0.7)(0.7)
    assert (value, slope) == pytest.approx((f(0.7), 1.4))


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_loss(loss):
    def f(x):
        tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
        fit = optimize.least_squares(misfit, [0, 0], args=(x,), loss=loss, f_scale=0.01, **tight)
        return fit.cost

    check_rule(f, X, order=1)


def test_a_solver_may_give_up_very_near_the_minimum():
    """As BFGS often does, with a loss of precision."""

    def f(c):
        found = optimize.minimize(lambda z: 1e3 * (z[0] - c) ** 2, c + 1e-6, options={"maxiter": 0})
        return found.x[0], found.success

    (_, success), (slope,) = interpreted(lambda c: ad.withgradient(f, c), 0.7)(0.7)
    assert (success, slope) == (False, pytest.approx(1))


def test_a_root_in_a_compiled_loop_and_a_batch(compiles):
    def implicit_euler(k):
        y = 1.0
        for _ in range(40):
            y = optimize.brentq(lambda new: new - y + 0.1 * k * new, 0, 2, xtol=1e-15)  # noqa: B023
        return y

    for k in (X, 2 * X):
        assert_same(ad.vmap(ad.grad(implicit_euler))(k), -4 * (1 + 0.1 * k) ** -41)
    assert compiles() == 1


def test_scipys_error_can_be_caught():
    def f(c):
        try:
            return optimize.brentq(lambda t: t * t + c, 0, 5)
        except ValueError:
            return 7 * c

    assert (ad.grad(f)(1.0), ad.grad(f)(-4.0)) == pytest.approx((7, -0.25))
    with pytest.raises(ValueError, match="different signs"):
        ad.compile(lambda c: optimize.brentq(lambda t: t * t + c, 0, 5))(1.0)


def test_a_report_is_scipys():
    def report(x):
        _, r = optimize.brentq(cubic, 0, 5, (x,), full_output=True)
        fit = optimize.minimize(bowl, [0, 0], (x,), "Nelder-Mead")
        _, info, status, _ = optimize.fsolve(pair, [1, 1], (x,), full_output=True)
        return r.converged, r.iterations, fit.success, fit.nit, fit.nfev, info["nfev"], status

    assert ad.compile(report)(X) == report(X)


FAILING = {
    "no root": lambda x: optimize.fsolve(lambda z: z**2 + x[0], [1.0])[0],
    "a jump": lambda x: optimize.brentq(lambda t: t - x[0] + np.sign(t - x[0]), 0, 5),
    "a small jump": lambda x: optimize.brentq(lambda t: t - x[0] + np.sign(t - X[0]) / 1e3, 0, 5),
    "cut short": lambda x: optimize.minimize(bowl, [3, -3], (x,), options={"maxiter": 1}).x[0],
    "a valley": lambda x: optimize.least_squares(lambda p: p[0] * p[1] * T - x[0], [1, 2]).x[0],
    "a kink": lambda x: optimize.minimize_scalar(lambda t: abs(t - x[0])).x,
}


@pytest.mark.parametrize("f", FAILING.values(), ids=FAILING)
def test_a_failed_solve_has_no_gradient(f):
    with pytest.raises(ad.DifferentiationError, match="test_optimize"):
        interpreted(ad.grad(f), X)(X)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: in_a_box(x, constraints={"type": "eq", "fun": sum}), "`constraints`"),
        (lambda x: in_a_box(x, callback=print), "`callback`"),
        (lambda x: in_a_box(x, method="BFGS"), "ignores them"),
        (lambda x: optimize.minimize(bowl, [0, 0], (x,)).hess_inv, "`hess_inv`"),
    ],
)
def test_a_refusal(f, cause):
    with pytest.raises(ad.TracingError, match=cause):
        ad.jacobian(f, X)
