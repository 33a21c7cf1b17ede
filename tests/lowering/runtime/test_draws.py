"""Under `compile`, each call draws what plain Python would."""

import random
import types

import numpy as np
import pytest
import scipy.stats

import autodiff as ad
from tests.support.references import assert_same

X = np.arange(1.0, 5.0)


def run(f, wrap):
    """Three calls from fixed seeds, and then one more draw from each generator."""
    np.random.seed(0)
    random.seed(0)
    rng = np.random.default_rng(0)
    g = types.SimpleNamespace(
        rng=rng, old=np.random.RandomState(1), own=random.Random(2), normal=rng.normal, runs=[]
    )

    def call(x):
        g.runs.append(None)
        return f(x, g)

    call = wrap(call)
    results = [call(X) for _ in range(3)]
    after = [source.random() for source in (np.random, random, rng, g.old, g.own)]
    return (results, after), len(g.runs)


def in_a_loop(x, g):
    for _ in range(3):
        x = x + g.rng.normal(size=4) * g.rng.uniform()
    return x


def seeded_inside(x, g):
    np.random.seed(3)
    return x[: np.random.randint(1, 4)] * np.random.default_rng(5).random()


@pytest.mark.parametrize("wrap", [ad.compile, lambda f: ad.compile(ad.trace(f))])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, g: x * (g.rng.random(x.shape) < 0.5) / 0.5,
        lambda x, g: ad.grad(lambda y: np.sum(y * g.normal(0, 2, 4)))(x) + g.rng.normal(),
        lambda x, g: x[g.rng.permutation(4)] + x[g.rng.integers(4)] + g.rng.choice([1.0, 5.0]),
        lambda x, g: x * g.old.randn(4) + np.random.rand(4) * np.random.normal(),
        lambda x, g: x * random.gauss(0, 1) + g.own.random() + x[random.randrange(4)],
        lambda x, g: x * np.random.default_rng(g.rng).random() * isinstance(g.own, random.Random),
        in_a_loop,
        seeded_inside,
    ],
)
def test_draws_are_fresh_and_the_function_is_traced_once(f, wrap):
    (expected, _), (got, runs) = run(f, lambda f: f), run(f, wrap)
    assert_same(got, expected)
    assert runs == 1


def shuffles(x, g):
    order = np.arange(4)
    g.rng.shuffle(order)
    return x[order]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "f",
    [
        lambda x, g: x * [1.0, 2.0, 3.0][g.rng.integers(3)],
        lambda x, g: x * random.choice([1, 2.5, 4]),
        lambda x, g: x * scipy.stats.norm.rvs(size=4),
        lambda x, g: x * scipy.stats.norm.rvs(size=4, random_state=g.rng),
        shuffles,
    ],
)
def test_draws_that_python_needs_are_fresh_too(f):
    with pytest.warns(ad.PerformanceWarning, match="random draws"):
        got = run(f, ad.compile)
    assert_same(got, run(f, lambda f: f))


def test_a_generator_as_an_argument():
    f, rng = ad.compile(lambda x, rng: x + rng.random()), np.random.default_rng(0)
    assert_same([f(0.0, rng), f(0.0, rng)], np.random.default_rng(0).random(2).tolist())
