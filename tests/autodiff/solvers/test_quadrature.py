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
REPEATED = {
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
SLOW = [pytest.param(*pair, id=k, marks=pytest.mark.exhaustive) for k, pair in REPEATED.items()]


@pytest.mark.parametrize(("f", "exact"), [*INTEGRALS.values(), *REPEATED.values()])
def test_the_value_is_scipys(f, exact):
    assert_same(interpreted(f, X)(X), f(X))


@pytest.mark.breadth
@pytest.mark.parametrize(
    ("f", "exact"), [*(pytest.param(*pair, id=k) for k, pair in INTEGRALS.items()), *SLOW]
)
def test_the_slope(f, exact):
    assert_same(ad.pushforward(f, X)(X), ad.pushforward(exact, X)(X), 1e-6)


def test_reverse_mode_to_second_order():
    f, exact = INTEGRALS["limits"]
    assert_same(ad.hvp(f, X, X), ad.hvp(exact, X, X), 1e-7)


@pytest.mark.breadth
def test_a_jump_that_moves_is_refused():
    with pytest.raises(ad.DifferentiationError, match="points"):
        ad.grad(lambda c: quad(lambda t: 1.0 * (t < c), 0, 2)[0])(0.7)
