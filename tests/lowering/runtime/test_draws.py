"""Under `compile`, each call draws what plain Python would."""

import random
import time
import types
from concurrent.futures import ThreadPoolExecutor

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


def lazily_made(x, g):
    g.lazy = getattr(g, "lazy", None) or np.random.default_rng(4)
    return x * g.lazy.random()


def restored_inside(x, g):
    g.saved = getattr(g, "saved", None) or g.rng.bit_generator.state
    g.rng.bit_generator.state = g.saved
    return x * g.rng.random()


def from_a_python_generator(x, g):
    g.batches = getattr(g, "batches", None) or (r.random() for r in [np.random.default_rng(4)] * 9)
    return x * next(g.batches)


def shuffles_a_captured_list(x, g):
    g.order = getattr(g, "order", [0, 1, 2, 3])
    g.rng.shuffle(g.order)
    return x[g.order]


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "f", [lazily_made, restored_inside, from_a_python_generator, shuffles_a_captured_list]
)
def test_generators_that_are_harder_to_see(f):
    assert_same(run(f, ad.compile)[0], run(f, lambda f: f)[0])


def test_a_generator_that_is_replaced_or_passed_on():
    own = types.SimpleNamespace(rng=np.random.default_rng(0))

    @ad.compile
    def f(x):
        own.other = own.rng
        return x + own.rng.random()

    first, second = f(0.0), f(0.0)
    assert own.other is own.rng and type(own.rng) is np.random.Generator
    own.rng = np.random.default_rng(0)
    assert f(0.0) == first != second


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_first_calls_in_several_threads():
    rng = np.random.default_rng(0)
    f = ad.compile(lambda x: time.sleep(0.02) or x + rng.random())
    with ThreadPoolExecutor(3) as pool:
        drawn = sorted(pool.map(f, [0.0] * 6))
    assert drawn == sorted(np.random.default_rng(0).random(6)) and type(rng) is np.random.Generator
