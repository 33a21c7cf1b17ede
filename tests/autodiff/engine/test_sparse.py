"""Adjoints of reads and of extrema stay sparse, and ties and NaN get what a dense one gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from autodiff.engine import sparse
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.programs import in_the_evaluator
from tests.support.references import assert_same, wave
from tests.support.work import assert_optimising_changes_nothing, computed_sizes
from tracer import ops

P, Q = wave(61, 5), wave(47, 5, phase=1)
TIED = np.round(2 * P), np.round(2 * Q)
as_written = ad.with_config(reassociate=False)


@pytest.fixture(autouse=True)
def small_arrays_count(monkeypatch):
    monkeypatch.setattr(sparse, "LEAST_SAVING", 1000)
    monkeypatch.setattr(sparse, "BLOCK", 2000)
    yield
    ad.clear_cache()


def squares(p, q):
    return ((p[:, None] - q) ** 2).sum(2)


def nearest(p, q):
    return squares(p, q).min(1)


def chamfer(p, q):
    d = np.sqrt(squares(p, q) + 1)
    return d.min(0).mean() + d.min(1).mean()


def by_argmin(p, q):
    d = squares(p, q)
    return d[np.arange(len(p)), d.argmin(1)]


def descend(p, q):
    for _ in range(3):
        p = p * (1 - 0.1 * nearest(p, q))[:, None]
    return p


LOSSES = {
    "nearest": nearest,
    "Chamfer": chamfer,
    "Hausdorff": lambda p, q: nearest(p, q).max(),
    "k-means": lambda p, q: np.linalg.norm(P[:, None] + 0.1 - q, axis=-1).min(-1, keepdims=True),
    "all axes": lambda p, q: np.abs(p[:, None] - q).sum(2).max(),
    "two of three axes": lambda p, q: np.sin(p[:, None] * q + q).max((0, 1)),
    "masked": lambda p, q: np.where(np.tri(61, 47, dtype=bool), squares(p, q), np.inf).min(1),
    "argmin": by_argmin,
    "three nearest": lambda p, q: np.sort(squares(p, q), axis=1)[:, :3],
    "mapped": lambda p, q: ad.vmap(lambda x: ((x - q) ** 2).sum(1).min())(p),
    "in a loop": ad.trace(descend),
}


def gradients(f):
    return lambda p, q: ad.gradient(lambda *xs: np.sum(np.sin(f(*xs))), p, q)


def large_ops(f):
    sizes = computed_sizes(optimise(traced_region(f, (P, Q))))
    return sum(size >= 61 * 47 for size in sizes)


def assert_as_written(f, *args):
    got = in_the_evaluator(f, args, optimise)
    assert_same(got, as_written(in_the_evaluator)(f, args, optimise), 1e-9)


@pytest.mark.parametrize("name", LOSSES)
def test_the_reverse_sweep_adds_no_large_array(name):
    f = LOSSES[name]
    primals = 2 if name == "in a loop" else 1
    assert large_ops(gradients(f)) <= primals * large_ops(f) < as_written(large_ops)(gradients(f))
    assert_optimising_changes_nothing(f, P, Q)
    assert_as_written(gradients(f), *TIED)


def test_ties_share_as_in_jax_and_nan_spreads_as_written():
    ours = ad.compile(gradients(nearest))
    with jax.enable_x64(True):
        theirs = jax.jit(jax.grad(lambda *xs: jnp.sin(nearest(*xs)).sum(), (0, 1)))
        for args in ((P, Q), TIED, (P, 0 * Q)):
            assert_same(list(ours(*args)), list(map(np.asarray, theirs(*args))))
    for flaw in (np.nan, np.inf):
        p = np.where(np.arange(61)[:, None] == 60, flaw, P)
        assert_same(
            list(ours(p, Q)), as_written(in_the_evaluator)(gradients(nearest), (p, Q), optimise)
        )


@pytest.mark.parametrize(
    "f",
    [
        lambda p, q: ad.vmap(gradients(nearest))(np.stack([p, P]), np.stack([q, Q])),
        lambda p, q: ad.jacobian(lambda q: nearest(p, q), q),
        lambda p, q: ad.pushforward(gradients(chamfer), p, q)(P, Q),
        gradients(lambda p, q: gradients(nearest)(p, q)[1]),
        gradients(lambda p, q: ad.checkpoint(squares)(p, q).min(1)),
        gradients(ad.checkpoint(nearest)),
    ],
)
def test_transforms_compose(f):
    assert_as_written(f, P, Q)
    assert_as_written(f, *TIED)


def test_pooling_needs_no_branch():
    pooled = ad.grad(lambda x: ad.nn.max_pool(np.sin(x) * 2, 2).sum())
    region = optimise(traced_region(pooled, (wave(4, 32, 32, 8),)))
    assert ops.case not in {node.op for node in region.walk()}
