"""Python that needs a traced value: the right gradient, or a clear error."""

import functools
import math
import numbers
import warnings
from collections.abc import Iterable

import numpy as np
import pytest
import scipy.interpolate
from scipy import special

import autodiff as ad
from tests.support.capture import CALLS, agrees
from tests.support.references import assert_gradients, assert_same, check, wave

X = wave(4)
HERE = r"test_any_python.py:\d+"


def branch(x):
    return sum(v * v if v > 0 else -3 * v for v in x)


def until_large(x):
    while np.linalg.norm(x) < 20:
        x = x * 1.7
    return x


def by_position(x):
    top = np.argmax(x)
    return x[: top + 1].sum() * [2.0, 3.0, 5.0, 7.0][top] * {0: 1, 2: 4}.get(top, 9) * int(9 * x[0])


def with_jitter(x):
    matrix = np.outer(x, x) - 0.5 * np.eye(4)
    try:
        with np.errstate(all="ignore"):
            return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.linalg.cholesky(matrix + np.eye(4))


def foreign_without_derivative(x):
    return x * special.itstruve0(np.round(ad.stop_gradient(x), 1))


@pytest.mark.parametrize(
    "f",
    [
        ad.with_config(auto_trace=False)(branch),
        ad.with_config(auto_trace=False)(until_large),
        by_position,
        lambda x: np.fft.fft(x[x > 0]).real,
        lambda x: sorted(x)[1],
        foreign_without_derivative,
    ],
)
def test_it_works_with_one_warning_that_names_the_line(f):
    with pytest.warns(ad.PerformanceWarning, match=HERE) as caught:
        check(f, X)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ad.TracingError, match=HERE):
        ad.compile(f)(X)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_each_call_takes_its_own_branch():
    assert [ad.grad(lambda x: x * x if x > 0 else -x)(x) for x in (3.0, -3.0, 2.0)] == [6, -1, 4]


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_an_error_can_be_caught_inside_the_function():
    check(with_jitter, X)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_loop_that_runs_off_the_end_stops():
    def f(x, i):
        while x[i] < 5:
            i = i + 1
        return x.sum()

    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        ad.gradient(f, X, np.int64(0))


def test_an_error_that_comes_too_late_for_its_handler_says_so():
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0]

    with pytest.raises(IndexError, match=r"(?s)test_any_python\.py.*too late for an `except`"):
        ad.compile(f)(X, np.int64(9))


def test_type_tests_answer_as_in_numpy():
    def answers(*values):
        types = np.ndarray, np.floating, np.float32, float, int, numbers.Real, Iterable
        return [
            [
                *(isinstance(x, t) for t in types),
                type(x).__name__,
                np.isscalar(x),
                np.iterable(x),
                hasattr(x, "__len__"),
            ]
            for x in (*values, values[0].sum(), values[0][0] > 0, np.zeros(2), np.zeros(2)[0])
        ]

    args = X, np.array(1.0), np.float32(1), 1.0
    assert ad.compile(answers)(*args) == answers(*args)


def objective(x):
    return float(np.sum(x**2))


@pytest.mark.parametrize(
    "f",
    [
        objective,
        lambda x: objective(x),
        lambda x: np.sum(x**2).item(),
        lambda x: sum((x**2).tolist()),
    ],
)
def test_a_python_float_result_keeps_its_derivative(f):
    expected = np.sum(X**2), 2 * X
    assert_same(ad.value_and_grad(f)(X), expected)
    assert_same(ad.compile(ad.value_and_grad(f))(X), expected)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_harmless_conversions_to_float():
    log, penalty = [], 0.1

    def f(x):
        scale = float(np.max(x))
        loss = 0.5 * np.sum((x / scale) ** 2)
        log.append((float(loss), f"{loss:.2f}"))
        return loss + penalty * np.sum(x)

    assert_gradients(ad.gradient(f, X), f, [X])
    assert log[0] == (pytest.approx(loss := 0.5 * np.sum((X / X.max()) ** 2)), f"{loss:.2f}")


def store_element(x, outside):
    outside[0] = x[0]
    return np.sum(outside * x)


def store_slice(x, outside):
    outside[:] = x
    return np.sum(outside * x)


def store_as_out(x, outside):
    return np.sum(np.add(outside, x, out=outside))


def store_by_functions(x, outside):
    np.add.at(outside, [0, 0, 2], x)
    np.copyto(outside[1:], outside[:2] * x[1])
    return np.sum(outside * x)


def fill(x, outside):
    outside.fill(x[0])
    return np.sum(outside * x)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "store", [store_element, store_slice, store_as_out, store_by_functions, fill]
)
def test_a_captured_array_takes_traced_values(store, call):
    def make():
        outside = np.zeros(3)
        return lambda x: store(x, outside), lambda: outside

    agrees(make, call, times=3)


OUTSIDE = np.zeros(4)


def store_the_same_again(x):
    before = np.sum(OUTSIDE * x)
    OUTSIDE[0] = float(x[0])
    return before + np.sum(OUTSIDE * x)


def swallow_the_refusal(x):
    try:
        return special.itstruve0(x).sum()
    except Exception:
        return 1e10


def store_where_others_look(x):
    table = np.zeros(4)
    view = np.lib.stride_tricks.as_strided(table)
    table[:] = x
    return np.sum(view * x)


def test_a_strided_view_sees_a_later_store():
    np.testing.assert_allclose(ad.grad(store_where_others_look)(X), 2 * X)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "f",
    [
        swallow_the_refusal,
        lambda x: math.remainder(x[0], 2),
        lambda x: special.itstruve0(x).sum(),
        lambda x: scipy.interpolate.make_splrep(np.arange(4), x, s=0.1)(0.5),
        lambda x: functools.cache(np.sin)(x[0]),
    ],
)
def test_a_derivative_is_never_dropped_unnoticed(f):
    for call in (ad.grad(f), ad.compile(ad.grad(f))):
        with pytest.raises(ad.TracingError, match=HERE):
            call(X)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "f",
    [
        store_the_same_again,
        lambda x: 2 * float(x[0]),
        lambda x: x[1] * (float(x[0]) + 1),
        lambda x: np.sum(x * np.full(4, float(x[0]))),
        lambda x: sum(map(objective, [x, 2 * x])),
    ],
)
def test_a_conversion_to_float_is_refused_or_keeps_its_derivative(f):
    def afresh(x):
        OUTSIDE[:] = 0
        return f(x)

    with pytest.raises(ad.TracingError, match=HERE):
        ad.grad(afresh)(X)
    assert_gradients([ad.compile(ad.grad(afresh))(X)], afresh, [X])


@pytest.mark.parametrize(
    ("f", "argument", "error", "message"),
    [
        (lambda x, i: x[i], np.array([0, 4]), IndexError, "index 4 is out of bounds .* size 4"),
        (lambda x, i: x[i], np.int64(-5), IndexError, "index -5"),
        (lambda x, i: x.__setitem__(i, 0.0) or x, np.array([9]), IndexError, "index 9"),
        (lambda x, i: (x[i], x)[1], np.array([9]), IndexError, "index 9"),
        (lambda x, m: np.linalg.solve(m, x), np.ones((4, 4)), np.linalg.LinAlgError, "Singular"),
        (lambda x, m: np.linalg.cholesky(m), -np.eye(4), np.linalg.LinAlgError, "definite"),
        (lambda x, m: np.linalg.svd(m).S, np.full((4, 4), np.inf), np.linalg.LinAlgError, "SVD"),
        (lambda x, s: x * math.sqrt(s), -1.0, ValueError, "math domain"),
    ],
)
def test_errors_that_only_the_run_can_find(f, argument, error, message):
    def loss(x, argument):
        return np.sum(f(x, argument))

    pattern = rf"test_any_python.py:{f.__code__.co_firstlineno}: .*{message}"
    with pytest.raises(error, match=pattern):
        ad.gradient(loss, X, argument)
    result = ad.compile(loss)(*ad.to_device((X, argument)))
    with pytest.raises(error, match=pattern):
        float(result + 1)  # at the latest when it is read, also through later operations


def test_constants_made_in_the_function_stay_usable_by_python_and_scipy():
    def f(x):
        grid = np.linspace(0, 1, 4)
        spline = scipy.interpolate.CubicSpline(grid, special.j0(grid))
        order = np.argsort(-grid)
        if grid[order[0]] == 1 and len(grid[grid > 0.5]) == 2:
            return x[order] * spline(grid**2) * X[order]
        return x

    with warnings.catch_warnings(action="error"):
        check(f, X)
        assert_same(ad.compile(f)(X), f(X))
