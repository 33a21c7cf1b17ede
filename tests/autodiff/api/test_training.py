"""The optimisers and `train_step`, against Optax."""

import dataclasses
import math
import pickle

import jax
import numpy as np
import optax
import pytest

import autodiff as ad
from tests.support.references import assert_same, leaves, wave
from tracer.base import trees

X, Y = wave(8, 2, dtype=np.float32), wave(8, 2, phase=1, dtype=np.float32)
OURS = {
    "Descent": (ad.optim.Descent(0.1), optax.sgd(0.1)),
    "Momentum": (ad.optim.Momentum(0.1, 0.8), optax.sgd(0.1, 0.8)),
    "Adam": (ad.optim.Adam(0.01), optax.adam(0.01)),
    "AdamW": (ad.optim.AdamW(0.01, weight_decay=0.3), optax.adamw(0.01, weight_decay=0.3)),
    "a schedule": (
        ad.optim.Adam(lambda t: 0.02 * math.exp(-t / 50) if t < 30 else 0.001),
        optax.adam(lambda t: jax.numpy.where(t < 30, 0.02 * jax.numpy.exp(-t / 50), 0.001)),
    ),
    "Optax's schedule": tuple(
        adam(optax.cosine_decay_schedule(0.02, 90)) for adam in (ad.optim.Adam, optax.adam)
    ),
}
CHAIN = optax.chain(
    optax.clip_by_global_norm(0.1),
    optax.adamw(optax.linear_schedule(0.1, 0.01, 20), mask={"w": True, "b": False}),
)


def dense():
    return {"w": wave(2, 2, dtype=np.float32), "b": np.zeros(2, np.float32)}


def squared_error(params, x, y):
    return ((x[:, :, None] * params["w"]).sum(1) + params["b"] - y).__pow__(2).mean()


def by_optax(optimizer, steps):
    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(squared_error)(params, X, Y), state, params)
        return optax.apply_updates(params, updates), state

    params, state = dense(), optimizer.init(dense())
    for _ in range(steps):
        params, state = step(params, state)
    return {key: np.asarray(params[key]) for key in dense()}


def layout(state):
    found, structure = trees.flatten(state)
    return structure, [(x.shape, x.dtype) for x in found]


@pytest.mark.parametrize("name", [*OURS, "an Optax chain"])
def test_a_dense_layer_follows_optax_for_100_steps_in_one_executable(name, compiles):
    optimizer, reference = OURS.get(name, (CHAIN, CHAIN))
    state, step = ad.to_device(ad.TrainState(dense(), optimizer)), ad.compile(ad.train_step)
    first = layout(state)
    for _ in range(100):
        state, _ = step(squared_error, state, X, Y)
        assert layout(state) == first
    assert compiles() == 1 and int(state.step) == 100
    assert_same(ad.to_host(state.params), by_optax(reference, 100), 1e-5)


@pytest.mark.parametrize("optimizer", [OURS["a schedule"][0], CHAIN], ids=["ours", "Optax"])
def test_a_bare_step_is_never_stale_and_compiles_once(optimizer, compiles):
    state = start = ad.TrainState(dense(), optimizer)
    for k in range(4):
        target = Y + k
        expected = squared_error(ad.to_host(state.params), X, target)
        state, (loss, name) = ad.train_step(
            lambda p, x: (squared_error(p, x, target), "aux"),  # noqa: B023
            state,
            ad.to_device(X),
        )
        assert (ad.to_host(loss), name) == (pytest.approx(expected, rel=1e-5), "aux")
    assert compiles() == 1
    assert_same(start.params, dense())


@dataclasses.dataclass
class Model:
    scale: float
    w: np.ndarray
    half: np.ndarray
    rows: np.ndarray
    power: int = 2


@pytest.mark.parametrize("adam", [ad.optim.Adam, optax.adam], ids=["ours", "Optax"])
def test_a_dataclass_with_float64_and_integers_resumes_identically(adam):
    def loss(m):
        return np.sum((m.scale * m.w[m.rows] - 1e-9) ** m.power) + np.sum(m.half**2)

    def train(state, steps):
        for _ in range(steps):
            state, _ = ad.train_step(loss, state)
        return state

    start = Model(1.5, wave(3), np.ones(2, np.float32), np.array([2, 0]))
    once = train(ad.TrainState(start, adam(1e-10)), 1)
    assert_same(once.params.w - start.w, -1e-10 * np.sign(start.w) * [1, 0, 1], 1e-15)
    assert type(once.params.scale) is float and once.params.half.dtype == np.float32
    params, opt_state, step = pickle.loads(
        pickle.dumps((once.params, once.opt_state, int(once.step)))
    )
    resumed, straight = (
        train(ad.TrainState(params, adam(1e-10), opt_state, step), 2),
        train(once, 2),
    )
    assert resumed.step == 3 and not jax.enable_x64.value
    for a, b in zip(leaves(resumed), leaves(straight), strict=True):
        np.testing.assert_array_equal(a, b)


def test_an_optimiser_alone_works_on_plain_arrays(compiles):
    optimizer, params = ad.optim.Adam(0.5), (np.complex64([3 + 4j]), 7)
    updates, state = optimizer.update((params[0], None), optimizer.init(params))
    assert_same(updates, (np.complex64([-0.3 - 0.4j]), None))
    assert state["count"] == 1 and compiles() == 0


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="b2 must be"):
        ad.optim.Adam(0.1, b2=1.0)
    with pytest.raises(TypeError, match="not an optimiser"):
        ad.TrainState(dense(), ad.optim.Adam)
    with pytest.raises(TypeError, match="TrainState"):
        ad.train_step(squared_error, dense(), X, Y)
