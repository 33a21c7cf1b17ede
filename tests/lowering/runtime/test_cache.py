"""Never stale, and no recompiling."""

import gc
import weakref

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime import back_ends, cache
from tests.support.references import assert_same, check, wave

X = wave(4)


def test_each_call_runs_the_python_once_and_sees_todays_values(compiles):
    state = {"calls": 0, "data": X.copy()}

    def loss(x):
        state["calls"] += 1
        return np.sum(x * state["data"])

    for calls in range(1, 4):
        state["data"] *= 2
        assert_same(ad.gradient(loss, X), (state["data"],))
        assert state["calls"] == calls
    assert ad.cache_info() == (1, 2, 1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, batch, t: np.sum((p * batch - t) ** 2) / 2,
        lambda p, batch, t: np.sum(abs(p) ** t * batch) * 0.5**t,
        lambda p, batch, t: p[t % 4] * batch[t % 3 : t % 3 + 2].sum() * p[t % 3 : t % 3 + 2].sum(),
        lambda p, batch, t: np.sum((p + np.full(4, 1.0 * t)) * p * np.float64(t)),
    ],
)
def test_a_training_loop_compiles_twice(loss, compiles):
    for t in range(6):
        batch = wave(4, phase=t)
        check(lambda p: loss(p, batch, t), X)  # noqa: B023
    assert compiles() == 2


def test_float_arguments_never_recompile(compiles):
    assert [ad.grad(lambda x, k: k * x)(1.0, k) for k in (0.0, 1.0, 2.5)] == [0, 1, 2.5]
    assert compiles() == 1


def test_a_number_varying_inside_a_nested_gradient(compiles):
    for t in (1.0, 2.0, 3.0, 0.0):
        assert ad.grad(ad.grad(lambda x: t * x**3))(2.0) == 12 * t  # noqa: B023
    assert compiles() == 2


def test_constants_are_told_apart_by_their_bits():
    for zero in (0.0, -0.0, 0.0):
        (slope,) = ad.gradient(lambda x: x * np.copysign(2 * x, zero), 1.0)  # noqa: B023
        assert slope == np.copysign(4, zero)


def test_the_cache_is_bounded(monkeypatch, compiles):
    monkeypatch.setattr(cache._executables, "_capacity", 3)
    for size in (1, 2, 3, 1, 4, 5, 1):
        ad.gradient(np.sum, np.ones(size))
    assert ad.cache_info() == (5, 2, 3)
    ad.clear_cache()
    assert ad.cache_info() == (0, 0, 0)


def test_the_cache_keeps_no_user_array_alive():
    class Model:
        def __init__(self):
            self.data = wave(2000)

        @ad.compile
        def loss(self, x):
            return np.sum(x * self.data)

    model, x = Model(), wave(2000)
    model.loss(x)
    ad.gradient(model.loss, x)
    references = [weakref.ref(array) for array in (model.data, x)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_thousands_of_tiny_ops_are_right_without_xla(monkeypatch):
    @ad.with_config(auto_trace=False)
    def relax(u, order):
        for _ in range(40):
            for i in range(1, 5):
                u[i] = np.tanh(u[i - 1] + 0.5 * u[i + 1]) - 0.1 * u[i]
        return u[order]

    monkeypatch.setattr(back_ends, "Executable", None)
    check(relax, wave(6), np.array([4, 1]))
    with pytest.raises(IndexError, match="index 6"):
        ad.gradient(lambda *xs: relax(*xs).sum(), wave(6), np.array([6, 1]))


@pytest.mark.parametrize(
    ("f", "first", "then"),
    [
        (lambda r, p: np.linalg.norm(r) ** p, 4, 2),
        (lambda r, p: np.sum(np.abs(r) ** p), 3.0, 2.0),
        (lambda r, w: np.sum((w * abs(r)) * abs(r)), 3.0, 1.0),
        (lambda r, eps: np.sqrt(np.sum(r * r) + eps) ** 2, 1.0, 0.0),
        (lambda r, p: (np.sum(r * r) ** p) ** 2, 1.5, 0.5),
    ],
)
def test_no_result_depends_on_earlier_calls(f, first, then):
    ad.clear_cache()
    for constant in (first, first + 0.25, then):
        hessian = ad.hessian(lambda r, c=constant: f(r, c), np.zeros(2))
    np.testing.assert_array_equal(hessian, 2 * np.eye(2))


def test_such_a_program_still_compiles_only_twice(compiles):
    for weight in (1.5, 2.5, 3.5, 4.5):
        hessian = ad.hessian(lambda r, w=weight: w * np.linalg.norm(r) ** 2, np.zeros(2))
        np.testing.assert_array_equal(hessian, 2 * weight * np.eye(2))
    assert compiles() == 2
