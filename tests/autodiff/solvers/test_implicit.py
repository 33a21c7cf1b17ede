"""`ad.implicit`, and what may be asked of a function that a solver calls."""

import numpy as np
import pytest
from scipy import optimize

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import check_rule


def bisected(c):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if middle**3 > c else (middle, high)
    return low


def cube_root(c):
    return ad.implicit(lambda z: z**3 - c, bisected(c))


def eagerly(f):
    return ad.with_config(overlay_zygote_calls=False)(f)


def test_a_bisection_has_no_slope_without_it():
    assert ad.grad(bisected)(8.0) == 0
    assert cube_root(8.0) == pytest.approx(2)


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile, eagerly])
def test_any_order_in_both_modes(mode):
    def forwards(f):
        return lambda c: ad.pushforward(f, c)(1.0)

    third = mode(ad.grad(forwards(ad.grad(cube_root))))(8.0)
    assert third == pytest.approx(10 / 27 * 8 ** (-8 / 3), rel=1e-12)


def test_it_batches_on_either_side_of_a_derivative():
    c = np.array([1.0, 8.0, 27.0])
    assert_same(ad.vmap(ad.grad(cube_root))(c), c ** (-2 / 3) / 3)
    assert_same(ad.grad(lambda c: ad.vmap(cube_root)(c).sum())(c), c ** (-2 / 3) / 3)


def test_a_solution_is_a_tree_and_need_not_be_holomorphic():
    def f(c):
        def residual(s):
            return s["z"] + 0.5 * np.conj(s["z"]) - c, s["r"] ** 2 - np.abs(s["z"]).sum()

        z = c.real / 1.5 + 2j * c.imag
        return ad.implicit(residual, {"z": z, "r": np.sqrt(np.abs(z).sum())})

    check_rule(f, wave(2, dtype=complex))


def test_a_foreign_solver_will_do():
    def f(c):
        plain = float(c)
        return ad.implicit(lambda z: z**3 - c, optimize.brentq(lambda z: z**3 - plain, 0, 4))

    with pytest.warns(ad.PerformanceWarning):
        assert ad.grad(f)(8.0) == pytest.approx(1 / 12)


def test_a_rough_solution_gets_an_accurate_slope():
    slope = ad.grad(lambda c: ad.implicit(lambda z: z**3 - c, 2.001))(8.0)
    assert slope == pytest.approx(1 / 12, rel=1e-6)


@pytest.mark.parametrize("coupling", [0, 1], ids=["elementwise", "coupled"])
def test_many_unknowns_need_no_matrix(coupling):
    def iterated(c, is_implicit):
        def step(z):
            return 0.4 * np.tanh(np.roll(z, coupling)) + c

        z = np.zeros_like(c)
        for _ in range(50):
            z = step(z)
        return np.sum((ad.implicit(lambda z: z - step(z), z) if is_implicit else z) ** 2)

    c = wave(3000)
    assert_same(ad.grad(iterated)(c, True), ad.grad(iterated)(c, False), 1e-9)
    assert ad.analyze(ad.grad(iterated), c, True).temp_bytes < 20 * c.nbytes


WITHOUT_A_DERIVATIVE = {
    "not a root": lambda c: ad.implicit(lambda z: z - c, 0.5),
    "flat": lambda c: ad.implicit(lambda z: z**2 - (c - 1), 0.0),
    "triple root": lambda c: ad.implicit(lambda z: (z - 1) ** 3 - (c - 1), 1 + 1e-9),
    "open unknown": lambda c: ad.implicit(
        lambda z: np.array([0.1, 0.3]) * (z[0] + z[1] / 7 - c), np.array([1.0, 0.0])
    )[0],
}


@pytest.mark.parametrize("f", WITHOUT_A_DERIVATIVE.values(), ids=WITHOUT_A_DERIVATIVE)
def test_a_bad_solution_never_has_a_finite_slope(f):
    with pytest.raises(ad.DifferentiationError, match=r"test_implicit.py.*singular"):
        ad.grad(f)(1.0)
    assert np.isnan(ad.pushforward(f, 1.0)(1.0))


def test_a_bad_solution_that_is_discarded_does_no_harm():
    assert ad.grad(lambda c: np.where(c > 5, WITHOUT_A_DERIVATIVE["flat"](c), 3 * c))(1.0) == 3


def test_the_residual_must_fit_the_solution():
    with pytest.raises(ValueError, match="2 real numbers, but the solution has 1"):
        ad.grad(lambda c: ad.implicit(lambda z: [z - c, z], 1.0))(1.0)
    with pytest.raises(TypeError, match="floats"):
        ad.grad(lambda c: ad.implicit(lambda z: z - c, 1))(1.0)


def test_a_function_may_fill_a_workspace():
    out = np.zeros(2)

    def f(c):
        def residual(z):
            out[0] = z[0] ** 3 - c
            out[1] = z[1] - z[0] + out[0]
            return out.copy()

        return optimize.fsolve(residual, [1.0, 1.0])[1]

    assert ad.grad(f)(8.0) == pytest.approx(1 / 12)
    np.testing.assert_allclose(out, 0, atol=1e-9)


def counting(z, state):
    state["calls"] += 1


def accumulating(z, state):
    state["peak"][0] = max(state["peak"][0], z)


def listing(z, state):
    state["seen"].append(z)


@pytest.mark.parametrize("effect", [counting, accumulating, listing, lambda z, _: print(z)])
def test_a_function_that_remembers_its_calls_is_refused(effect):
    def f(c):
        state = {"calls": 0, "peak": np.zeros(2), "seen": []}
        return optimize.brentq(lambda z: effect(z, state) or z - c, 0, 4)

    with pytest.raises(ad.TracingError, match=r"test_implicit.py.*must be compiled"):
        ad.grad(f)(1.0)


def test_such_a_function_is_left_to_scipy_if_it_has_no_derivative():
    def f(c):
        state = {"calls": 0, "c": c}
        return c * optimize.brentq(lambda z: counting(z, state) or z * z - 4, 0, 5)

    assert ad.grad(f)(1.0) == pytest.approx(2)


def test_a_mistake_in_the_function_raises_its_own_error():
    with pytest.raises(IndexError):
        ad.grad(lambda c: optimize.fsolve(lambda z: z[3] - c, [1.0])[0])(1.0)
