"""Loops whose trips are independent become batched ops, and their padding never shows."""

import contextlib

import numpy as np
import pytest

import autodiff as ad
from autodiff.engine.forward import jvp_region
from autodiff.engine.reverse import vjp_region
from lowering.passes.optimiser import optimise
from lowering.passes.rewrites import loops, masks, reductions
from lowering.runtime.inspection import traced_region
from tests.support.loop_nests import SHAPES, random_nest
from tests.support.modules import plain_xla
from tests.support.references import assert_same, wave
from tracer import ops
from tracer.ir import Builder, evaluate, verify


@contextlib.contextmanager
def at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "_FEWEST_ELEMENTS", 0)
        patch.setattr(masks, "_FEWEST_ELEMENTS", 0)
        patch.setattr(reductions, "_SHORTEST_SIDE", 2)
        yield


def outcome(region, arrays):
    try:
        return evaluate(region, arrays)
    except IndexError:
        return None


def pulled(region):
    with Builder():
        return vjp_region(region, range(len(region.results)))


def pushed(region):
    with Builder():
        return jvp_region(region)


def assert_nest_is_unchanged(seed):
    """With NaN in a few elements. A strong zero may give a derivative where the loop has none."""
    rng, plain = np.random.default_rng(seed), random_nest(seed)
    arrays = [rng.uniform(-0.5, 0.5, shape) for shape in SHAPES]
    for x in arrays[:3] + arrays[4:]:
        x[rng.random(x.shape) < rng.choice([0, 0.03, 0.2])] = np.nan
    with at_any_size():
        fast = optimise(plain)
    verify(fast)
    got, expected = outcome(fast, arrays), outcome(plain, arrays)
    assert_same(got, expected, 1e-9)
    orders = [pulled], [pushed], [pulled, pushed], [pulled], [pulled, pulled]
    for mode in orders[seed % len(orders)] if expected else ():
        with at_any_size():
            fast = optimise(mode(fast))
        plain = mode(plain)
        arrays += [rng.uniform(-1, 1, x.shape) for x in plain.parameters[len(arrays) :]]
        for a, b in zip(evaluate(fast, arrays), evaluate(plain, arrays), strict=True):
            np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], rtol=1e-8, atol=1e-10)


def test_random_nests(pytestconfig):
    first, count = map(pytestconfig.getoption, ("--first-seed", "--programs"))
    for seed in range(first, first + count // 3):
        assert_nest_is_unchanged(seed)


N = 7
SQUARE, LOWER = wave(N, N, phase=1), np.tril(np.ones((N, N), bool))
POISONED = np.where(LOWER, wave(N, N) + 3 * np.eye(N), [np.nan, np.inf] * 3 + [np.nan])
"""No kernel reads it above the diagonal."""


def rank_k_update(low, a):
    c = low * 1
    for i in range(N):
        c[i, : i + 1] *= 1.2
        for k in range(N):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return c[LOWER]


def outer_products(low, a):
    c = np.zeros((N, N))
    for k in range(N):
        c += np.outer(a[:, k], a[k])
    return c * low[-1]


def correlation(low, a):
    c = np.eye(N)
    for i in range(N - 1):
        c[i, i + 1 :] = c[i + 1 :, i] = a[:, i] @ a[:, i + 1 :]
    return c * low[-1]


def covariance(low, a):
    c = np.zeros((N, N))
    for i in range(N):
        for j in range(i, N):
            c[i, j] = c[j, i] = np.sum(a[:, i] * a[:, j])
    return c * low[-1]


def attention(low, a):
    out = np.zeros((N, N))
    for i in range(N):
        scores = a[: i + 1] @ a[i] + low[i, : i + 1]
        weights = np.exp(scores - scores.max())
        out[i] = weights / weights.sum() @ a[: i + 1]
    return out


def pair_energy(low, a):
    energy = 0.0
    for i in range(N):
        for j in range(i):
            energy += low[i, j] / np.sqrt(np.sum((a[i] - a[j]) ** 2))
    return energy


def cholesky(low, a):
    c = low + a / 8
    for j in range(N):
        c[j, j] = np.sqrt(c[j, j] - c[j, :j] @ c[j, :j] / 9)
        for i in range(j + 1, N):
            c[i, j] = (c[i, j] - c[i, :j] @ c[j, :j]) / c[j, j]
    return c[LOWER]


def substitution(low, a):
    x = a * 1
    for i in range(N):
        for j in range(i):
            x[i, j] = (x[i, j] - x[i, :j] @ low[j, :j]) / low[j, j]
    return x


def loss_of(kernel):
    return lambda low, a: np.sum(np.sin(kernel(low, a)))


def optimised_ops(f, *args):
    return list(optimise(traced_region(ad.trace(f), args)).walk())


def count_of(op, nodes):
    return sum(node.op is op for node in nodes)


def multiplies_matrices(node):
    return node.op in (ops.dot_general, ops.masked_dot) and node.results[0].ndim == 2


def slope(f, direction, step=1e-6):
    return (f(SQUARE + step * direction) - f(SQUARE - step * direction)) / (2 * step)


@pytest.mark.parametrize(
    ("kernel", "loops_left", "has_product"),
    [
        (rank_k_update, 0, True),
        (outer_products, 0, True),
        (correlation, 1, True),
        (covariance, 1, True),
        (attention, 0, True),
        (pair_energy, 0, False),
        (cholesky, 1, False),
        (substitution, 2, False),
    ],
)
def test_kernels(kernel, loops_left, has_product):
    """On the evaluator, which spares the suite a compilation for each."""
    loss, seeds = loss_of(kernel), [wave(N, N, phase=2), wave(N, N, phase=3)]
    with at_any_size():
        region = optimise(traced_region(ad.trace(loss), (POISONED, SQUARE)))
        backwards = optimise(pulled(region))
    assert count_of(ops.loop, region.walk()) == loops_left
    assert any(map(multiplies_matrices, region.nodes)) == has_product
    value, *gradients = evaluate(backwards, [POISONED, SQUARE, 1.0])
    assert_same(value[()], loss(POISONED, SQUARE))
    assert not gradients[0][~LOWER].any()
    expected = slope(lambda a: loss(POISONED + a - SQUARE, SQUARE), seeds[0])
    np.testing.assert_allclose(np.sum(gradients[0] * seeds[0]), expected, rtol=1e-6, atol=1e-8)
    expected = slope(lambda a: loss(POISONED, a), seeds[1])
    np.testing.assert_allclose(np.sum(gradients[1] * seeds[1]), expected, rtol=1e-6)


def test_second_order_under_vmap():
    loss, direction = loss_of(rank_k_update), wave(N, N, phase=2)

    def curvature(a):
        return np.sum(ad.hvp(lambda x: ad.trace(loss)(POISONED, x), a, direction) * direction)

    def expected(a, step=1e-4):
        values = [loss(POISONED, a + t * step * direction) for t in (-1, 0, 1)]
        return np.dot(values, [1, -2, 1]) / step**2

    with at_any_size():
        got = ad.vmap(curvature)(np.stack([SQUARE, SQUARE.T]))
    np.testing.assert_allclose(got, [expected(SQUARE), expected(SQUARE.T)], rtol=1e-4)


def test_an_export_runs_on_plain_xla_and_reads_back():
    loss, direction = loss_of(cholesky), wave(N, N, phase=2)
    with at_any_size():
        module = ad.export(ad.trace(loss), POISONED, SQUARE)
    assert b"ad.masked_dot" in module
    assert_same(plain_xla(module)(POISONED, SQUARE)[0], loss(POISONED, SQUARE))
    gradient = ad.grad(lambda a: ad.hlo_call(module, POISONED, a)[0])(SQUARE)
    expected = slope(lambda a: loss(POISONED, a), direction)
    np.testing.assert_allclose(np.sum(gradient * direction), expected, rtol=1e-6)


def test_only_live_lanes_are_checked():
    def f(x, index):
        total = 0.0
        for i in range(N):
            for j in range(i):
                total += x[index[i, j]]
        return total

    index = np.where(np.tril(LOWER, -1), np.arange(N), 99)
    with at_any_size():
        assert not count_of(ops.loop, optimised_ops(f, SQUARE[0], index))
        compiled = ad.compile(ad.trace(f))
        assert_same(ad.to_host(compiled(SQUARE[0], index)), f(SQUARE[0], index))
        index[3, 1], index[5, 0] = 17, 18
        with pytest.raises(IndexError, match="17"):
            ad.to_host(compiled(SQUARE[0], index))


def test_a_batch_beyond_the_budget_stays_a_loop():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                total += np.sum(np.sin(x[i] - x[j]))
        return total

    counts = []
    for budget in (2**30, 2**20, 2**14):
        with ad.with_config(tape_budget_bytes=budget):
            counts.append(count_of(ops.loop, optimised_ops(f, np.ones((200, 8)))))
    assert counts == [0, 1, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_masked_product_on_xla_leaves_out_only_what_is_masked(dtype):
    def f(a, b, flags):
        return np.where(flags[:, None], a[:, :, None] * b, 0).sum(axis=1)

    a, b, flags = wave(16, 17, dtype=dtype), wave(17, 18, dtype=dtype), np.arange(17) % 3 > 0
    a[1, 0] = b[3, 2] = a[2, 1] = np.nan
    assert count_of(ops.masked_dot, optimised_ops(f, a, b, flags)) == 1
    assert_same(ad.to_host(ad.compile(f)(a, b, flags)), f(a, b, flags))
