"""A function that is called often is traced once for each shape, where that cannot show."""

from unittest import mock

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave
from tracer.frontend import dispatch


def determinant(a):
    if len(a) == 1:
        return a[0, 0]
    return sum((-1) ** j * a[0, j] * determinant(np.delete(a[1:], j, 1)) for j in range(len(a)))


def test_a_recursion_is_traced_once_for_each_size():
    a = wave(5, 5)
    with mock.patch.object(dispatch, "_route", wraps=dispatch._route) as route:
        gradient = ad.grad(determinant)(a)
    assert_same(gradient, np.linalg.det(a) * np.linalg.inv(a).T)
    assert route.call_count < 400  # its 206 calls would make 1,500


SCALE, TABLE, STATE = 1.0, [1.0], np.ones(1)


def reads_a_global(v, k):
    return np.sum(v**2) * SCALE


def reads_a_list(v, k):
    return np.sum(v**2) * TABLE[0]


def calls_one_that_reads_an_array(v, k):
    return reads_an_array(v) * 2


def reads_an_array(v):
    return np.sum(v**2 * STATE)


def counts_its_calls(v, k):
    global SCALE
    SCALE += 0.25
    return np.sum(v) * 2


def writes_its_argument(v, k):
    v[0] *= 2
    return np.sum(v**2)


def needs_a_value(v, k):
    return np.sum(v[: len(range(1 + (v[0] > 0).sum()))] ** 2)


def takes_an_integer(v, k):
    return v[k] ** 2


def prints(v, k):
    print(k)
    return np.sum(v**2)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "inner",
    [
        reads_a_global,
        reads_a_list,
        calls_one_that_reads_an_array,
        counts_its_calls,
        writes_its_argument,
        needs_a_value,
        takes_an_integer,
        prints,
    ],
)
def test_calls_that_differ_are_not_copied(inner, capsys):
    def f(x, n=24):
        global SCALE
        if not n:
            SCALE = 1.0
            return 0.0
        total, v = f(x, n - 1), np.sin(n * x)
        TABLE[0] = STATE[0] = n
        if inner is reads_a_global and n % 3 == 0:
            SCALE = n / 7
        return total + inner(v, n % 2) * SCALE + v[0]

    expected, output = f(wave(3)), capsys.readouterr().out
    value, gradient = ad.value_and_grad(f)(wave(3))
    assert capsys.readouterr().out == output
    assert value == pytest.approx(expected, rel=1e-12)
    assert_gradients([gradient], f, [wave(3)])
