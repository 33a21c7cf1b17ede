"""A repeated call outside `compile` skips its Python, and nobody can tell."""

import dataclasses
import logging
import random
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from scipy import integrate, optimize

import autodiff as ad
from lowering.runtime import back_ends
from lowering.runtime.reuse import replay, store
from tests.support.references import assert_same
from tests.support.reuse import counting_traces, is_reused

X = np.array([0.3, 0.7, 1.1])
POINTS = [X + 0.1 * n for n in range(4)]
traced_anew = ad.with_config(reuse_traces=False)


class Scaled:
    scale = 2.0

    def loss(self, x):
        return self.scale * np.sum(np.sin(x) ** 2)


def by_enzyme(f, x):
    ad.autodiff(ad.Reverse, f, ad.Duplicated(x, shadow := np.ones(3)))
    return shadow


TRANSFORMS = {
    "gradient": ad.gradient,
    "a fresh lambda": lambda f, x: ad.withgradient(lambda y, n: n * f(y), x, 3),
    "keywords": lambda f, x: ad.value_and_grad(lambda c, y, *, z: c * f(y + z), 1)(2.0, x, z=x),
    "pullback": lambda f, x: ad.pullback(f, x)[1](x[0]),
    "pushforward": lambda f, x: ad.pushforward(f, x)(x),
    "hessian": ad.hessian,
    "hvp": lambda f, x: ad.hvp(f, x, 2 * x),
    "vmap": lambda f, x: ad.vmap(f)(x),
    "enzyme": by_enzyme,
    "on a device": lambda f, x: ad.to_host(ad.gradient(f, ad.to_device(x))),
    "train_step": lambda f, x: ad.train_step(f, ad.TrainState(x, ad.optim.Adam(0.1)))[0].opt_state,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform(name):
    transform, model = TRANSFORMS[name], Scaled()
    for model.scale in (2.0, 3.0):
        assert is_reused(lambda: transform(model.loss, X))
        assert_same(transform(model.loss, 2 * X), traced_anew(transform)(model.loss, 2 * X))
    assert not is_reused(lambda: traced_anew(transform)(model.loss, X))


def test_the_second_call_is_reused_and_compiles_nothing(compiles):
    with counting_traces() as traces:
        gradients = [ad.gradient(lambda x: np.sum(np.sin(x)), x)[0] for x in POINTS]
    np.testing.assert_allclose(gradients, np.cos(POINTS))
    assert (traces(), compiles(), ad.cache_info().hits) == (1, 1, 3)


def test_optax():
    schedule = optax.linear_schedule(0.1, 0.0, 10)
    ours = theirs = ad.TrainState(X, optax.sgd(schedule))
    with counting_traces() as traces:
        for _ in range(6):
            ours, _ = ad.train_step(lambda w: w @ w, ours)
    rates = [float(schedule(n)) for n in range(6)]
    np.testing.assert_allclose(ours.params, theirs.params * np.prod(1 - 2 * np.array(rates)), 1e-6)
    assert traces() <= 3


def test_arguments_that_are_objects_or_registered_trees():
    @jax.tree_util.register_pytree_node_class
    class Pair:
        power = 2

        def __init__(self, a):
            self.a = a

        def tree_flatten(self):
            return (self.a,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    @dataclasses.dataclass
    class Weights:
        w: float
        tags: set

    def slope():
        def f(pair, weights, model):
            return model.scale * pair.a**pair.power * len(weights.tags)

        return ad.gradient(f, Pair(3.0), weights, model)[0].a

    weights, model = Weights(1.0, {"a"}), Scaled()
    assert is_reused(slope) and slope() == 12
    Pair.power, model.scale = 3, 1.0
    assert slope() == 27
    weights.tags.add("b")
    assert slope() == 54


def test_an_array_that_is_both_captured_and_passed():
    def f(x):
        return x @ X

    assert is_reused(lambda: ad.gradient(f, X))
    np.testing.assert_array_equal(ad.gradient(f, 2 * X)[0], X)


def test_enzymes_refusals_hold_for_a_repeated_call():
    captured = X.copy()

    def f(x):
        x *= 2
        return x @ captured

    def call(x, shadow):
        return ad.autodiff(ad.Reverse, f, ad.Duplicated(x, shadow))

    assert is_reused(lambda: call(X.copy(), np.zeros(3)))
    with pytest.raises(ad.TracingError, match="by another name"):
        call(captured, np.zeros(3))
    with pytest.raises(ValueError, match="overlaps"):
        call(*[X.copy()] * 2)


def test_a_captured_device_array():
    weights = ad.to_device(X)

    def slope():
        return ad.gradient(lambda x: x @ weights, X)[0]

    assert is_reused(slope)
    weights[0] = 5.0
    assert slope()[0] == 5.0


def test_results_are_fresh():
    def f(x):
        return np.sum(x), [X, "text"], {1}

    def without_the_set(x):
        return f(x)[:2]

    assert is_reused(lambda: ad.withgradient(without_the_set, X))
    first = ad.withgradient(without_the_set, X).val[1]
    first[0][:], first[1:] = 0, []
    assert_same(ad.withgradient(without_the_set, X).val[1][0], X)
    assert not is_reused(lambda: ad.withgradient(f, X))


def test_prints_and_logs_are_replayed(capsys, caplog):
    logger = logging.getLogger("reused")

    def f(x):
        print("at", x[0])
        for i in range(12):
            x = np.sin(x)
            logger.info("%d: %.3f", i, x[1])
        return np.sum(x)

    for level in (logging.WARNING, logging.INFO):
        caplog.set_level(level, "reused")
        assert is_reused(lambda: ad.gradient(f, X))
        outputs = []
        for call in (f, ad.grad(f)):
            capsys.readouterr(), caplog.clear(), call(2 * X)
            outputs.append((capsys.readouterr().out, caplog.messages))
        assert outputs[0] == outputs[1] and len(outputs[0][1]) == 12 * (level == logging.INFO)


def test_a_replayed_print_follows_the_print_options(capsys):
    def call():
        return ad.gradient(lambda x: print(x / 3) or x[0], X)

    assert is_reused(call)
    with np.printoptions(precision=1):
        call()
    assert capsys.readouterr().out.endswith("[0.1 0.2 0.4]\n")


def test_draws_are_made_again():
    def values(transform):
        rng = np.random.default_rng(0)
        np.random.seed(1), random.seed(2)

        def f(x):
            for _ in range(12):
                x = np.sin(x) + rng.normal(size=3)
            return x @ np.random.rand(3) * random.random()

        return [*(transform(f)(x) for x in POINTS), rng.random(), np.random.rand()]

    with counting_traces() as traces:
        got = values(lambda f: lambda x: ad.withgradient(f, x).val)
    np.testing.assert_allclose(got, values(lambda f: f))
    assert traces() == 2


def test_draws_that_python_needs():
    def values(transform):
        rng = np.random.default_rng(0)

        def f(x):
            return x[0] * len("abcdef"[rng.integers(5) :]) * rng.random()

        return [transform(f)(X) for _ in range(6)]

    np.testing.assert_allclose(
        values(lambda f: lambda x: ad.withgradient(f, x).val), values(lambda f: f)
    )


def by_name(x):
    """No branch can be compiled that gives a function."""
    return {True: np.sin, False: np.cos}[bool(x[0] > 0)](x).sum()


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("hot", [replay.HOT, 2], ids=["in NumPy", "by the program"])
def test_a_value_that_python_needed_is_checked(hot, monkeypatch, compiles):
    monkeypatch.setattr(replay, "HOT", hot)
    with counting_traces() as traces:
        for x in [*POINTS, -X, X, -2 * X, 2 * X, -3 * X]:
            np.testing.assert_allclose(ad.grad(by_name)(x), np.cos(x) if x[0] > 0 else -np.sin(x))
    assert (traces(), compiles()) == (2, 4 if hot == 2 else 2)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_float_or_an_error_that_python_needed():
    def f(x, t, i):
        try:
            return x[i] * np.copysign(1, float(t))
        except IndexError:
            return x[0] * 7

    def slope(t, i):
        return ad.grad(f)(X, t, np.int64(i)).tolist()

    assert is_reused(lambda: slope(0.0, 1))
    assert [slope(0.0, 2), slope(-0.0, 2), slope(0.0, 3)] == [[0, 0, 1], [0, 0, -1], [7, 0, 0]]


def test_each_call_warns_where_python_would():
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in POINTS:
            ad.gradient(by_name, x)
    assert len(caught) == len(POINTS)


def test_a_hot_program_moves_from_numpy_to_xla(monkeypatch, compiles):
    monkeypatch.setattr(back_ends, "HOT", 3)
    monkeypatch.setattr(back_ends, "_FEWEST_OPS", 1)
    with mock.patch.object(back_ends, "evaluate", wraps=back_ends.evaluate) as in_numpy:
        gradients = [ad.gradient(lambda x: np.sum(np.sin(x)), x)[0] for x in POINTS]
    np.testing.assert_allclose(gradients, np.cos(POINTS))
    assert in_numpy.call_count == 2


def test_run_time_errors():
    def slope(i):
        return ad.gradient(lambda x, i: x[i], X, np.int64(i))

    assert is_reused(lambda: slope(1))
    with pytest.raises(IndexError, match=r"test_reuse\.py"):
        slope(3)


def test_solvers_run_again():
    def root(c):
        try:
            return optimize.brentq(lambda z: z**3 - c, 0, 3)
        except ValueError:
            return 5 * c

    def decay(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], rtol=1e-9, atol=1e-9).y[
            0, -1
        ]

    assert is_reused(lambda: ad.withgradient(root, 2.0)) and is_reused(lambda: ad.grad(decay)(1.0))
    with counting_traces() as traces:
        np.testing.assert_allclose(ad.withgradient(root, 8.0).grad, 1 / 12)
        np.testing.assert_allclose(ad.grad(decay)(1.01), -np.exp(-1.01), 1e-6)
    assert not traces()
    assert [ad.grad(root)(c) for c in (64.0, 64.0, 8.0)] == pytest.approx([5, 5, 1 / 12])


def test_a_function_that_is_never_reused_is_seldom_observed():
    site = store.Site()
    assert sum(site.wants_observing() for _ in range(1000)) < 25


def test_the_copies_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 50_000)
    arrays = [np.full(1000, float(n)) for n in range(4)]
    for array in arrays:
        assert is_reused(lambda: ad.gradient(lambda x: x * np.sum(x * array), 1.0))  # noqa: B023
    assert 48_000 <= sum(entry.nbytes for entry in store._alive if entry.replay) <= 50_000


def test_threads():
    models = [Scaled() for _ in range(4)]

    def work(n):
        models[n].scale = float(n)
        return [ad.grad(models[n].loss)(x) - n * np.sin(2 * x) for x in POINTS * 5]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(work, range(4))), 0, atol=1e-12)


def test_explain_says_why():
    history, model = [], Scaled()

    def report(f):
        return str(ad.explain(ad.grad(f), X))

    assert "Reused when it is repeated" in report(model.loss)
    assert "it changes `history`" in report(lambda x: history.append(1) or x[0])
    assert "`time.time`" in (timed := report(lambda x: x[0] * time.time())) and __file__ in timed
    assert "`reuse_traces` is off" in traced_anew(report)(model.loss)
    for model.scale in (1.5, 2.5):
        ad.gradient(model.loss, X)
    assert "`Scaled().scale` had changed" in report(model.loss)
