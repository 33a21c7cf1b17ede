"""`quad` and its kin, against closed forms."""

import numpy as np
import pytest
from scipy import integrate, special
from scipy.integrate import quad

import autodiff as ad
from tests.support.references import assert_same
from tests.support.rules import interpreted

X = np.array([0.4, 1.1, 0.7])
INTEGRALS = {
    "limits": (
        lambda x: quad(lambda t: np.exp(-x[0] * t), x[1], x[2])[0],
        lambda x: (np.exp(-x[0] * x[1]) - np.exp(-x[0] * x[2])) / x[0],
    ),
    "singular and infinite": (
        lambda x: quad(lambda t, a: t ** (a - 1) / np.exp(x[1] * t), 0, np.inf, x[0])[0],
        lambda x: special.gamma(x[0]) / x[1] ** x[0],
    ),
    "moving singularities": (
        lambda x: quad(lambda t: x[0] / np.sqrt(x[1] ** 2 - t * t), -x[1], x[1])[0],
        lambda x: np.pi * x[0],
    ),
    "zero integrand": (
        lambda x: quad(lambda t: (x[0] - X[0]) * np.cos(40 * t), 0, 3)[0],
        lambda x: (x[0] - X[0]) * np.sin(120) / 40,
    ),
    "a jump at a point": (
        lambda x: quad(lambda t: x[0] if t < x[2] else 1, 2, 0, points=[x[2]])[0],
        lambda x: -(x[0] * x[2] + 2 - x[2]),
    ),
    "the whole line": (
        lambda x: quad(lambda t: np.exp(-x[0] * (t - x[1]) ** 2), -np.inf, np.inf)[0],
        lambda x: np.sqrt(np.pi / x[0]),
    ),
    "a weight": (
        lambda x: quad(lambda t: x[0], 0, x[1], weight="cos", wvar=x[2])[0],
        lambda x: x[0] * np.sin(x[1] * x[2]) / x[2],
    ),
}
RARE = {
    "parts that cancel": (
        lambda x: quad(lambda t: t * np.exp(-((t - x[0] + X[0]) ** 2)), -np.inf, np.inf)[0],
        lambda x: np.sqrt(np.pi) * (x[0] - X[0]),
    ),
    "a traced infinity": (
        lambda x: quad(lambda t: np.exp(x[0] * t), *(x[1:] - [np.inf, 0]))[0],
        lambda x: np.exp(x[0] * x[2]) / x[0],
    ),
    "quad_vec": (
        lambda x: integrate.quad_vec(lambda t: (x - X) * np.cos(40 * t), 0, 3)[0],
        lambda x: (x - X) * np.sin(120) / 40,
    ),
    "dblquad": (
        lambda x: integrate.dblquad(lambda s, t: x[0] * s, 0, x[1], 0, lambda t: x[2] * t)[0],
        lambda x: x[0] * x[2] ** 2 * x[1] ** 3 / 6,
    ),
    "nquad": (
        lambda x: integrate.nquad(lambda s, t, a: a * s, [lambda t, a: (0, t), (0, x[1])], x[:1])[
            0
        ],
        lambda x: x[0] * x[1] ** 3 / 6,
    ),
}
SLOW = [pytest.param(*pair, id=k, marks=pytest.mark.exhaustive) for k, pair in RARE.items()]


@pytest.mark.parametrize(("f", "exact"), [*INTEGRALS.values(), *RARE.values()])
def test_the_value_is_scipys(f, exact):
    assert_same(interpreted(f, X)(X), f(X))


@pytest.mark.breadth
@pytest.mark.parametrize(
    ("f", "exact"), [*(pytest.param(*pair, id=k) for k, pair in INTEGRALS.items()), *SLOW]
)
def test_the_slope(f, exact):
    assert_same(ad.pushforward(f, X)(X), ad.pushforward(exact, X)(X), 1e-6)


def test_the_slope_of_an_empty_interval():
    slope = interpreted(lambda b: ad.pushforward(lambda b: quad(np.exp, 1, b)[0], b)(1.0), 1.0)
    assert slope(1.0) == pytest.approx(np.e, rel=1e-7)


def test_reverse_mode_to_second_order():
    f, exact = INTEGRALS["limits"]
    assert_same(ad.hvp(f, X, X), ad.hvp(exact, X, X), 1e-7)


@pytest.mark.breadth
def test_a_jump_that_moves_is_refused():
    with pytest.raises(ad.DifferentiationError, match="points"):
        ad.grad(lambda c: quad(lambda t: 1.0 * (t < c), 0, 2)[0])(0.7)
