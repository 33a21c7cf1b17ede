"""Large results reuse the memory of dead ones, and never that of one that can still be seen."""

import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from lowering import xla
from lowering.xla import recycling
from tracer.base import memory

pytestmark = pytest.mark.skipif(ad.devices()[0].platform != "cpu", reason="only a CPU recycles")

SIZE = 2**15
BYTES = 8 * SIZE
X = np.arange(SIZE, dtype=float)


@pytest.fixture(autouse=True)
def all_is_large(monkeypatch):
    monkeypatch.setattr(memory, "LARGE_BYTES", BYTES // 4)
    ad.clear_cache()
    yield
    ad.clear_cache()
    recycling._pool.clear()


@pytest.fixture
def fresh(monkeypatch):
    """The spares that had to be allocated."""
    made, allocated = [], recycling._allocated
    monkeypatch.setattr(recycling, "_allocated", lambda *args: made.append(1) or allocated(*args))
    return made


def scaled(x, factor):
    return x * factor


def address(y):
    return y.block_until_ready().storage.array.unsafe_buffer_pointer()


def test_a_loop_takes_turns_with_two_buffers(fresh):
    f, x, addresses = ad.compile(scaled), ad.to_device(X), []
    for factor in np.arange(8.0):
        y = f(x, factor)
        addresses.append(address(y))
        np.testing.assert_array_equal(y, X * factor)
    assert len(fresh) == 2
    assert addresses == addresses[:2] * 4


@pytest.mark.parametrize("wrap", [ad.compile, lambda f: f])
def test_host_callers_need_one_buffer(wrap, fresh):
    f = wrap(ad.grad(lambda x: np.sum(x**2)))
    results = [f(X + i) for i in range(4)]
    np.testing.assert_array_equal(results, [2 * (X + i) for i in range(4)])
    assert len(fresh) == 1


WAYS_TO_HOLD = {
    "itself": lambda y: y,
    "view": lambda y: y[::-1][::-1],
    "buffer": lambda y: y.storage.array,
    "fetched": lambda y: xla.fetch(y.storage.array),
    "dlpack": np.from_dlpack,
    "jax": jnp.from_dlpack,
    "moved": ad.to_device,
    "pending": lambda y: ad.fori_loop(0, 300, lambda i, z: np.maximum(z - 1, y), y),
}


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_held_result_is_never_overwritten(dtype):
    f, x = ad.compile(lambda x: x + x), (X % 64).astype(dtype)
    first, other = ad.to_device((x, -x))
    for name, hold in WAYS_TO_HOLD.items():
        if name != "dlpack" or dtype is np.float32:
            held = hold(f(first).block_until_ready())
            for _ in range(3):
                ad.block_until_ready([f(other) for _ in range(6)])
            np.testing.assert_array_equal(np.asarray(held), x + x, name)


def test_a_result_can_be_an_argument_or_be_donated():
    f, eat = ad.compile(scaled), ad.compile(scaled, donate=0)
    y = ad.to_device(X)
    for _ in range(5):
        y = eat(f(f(y, 2.0), 2.0), 0.5)
    np.testing.assert_array_equal(y, X * 32)


def test_a_call_works_while_jax_traces():
    total = jax.jit(lambda y: y + ad.compile(scaled)(X[1:], 2.0)[1])
    assert total(1.0) == 5


def test_threads_never_share_a_buffer():
    f, x = ad.compile(scaled), ad.to_device(X)
    f(x, 0.0)

    def is_right(factor):
        pair = f(x, factor), f(x, -factor)
        return np.array_equal(pair, [X * factor, X * -factor])

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, map(float, range(200))))


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(recycling, "POOL_BYTES", 3 * BYTES)
    f, x = ad.compile(scaled), ad.to_device(X)
    held = [f(x, float(i)) for i in range(6)]
    assert recycling.pooled_bytes() == 3 * BYTES
    np.testing.assert_array_equal(held, np.arange(6)[:, None] * X)
    assert not recycling.worth_recycling([ad.to_device(np.tile(X, 2)).type], [])


def test_the_pool_empties_with_the_function_or_the_cache():
    f = ad.compile(scaled)
    f(X, 2.0)
    assert recycling.pooled_bytes() == BYTES
    del f
    gc.collect()
    assert recycling.pooled_bytes() == 0
    ad.gradient(lambda x: np.sum(x**2), X)
    assert recycling.pooled_bytes() == BYTES
    ad.clear_cache()
    gc.collect()
    assert recycling.pooled_bytes() == 0


def test_small_results_are_left_alone(fresh):
    ad.compile(scaled)(X[:100], 2.0)
    assert not fresh
    assert recycling.pooled_bytes() == 0


def test_large_host_arrays_are_copied_once():
    for given in (X[1:], X.reshape(64, -1).T, X.astype(">f8")):
        copy = memory.private_copy(given, np.dtype(float))
        np.testing.assert_array_equal(copy, given)
        assert memory.shareable(copy) is copy
        assert xla.put(copy, ad.devices()[0]).unsafe_buffer_pointer() == copy.ctypes.data
