"""Arrays made inside the function, and NumPy as everyone else sees it."""

import importlib
import math
import threading
from math import sin
from types import ModuleType

import numpy as np
import pytest
from numpy import zeros
from scipy.spatial import cKDTree
from scipy.special import logsumexp

import autodiff as ad
from tests.support.references import assert_same, check, wave

X = wave(3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((3, 3)),
        lambda: np.ones((3, 3), dtype=np.float64, order="F"),
        lambda: np.full((3, 3), 2.0),
        lambda: np.eye(3),
        lambda: np.identity(3) * 2 + 1,
        lambda: np.arange(9.0).reshape(3, 3).T,
        lambda: np.linspace(X, 1, 3).copy(),
        lambda: np.zeros_like(X, shape=(3, 3)),
        lambda: np.array([[1.0, 2, 3]] * 3),
        lambda: np.asarray([X, X, X]),
        lambda: np.outer(X, X),
        lambda: np.exp(np.mgrid[0:1:3j, 0:1:3j][0]),
        lambda: np.fromfunction(lambda i, j: i * j, (3, 3)),
        lambda: zeros((3, 3)),
    ],
)
def test_a_new_array_takes_traced_values(make):
    def f(x):
        m = make()
        row = m[1]
        m[1, 1] = x[0]
        m[:, 2] += x
        return m, row

    check(f, X)


@pytest.mark.parametrize(
    "make", [lambda: np.empty(3), lambda: np.ndarray((3,)), lambda: np.empty_like(X)]
)
def test_an_empty_array_takes_traced_values(make):
    def f(x):
        out = make()
        for i in range(3):
            out[i] = x[i] * x[i - 1]
        return out

    check(f, X)


def test_imported_names_closures_and_methods():
    from numpy import array

    class Model:
        def rates(self, x):
            from numpy import ones

            out = ones(3)
            out[:2] = array([sin(x[0]), logsumexp(x)])
            out[2] = sum(map(math.cos, x))
            return out

    def f(x):
        return Model().rates(array(x))

    check(f, X)
    assert array is np.array


def test_another_module_of_the_users(tmp_path, monkeypatch):
    source = (
        "from numpy import *\n\ndef shifted(x):\n    y = zeros(4)\n    y[1:] = x\n    return y\n"
    )
    (tmp_path / "lab_helpers.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module("lab_helpers")
    before = dict(vars(helpers))
    check(lambda x: helpers.shifted(x), X)
    assert vars(helpers).keys() == before.keys() and helpers.zeros is np.zeros


def test_identity_tests_are_not_fooled():
    def f(x, activation, reducer):
        assert activation is np.tanh and {np.tanh: 1}[activation]
        assert reducer is np.mean
        assert x.astype(np.float32).dtype == np.float32
        return reducer(activation(x))

    assert_same(ad.gradient(f, X, np.tanh, np.mean)[0], 1 / np.cosh(X) ** 2 / 3)


def what_numpy_does():
    return type(np.zeros(2)), type(zeros(2)), np.zeros, np.ndarray, math.sin, max(1, 2)


def test_other_threads_see_numpy_unchanged():
    expected, seen = what_numpy_does(), []

    def f(x):
        thread = threading.Thread(target=lambda: seen.append(what_numpy_does()))
        thread.start()
        thread.join()
        return np.sum(x)

    ad.gradient(f, X)
    assert seen == [expected]


@pytest.mark.parametrize("error", [None, ZeroDivisionError, KeyboardInterrupt])
def test_nothing_is_left_behind(error):
    before = dict(globals())

    def f(x):
        if error:
            raise error
        return np.sum(x + zeros(3))

    with pytest.raises(error) if error else np.errstate():
        ad.gradient(f, X)
    assert globals().keys() == before.keys() and zeros is before["zeros"]
    assert type(np) is type(math) is ModuleType
    assert type(np.zeros(2)) is np.ndarray


def test_threads_trace_at_once():
    meeting, results = threading.Barrier(4), {}

    def f(x, k):
        meeting.wait(30)
        out = zeros(3)
        out[k % 3] = x[0] * k
        return np.sum(out)

    def work(k):
        results[k] = ad.gradient(f, X, k)[0][0]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {k: k for k in range(4)}
    assert type(np) is ModuleType


def test_a_constant_cached_during_a_trace_works_afterwards():
    cache = {}

    def f(x):
        return np.sum(cache.setdefault("window", np.hanning(5)[1:4]) * x)

    for _ in range(2):
        assert_same(ad.gradient(f, X), (np.hanning(5)[1:4],))
    assert_same(f(X), np.sum(np.hanning(5)[1:4] * X))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_compiled_code_called_by_the_user_sees_real_numpy(generator):
    def f(x):
        rng, rows, order = generator(0), np.outer(np.arange(5.0), x), np.arange(3)
        rng.shuffle(rows)
        rng.shuffle(order)
        _, nearest = cKDTree(np.linspace(0, 1, 3)[:, None]).query([0.4])
        return rows[order] * rng.normal(size=3) + rng.random(3) * x[nearest]

    check(f, X)


def test_a_work_array_kept_between_calls_can_be_overwritten():
    cache = {}

    def f(x):
        work = cache.setdefault("work", np.zeros(3))
        work[:] = x * x
        return np.sum(work)

    assert_same([ad.grad(f)(x) for x in (X, 2 * X)], [2 * X, 4 * X])
