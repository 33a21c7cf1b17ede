import copy
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, leaves, wave

A, B = wave(3, 3), wave(3, 3, phase=1)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: (a @ b, a + a, a * b, a.sum(), -a, 2 / b, a > b, B - a),
        lambda a, b: (np.sin(a), np.concatenate([a, b]), np.linalg.solve(a, b), a.argmax(1)),
        lambda a, b: (a[0], a.T[1:, ::-1], a[[0, 2]], a[a > 0], a[1, 2], a[b.argmax() // 3], [*a]),
        lambda a, b: (
            np.zeros_like(a),
            a.astype(np.float32) * 2.0,
            np.sort(np.linalg.eigvals(a @ a.T)),
        ),
    ],
)
def test_operations_work_outside_compile(f):
    results = f(*ad.to_device((A, B)))
    assert all(isinstance(y, ad.DeviceArray) for y in leaves(results))
    assert_same(ad.to_host(results), f(A, B))


def test_writes_and_views_behave_as_in_numpy():
    def f(a, b):
        row, before, same, total = a[1], a.copy(), a, a.sum()
        first = total
        a[0] = 1
        a.T[1] += b[2]
        same *= 2
        total += 1
        np.add.at(row, [0, 0], 1.0)
        return a, row, before, first, total

    assert_same(ad.to_host(f(*ad.to_device((A, B)))), f(A.copy(), B))


def test_an_ndarray_can_be_updated_from_a_device_array():
    host = A.copy()
    alias = host
    host += ad.to_device(B)
    assert host is alias
    assert_same(host, A + B)


def test_each_operation_is_cached(compiles):
    a = ad.to_device(A)
    for i in range(3):
        a = a @ a * 0.5
        a[i] = 1.0
    assert compiles() == 4  # the product, the scaling, and the write before and after `i` varies


def test_conversions():
    a = ad.to_device(A)
    host = np.asarray(a)
    host[0] = 0
    for other in (
        a,
        pickle.loads(pickle.dumps(a)),
        copy.deepcopy(a),
        np.from_dlpack(ad.to_device(A, "cpu")),
    ):
        np.testing.assert_array_equal(other, A)
    assert (float(a[0, 1]), a[0].tolist(), len(a), bool(a[0, 0] > 0)) == (A[0, 1], [*A[0]], 3, True)
    assert f"{a[0, 0]:.2f}" == f"{A[0, 0]:.2f}" and repr(a).startswith("DeviceArray(")


def test_trees_move_and_come_back_as_they_were():
    tree = {"w": A, "i": np.array([2**40 + 5]), "s": np.float32(1), "rate": 0.1, "n": 3, "tag": "a"}
    moved = ad.to_device(tree)
    assert ad.block_until_ready(moved) is moved
    assert moved["w"].device == ad.devices()[0] and (moved["n"], moved["tag"]) == (3, "a")
    assert (moved["s"] * moved["rate"]).dtype == np.float32
    assert_same(ad.to_host(moved), tree)


@pytest.mark.parametrize("place", [ad.to_device, jnp.asarray])
def test_results_stay_on_the_device_if_any_argument_is(place):
    a = place(A.astype(np.float32))
    value, gradients = ad.withgradient(lambda a, s: np.sum(a * a) * s, a, 2.0)
    y, back = ad.pullback(np.sin, a)
    results = value, gradients, y, back(B), ad.compile(np.cos)(a)
    assert all(isinstance(x, ad.DeviceArray) for x in leaves(results))
    assert_same(ad.to_host(gradients[0]), 4 * A.astype(np.float32))


def test_a_source_array_changed_later_does_no_harm():
    slow = ad.compile(lambda big, x: np.tanh(big @ big).sum() * 0 + x)
    big = ad.to_device(wave(300, 300))
    for _ in range(20):  # XLA shares memory only with arrays that happen to be aligned
        x = np.ones(64)
        placed, result = ad.to_device(x), slow(big, x)
        x[:] = 7
        assert_same(ad.to_host((placed, result)), (np.ones(64),) * 2)


def test_a_missing_or_unknown_device_is_named():
    with pytest.raises(ValueError, match="'cpu', 'gpu'"):
        ad.to_device(A, "abacus")
    if ad.devices()[0].platform != "gpu":
        with pytest.raises(ad.Error, match="cuda12"):
            ad.to_device(A, "gpu")
