"""An array made from a number that is an `int` on some paths never keeps what NumPy truncates."""

import textwrap

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import autodiff as ad
from tests.support.python_programs import defined

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")

PROGRAM = """def f(x):
    t, rows = 0, []
    if x[0] > 0:
        t = t + x[1]
{}
    return a.sum()"""
AS_AN_INT, AS_A_FLOAT = np.array([-1.0, 2.0, 2.5]), np.array([1.0, 2.0, 2.5])
PAIR, LOOP = "a = np.array([t, 1])\n", "for i in range(40): "


def program(body):
    return defined(PROGRAM.format(textwrap.indent(body, "    ")), f"<{hash(body)}>")


@pytest.mark.parametrize(
    "body",
    [
        PAIR + "a[0] = x[2]",
        PAIR + "a[:1].fill(0.5)",
        PAIR + "a[a > 0] = x[2]",
        PAIR + "np.copyto(a, x[1:], casting='unsafe')",
        PAIR + LOOP + "a[1] = a[1] + x[2]",
        PAIR + LOOP + "a = a + 1\na[0] = 0.5",
        PAIR + "if x[1] > 0: a = a * 2\na[0] = 0.5",
        PAIR + "a = np.zeros_like(a)\na[0] = 0.5",
        PAIR + "a = np.full(2, a[0])\na[0] = 0.5",
        "a = np.ones(2)\nif x[1] > 0: a = np.stack([t, t])\na[0] = 0.5",
        "a = t * np.arange(3)\na[0] = 0.5",
        "a = np.where(x > 0, t, 0).copy()\na[0] = 0.5",
        LOOP + "rows.append(t + i)\na = np.array(rows)\na[0] = 0.5",
        LOOP + "rows.append((t + i, 1))\na = np.array(rows)\na[0] = 0.5",
    ],
)
def test_a_fraction_is_refused_only_on_the_path_with_integers(body):
    with program(body) as f:
        compiled = ad.compile(f)
        assert compiled(AS_A_FLOAT) == f(AS_A_FLOAT)
        with pytest.raises(ad.TracingError, match=r"(?s):\d+: a fraction is stored.*`0.0` for `0`"):
            float(compiled(AS_AN_INT))


@pytest.mark.parametrize(
    "body",
    [
        PAIR,
        PAIR + "a[0] = x[1]",
        PAIR + "a = a / 2\na[0] = 0.5",
        PAIR + "a = a * 2.0\na[0] = 0.5",
        PAIR + "a = a.astype(float)\na[0] = 0.5",
        PAIR + "a = np.asarray(a, dtype='f8')\na[0] = 0.5",
        PAIR + "a = np.gradient(np.tile(a, 2) * [1, 1, 1, 2])",
        PAIR + LOOP + "a = a + 0.25\na[0] = 0.5",
        "a = np.full(2, t, float)\na[0] = 0.5",
        "a = np.array([t, 1.0])\na[0] = 0.5",
        LOOP + "rows.append(t if i else 0.0)\na = np.array(rows)\na[0] = 0.5",
    ],
)
def test_what_numpy_keeps_is_not_refused(body):
    with program(body) as f:
        assert ad.compile(f)(AS_AN_INT) == f(AS_AN_INT)


def test_rates_that_are_switched_on_from_the_int_0():
    def solved(x):
        def rates(t, y):
            return np.array([0 if t < 0.5 else x[1] * y[1], 0 if t < 0.7 else -x[2] * y[0]])

        return solve_ivp(rates, (0, 1), [1.0, x[0]], rtol=1e-10, atol=1e-12).y[:, -1].sum()

    def exact(x):
        first, second = np.array([[0, x[1]], [0, 0]]), np.array([[0, x[1]], [-x[2], 0]])
        return (expm(0.3 * second) @ expm(0.2 * first) @ [1, x[0]]).sum()

    x = AS_A_FLOAT
    slopes = [(exact(x + step) - exact(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(ad.grad(solved)(x), slopes, rtol=1e-6)
