"""`solve_ivp` and `odeint`, against SciPy's values, closed forms and finite differences."""

import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import odeint, solve_ivp

import autodiff as ad
from autodiff.solvers.odes.methods import RODAS5P
from tests.support.references import assert_same, finite_differences, wave, weighted
from tests.support.rules import interpreted

X = np.array([0.4, 1.1, 0.7])
TIMES = np.linspace(0, 4, 9)
TIGHT = {"rtol": 1e-11, "atol": 1e-13}


def predators(t, y, a, b):
    return [a * y[0] - y[0] * y[1] + 0.1 * np.sin(t), y[0] * y[1] - b * y[1]]


def assert_true_gradient(f, tolerance=2e-5):
    """At SciPy's loose default tolerances, against differences of solves at tight ones."""
    (expected,) = finite_differences(lambda x: weighted(f(x, **TIGHT)), [X], 1e-4)
    found = ad.compile(ad.grad(lambda x: weighted(f(x))))(X)
    np.testing.assert_allclose(found, expected, atol=tolerance * abs(expected).max())


def crossing(t, y, a, b):
    return y[0] - 1.2


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
@pytest.mark.parametrize(
    "options",
    [
        {"t_span": (0, 12), "events": crossing},
        {"t_span": (4, 0), "t_eval": TIMES[::-1], "rtol": 1e-5, "atol": [1e-3, 1e-9]},
        {"t_span": (0, 2), "first_step": 1.5, "max_step": 0.6, "dense_output": True},
    ],
)
def test_an_explicit_method_takes_scipys_steps(method, options):
    def f(x):
        run = solve_ivp(predators, y0=[1, x[2]], method=method, args=x[:2], **options)
        found = [run.y[:, -1], np.sum(run.t), np.sum(run.y**2), len(run.t) + 0.0, run.status + 0.0]
        found += [np.sum(run.t_events[0]), np.sum(run.y_events[0])] if run.t_events else []
        return np.hstack([*found, *([run.sol(0.3), run.sol(TIMES / 1.9)[1]] if run.sol else [])])

    assert_same(interpreted(f, X)(X), f(X), 1e-8)


def test_a_new_parameter_compiles_nothing(compiles):
    def f(x):
        return solve_ivp(predators, (0, 4), [1, x[2]], args=x[:2]).y[0, -1]

    for x in (X, 2 * X):
        assert ad.withgradient(f, x).val == pytest.approx(f(x), rel=1e-10)
    assert compiles() == 1


def test_the_state_the_parameters_and_the_times():
    def f(x, **options):
        span, times = (x[0] - 1, 4 * x[1]), np.r_[x[0] - 1, TIMES * x[2], 4 * x[1]]
        return solve_ivp(predators, span, [1, x[2]], "RK23", times, args=x[:2], **options).y

    assert_true_gradient(f)


def test_a_state_at_rest_to_second_order_and_in_a_batch():
    def matrix(k):
        return np.array([[0, 1], [-30 * k, -0.1]])

    def f(x):
        return solve_ivp(lambda t, y: matrix(x[1]) @ y, (0, 10), [x[0], 0], t_eval=[10]).y[0, 0]

    def exact(x):
        return linalg.expm(10 * matrix(x[1]))[0, 0] * x[0]

    def curvature(g):
        return ad.pushforward(lambda x: ad.pushforward(g, x)(np.r_[1.0, 0]), x)(np.r_[0, 1.0])

    x, points = np.array([0.0, 1.0]), np.array([[0.0, 1.0], [0.5, 0.1]])
    assert curvature(f) == pytest.approx(curvature(exact), rel=1e-4)
    assert_same(
        *(ad.vmap(lambda x, g=g: ad.pushforward(g, x)(X[:2]))(points) for g in (f, exact)), 1e-4
    )


@pytest.mark.breadth
def test_a_terminal_event_moves_the_end():
    def f(x, **options):
        def lands(t, y):
            return y[0] - x[2] * t

        lands.terminal, lands.direction = True, -1
        run = solve_ivp(
            lambda t, y: [y[1], -9.8 - x[0] * y[1] * abs(y[1])],
            (0, np.inf),
            [10 * x[1], 1],
            events=[lands],
            **options,
        )
        return run.t_events[0][0], run.y_events[0][0], run.t[-1], run.y[:, -1]

    assert_true_gradient(f)


@pytest.mark.breadth
def test_dense_output_of_a_complex_state():
    def f(x, **options):
        def slope(t, y):
            return -1j * np.array([[x[0], x[1] * np.cos(t)], [x[1] * np.cos(t), 0]]) @ y

        run = solve_ivp(slope, (0, 4), [1 + 0j, 0], "DOP853", [4], True, **options)
        return run.sol(np.r_[3, x[2], 1])

    assert_true_gradient(f)


def test_the_stiff_method_has_order_five():
    def error(h):
        def f(t, y):
            return np.cos(t) * y**2

        y = ad.compile(lambda y, h: RODAS5P.advance(f, h * 0 + 0.3, y, h))(np.ones(1), h)
        return abs(y[0] - 1 / (1 + np.sin(0.3) - np.sin(0.3 + h)))

    assert np.log2(error(0.04) / error(0.02)) > 5.7


def test_robertsons_stiff_kinetics():
    def f(x, **options):
        def slope(t, y):
            slow, fast, back = x * [0.1, 3e7, 1e4] * [y[0], y[1] ** 2, y[1] * y[2]]
            return [back - slow, slow - back - fast, fast]

        return solve_ivp(slope, (0, 1e4), [1, 0, 0], "LSODA", [1, 100, 1e4], **options).y

    assert_true_gradient(f)


@pytest.mark.parametrize("size", [1, 40], ids=["stiff method", "explicit first"])
def test_odeint_agrees_within_its_tolerance(size):
    def f(k):
        def slope(y, t):
            return k * (np.cos(t) - y) + np.sqrt(y)  # with an infinite Jacobian at the start

        return odeint(slope, np.zeros(size), TIMES / 3, mxstep=10**5)

    compiled = ad.compile(f)
    for k in (1.0, 1e5):
        assert_same(compiled(k), f(k), 1e-6)


def pulsed(x, end, **options):
    def slope(t, y):
        return (x[1] if t < end else 0) - x[0] * y

    return solve_ivp(slope, (0, 3), [x[2]], t_eval=[3], **options).y[0, 0]


def test_a_jump_is_right_if_it_is_fixed_and_refused_if_it_moves():
    slope = ad.compile(ad.grad(lambda x, moves: pulsed(x, x[1] if moves else 1.3)))
    (expected,) = finite_differences(lambda x: pulsed(x, 1.3, **TIGHT), [X], 1e-3)
    assert_same(slope(X, False), expected, 1e-4)
    with pytest.raises(ad.DifferentiationError, match=r"test_odes.py.*jumps"):
        interpreted(slope.__wrapped__, X, True)(X, True)
    only_the_switch = interpreted(lambda end: ad.pushforward(lambda t: pulsed(X, t), end)(1.0), 1.3)
    assert np.isnan(only_the_switch(1.3))


def along_x(f):
    return interpreted(lambda x: ad.pushforward(f, x)(X), X)(X)


@pytest.mark.parametrize(
    ("slope", "y0", "options"),
    [
        (lambda t, y, c: [1.0 * (t < c)], [0], {"rtol": 1e-7, "atol": 1e-7}),
        (lambda t, y, c: [1e12 * np.cos(t), 1.0 * (t < c)], [1e12, 1], {"t_eval": [2]}),
    ],
    ids=["within steps that are already short", "beside huge units"],
)
def test_a_jump_that_moves_cannot_hide(slope, y0, options):
    def f(x):
        return solve_ivp(slope, (0, 2), y0, args=(x[1],), **options).y[-1, -1]

    assert np.isnan(along_x(f))


def test_times_that_move_on_both_sides_of_a_fixed_jump():
    def f(x):
        times = [x[2], 3 * x[1]]
        return solve_ivp(lambda t, y: 3.0 * (t < 2) - y, (x[0], 4), [1], t_eval=times).y[0, 1]

    def exact(x):
        return (3 - 2 * np.exp(x[0] - 2)) * np.exp(2 - 3 * x[1])

    assert ad.pushforward(f, X)(X) == pytest.approx(along_x(exact), rel=1e-5)


def test_odeint_over_an_empty_interval_and_its_message():
    def f(x):
        y, report = odeint(lambda y, t: -x[2] * y, x[1], [X[0], x[0]], full_output=True)
        return y[1, 0] * (report["message"] == "Integration successful.")

    assert interpreted(f, X)(X) == X[1]
    assert along_x(f) == pytest.approx(X[1] - X[0] * X[1] * X[2])


def test_a_message_that_is_not_scipys_cannot_be_tested():
    def f(k):
        return k * ("reached" in solve_ivp(lambda t, y: -k * y, (0, 1), [1.0]).message)

    with pytest.raises(ad.TracingError, match="`status`"):
        interpreted(f, 1.0)


@pytest.mark.exhaustive
def test_an_event_that_grazes_spoils_only_that_occurrence():
    def f(x):
        def grazes_at_first(t, y):
            return t * t * (t - x[2])

        (times,) = solve_ivp(lambda t, y: -y, (0, 1), [1], events=grazes_at_first).t_events
        return times[0], times[1]

    assert ad.pushforward(f, X)(X)[1] == pytest.approx(X[2])
    with pytest.raises(ad.DifferentiationError, match="touches zero"):
        ad.grad(lambda x: f(x)[0])(X)


def test_a_function_may_write_into_its_state_only_if_that_moves_nothing():
    def f(most):
        def slope(t, y):
            y[y > most] = 0
            return [1.0]

        return solve_ivp(slope, (0, 3), [0], t_eval=[3]).y[0, 0]

    run = interpreted(f, 9.0)
    assert run(9.0) == pytest.approx(3)
    with pytest.raises(ad.TracingError, match=r"test_odes.py.*changes the state"):
        run(1.0)


def test_a_solve_that_fails_says_so_and_has_no_gradient():
    def f(k):
        run = solve_ivp(lambda t, y: k * y * y, (0, 4), [1.0], t_eval=[0.1, 4])
        return run.y[0, 0], run.success, run.y[0, 1]

    early, success, late = interpreted(f, 1.0)(1.0)
    assert (early, success, np.isnan(late)) == (pytest.approx(1 / 0.9, rel=1e-3), False, True)
    with pytest.raises(ad.DifferentiationError, match="solver fails"):
        interpreted(lambda k: ad.withgradient(f, k), 1.0)(1.0)


@pytest.mark.parametrize(
    "options",
    [{"t_eval": [5]}, {"t_eval": [2, 1]}, {"method": "Euler"}, {"max_step": 0}, {"atol": -1}],
)
def test_what_scipy_rejects_is_rejected(options):
    def f(k):
        return solve_ivp(lambda t, y: -k * y, (0, 4), wave(2), **options).y[0, -1]

    for run in (f, ad.grad(f)):
        with pytest.raises(ValueError, match=next(iter(options))):
            run(1.0)


def test_a_traced_argument_that_is_invalid_cannot_hang_the_loop():
    def f(h):
        return solve_ivp(lambda t, y: -y, (0, 4), [1.0], max_step=h).y[0, -1]

    with pytest.raises(ValueError, match="max_step"):
        ad.compile(f)(0.0)


def test_more_steps_than_there_is_room_for():
    def f(k):
        return solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], max_step=0.01).y[0, -1]

    with ad.with_config(tape_budget_bytes=2**20), pytest.raises(ad.TracingError, match="t_eval"):
        interpreted(f, 1.0)(1.0)
