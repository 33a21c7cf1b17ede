"""`custom_adjoint`, `checkpoint` and `testing.check_gradients`."""

import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.references import assert_same, check, wave

X = wave(3)
both_modes = pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "tape"])


@ad.custom_adjoint
def tripled_slope(x, power):
    y = np.exp(power * x)
    return y, lambda dy: (3 * power * y * dy, None)


@both_modes
def test_no_mode_bypasses_the_rule(overlay):
    def f(x):
        return tripled_slope(x, 2)

    slope = 6 * np.exp(2 * X)
    with ad.with_config(overlay_zygote_calls=overlay):
        assert_same((f(X), ad.compile(f)(X)), (np.exp(2 * X),) * 2)
        assert_same(ad.grad(lambda x: f(x).sum())(X), slope)
        assert_same(ad.pushforward(f, X)(np.ones(3)), slope)
        assert_same(ad.vmap(ad.grad(f))(X), slope)
        assert_same(ad.grad(lambda x: ad.vmap(f)(x).sum())(X), slope)
        assert_same(ad.hessian(lambda x: f(x).sum(), X), np.diag(6 * slope))


SYSTEM = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 5]])
INVERSE = np.linalg.inv(SYSTEM)


def conjugate_gradients(b):
    z, r, p = np.zeros(3), b, b
    for _ in range(3):
        step = (r @ r) / (p @ SYSTEM @ p + 1e-300)
        z, rest = z + step * p, r - step * (SYSTEM @ p)
        p, r = rest + (rest @ rest) / (r @ r + 1e-300) * p, rest
    return z


def richardson(b):
    z = np.zeros(3)
    while abs(b - SYSTEM @ z).max() > 1e-14:
        z = z + 0.2 * (b - SYSTEM @ z)
    return z


def early_return(b):
    if not np.any(b):
        return np.zeros(3)
    return np.linalg.solve(SYSTEM, b)


def solver_with(back):
    return ad.custom_adjoint(lambda b: (INVERSE @ b, lambda d: (back(d),)))


@pytest.mark.parametrize(
    "back",
    [
        conjugate_gradients,
        richardson,
        early_return,
        lambda b: INVERSE @ np.where(b != 0, b, 0),
        lambda b: np.sqrt(b @ b) * (INVERSE @ (b * (b @ b + 1e-300) ** -0.5)),
    ],
    ids=["conjugate gradients", "Richardson", "early return", "masked", "scaled"],
)
def test_forward_mode_through_a_rule_that_does_nothing_at_zero(back):
    x, v = np.array([1.0, 2, 3]), np.array([0.3, -1, 2])
    assert_same(ad.pushforward(solver_with(back), x)(v), INVERSE @ v, 1e-12)


@pytest.mark.parametrize(
    "back",
    [
        lambda b: INVERSE @ np.nan_to_num(b),
        lambda b: np.where(np.isfinite(b), b, 0) @ INVERSE,
        lambda b: ad.pullback(lambda z: np.log(np.exp(INVERSE @ z) ** 1), np.ones(3))[1](b)[0],
    ],
    ids=["nan_to_num", "isfinite", "pullback"],
)
def test_a_rule_that_is_linear_op_by_op_is_transposed_with_no_loop(back):
    def pushed(v):
        return ad.pushforward(solver_with(back), v)(v)

    assert_same(pushed(np.arange(3.0)), INVERSE @ np.arange(3.0), 1e-12)
    assert "while" not in ad.code_hlo(pushed, np.ones(3))


def test_trees_complex_numbers_and_closures_in_a_rule():
    @ad.custom_adjoint
    def rotate(p):
        turn = np.exp(1j * p["angle"])

        def back(dy):
            angle = np.sum((dy[0].conj() * 1j * p["z"] * turn).real)
            return ({"z": dy[0] * turn.conj(), "angle": angle},)

        return (p["z"] * turn, np.argmax(abs(p["z"]))), back

    ad.testing.check_gradients(rotate, {"z": wave(3, dtype=complex), "angle": 0.4}, order=2)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_rule_lets_foreign_code_in_for_the_first_derivative_only():
    @ad.custom_adjoint
    def integral(x):
        return special.itstruve0(x), lambda dy: (special.struve(0, x) * dy,)

    check(integral, X)
    with pytest.raises(ad.TracingError, match="itstruve0"):
        ad.hessian(integral, 0.5)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x, outer: x, r"\(y, back\)"),
        (lambda x, outer: (x, lambda dy: dy), r"\(dx,\)"),
        (lambda x, outer: (x, lambda dy: (dy[:2],)), "shape"),
        (lambda x, outer: (x * outer, lambda dy: (dy,)), "positional argument"),
        (lambda x, outer: (x.__imul__(2), lambda dy: (dy,)), "writes into"),
    ],
)
def test_a_faulty_rule_is_named(rule, message):
    with pytest.raises((ad.TracingError, ValueError), match=message):
        ad.gradient(lambda v: ad.custom_adjoint(lambda x: rule(x, v))(2 * v).sum(), X)


@both_modes
def test_checkpoint_changes_no_derivative(overlay):
    def f(x, w):
        @ad.checkpoint
        def step(state):
            state[1:] += np.sin(state[:-1]) * w
            return ad.checkpoint(np.tanh)(state).sum()

        return step(x) * step(x) + x

    with ad.with_config(overlay_zygote_calls=overlay):
        check(f, X, 0.7)
        ad.testing.check_gradients(f, X, 0.7, order=2)


def test_the_recomputation_survives_both_optimisers_and_saves_memory():
    def gradient(wrap):
        def block(h, w):
            for _ in range(6):
                h = np.sin(h @ w)
            return h

        def loss(h, w):
            for _ in range(6):
                h = wrap(block)(h, w)
            return h.sum()

        return ad.grad(loss, 1)

    args = wave(2000, 16), wave(16, 16) / 4
    kept, recomputed = gradient(lambda f: f), gradient(ad.checkpoint)
    assert_same(recomputed(*args), kept(*args))
    sines = [ad.code_hlo(f, *args).count("stablehlo.sine") for f in (kept, recomputed)]
    assert sines[1] > 1.5 * sines[0]
    assert ad.analyze(recomputed, *args).temp_bytes < ad.analyze(kept, *args).temp_bytes / 2


def scaled_rule(factor):
    @ad.custom_adjoint
    def f(a, b):
        return a * np.sin(b), lambda dy: (dy * np.sin(b), factor * dy * a * np.cos(b))

    return f


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scale", [1, 1e-12, 1e9])
def test_check_gradients_passes_a_right_rule_and_fails_a_wrong_one(dtype, scale):
    args = (scale * X).astype(dtype), wave(3, phase=1, dtype=dtype)
    ad.testing.check_gradients(scaled_rule(1), *args)
    with pytest.raises(AssertionError, match=r"argument 1: .* finite differences .* error is"):
        ad.testing.check_gradients(scaled_rule(1.001 if dtype is np.float64 else 1.05), *args)


def test_check_gradients_finds_a_fault_of_the_second_order_and_a_nan():
    @ad.custom_adjoint
    def square(x):
        return x * x, lambda dy: (2 * ad.stop_gradient(x) * dy,)

    ad.testing.check_gradients(square, X)
    with pytest.raises(AssertionError, match="derivative of the gradient"):
        ad.testing.check_gradients(square, X, order=2)
    with pytest.raises(AssertionError, match="argument 1"):
        ad.testing.check_gradients(scaled_rule(np.nan), X, X)


def test_check_gradients_leaves_its_arguments_alone():
    def f(x, scratch, counts):
        x *= x
        scratch += x
        counts += 1
        return scratch * counts

    args = X.copy(), np.ones(3), np.arange(3)
    ad.testing.check_gradients(f, args[0], ad.Const(args[1]), args[2])
    assert_same(args, (X, np.ones(3), np.arange(3)))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.sum(x**3), np.zeros(3)),
        (lambda x: np.sum(x - x.mean()), X),
        (lambda x: ad.nn.softmax(x).sum(), X),
        (np.log, np.array([1e-6, 1])),
        (lambda x: np.sin(1e4 * x), X),
        (lambda x: np.where(x > 0, x, -np.inf), X),
        (lambda x: np.sin(x.astype(np.float32)).astype(float), X),
        (np.linalg.cholesky, 1e-4 * np.eye(2)),
    ],
)
def test_check_gradients_raises_no_false_alarm(f, x):
    ad.testing.check_gradients(f, x)
