"""Programs written for a release keep working, and what they stored keeps opening.

The files in `released` were made by commit 556b974, and must never be made again.
"""

import json
import pickle
import pickletools
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from tests.support.public_api import public_api
from tests.support.references import assert_same

RELEASED = Path(__file__).parent / "released"
X = np.arange(6.0).reshape(3, 2) / 5
OPTIMISERS = [
    ad.optim.Descent(0.1),
    ad.optim.Momentum(0.1, 0.8),
    ad.optim.Adam(0.1),
    ad.optim.AdamW(0.1, weight_decay=0.01),
]


def stored(name):
    return pickle.loads((RELEASED / f"{name}.pickle").read_bytes())


def listed(x):
    return list(x.values()) if isinstance(x, dict) else list(x)


@pytest.mark.parametrize(("name", "old"), json.loads((RELEASED / "api.json").read_text()).items())
def test_a_public_name_takes_the_arguments_that_it_took(name, old):
    new = public_api()[name]
    for key in ("bases", "members"):
        assert set(old.get(key, ())) <= set(new.get(key, ()))
    before, now = old.get("parameters", []), new.get("parameters", [])
    positional = [p for p in before if p[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    assert all(p in now for p in before)
    added = [p for p in now if p not in before]
    assert all(default is not None or kind.startswith("VAR") for _, kind, default in added)


def loss(p, x):
    return np.sum((x @ p["w"] + p["b"] - 1) ** 2)


def trained(optimiser, steps):
    state = ad.TrainState({"w": np.array([0.5, -0.25]), "b": 0.125}, optimiser)
    for _ in range(steps):
        state, _ = ad.train_step(loss, state, X)
    return state


@pytest.mark.parametrize(("i", "optimiser"), list(enumerate([*OPTIMISERS, OPTIMISERS[2]])))
def test_training_resumes_from_a_released_pickle(i, optimiser):
    state = listed(stored("train_states"))[i]
    assert type(state) is ad.TrainState and type(state.optimizer) is type(optimiser)
    resumed, _ = ad.train_step(loss, state, X)
    expected = trained(optimiser, 4)
    assert int(resumed.step) == 4
    assert_same(ad.to_host(resumed.params), expected.params)
    assert_same(ad.to_host(resumed.opt_state), expected.opt_state)


def test_released_device_arrays_open():
    arrays = listed(stored("device_arrays"))
    assert all(isinstance(x, ad.DeviceArray) for x in arrays)
    assert_same(ad.to_host(arrays), [X, X.astype("f4")[1:, 0], np.int64(7), 2.5])


def test_other_released_values_open():
    values = listed(stored("other_values"))
    assert [type(x) for x in values[:4]] == [ad.Const, ad.Active, ad.Duplicated, ad.BatchDuplicated]
    assert values[4:7] == [ad.Reverse, ad.Periodic(3), ad.Binomial(4)]
    assert values[7:10] == [
        ad.PrecisionConfig.HIGH,
        ad.DotGeneralAlgorithmPreset.F32_F32_F32,
        ad.DotGeneralAlgorithm("f4", "f4", "f4"),
    ]
    assert values[10] == ad.config() and values[11].grad == (6.0,)
    assert type(values[13]) is ad.TracingError
    assert values[14:] == [ad.gradient, ad.compile, ad.nn.relu]


def test_they_open_before_the_package_is_imported():
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    for name in ("train_states", "device_arrays"):
        command = [sys.executable, "-c", script, RELEASED / f"{name}.pickle"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=RELEASED.parents[2])
        assert done.stdout == f"{len(stored(name))}\n", done.stderr


def test_new_pickles_name_only_public_paths():
    values = [stored(name) for name in ("train_states", "device_arrays", "other_values")]
    values += (f(np.sin) for f in (ad.grad, ad.value_and_grad, ad.trace, ad.compile, ad.vmap))
    data = pickle.dumps(values, protocol=2)
    names = [name.split() for op, name, _ in pickletools.genops(data) if op.name == "GLOBAL"]
    ours = [pair for pair in names if pair[0].startswith(("autodiff", "lowering", "tracer"))]
    assert {module for module, _ in ours} == {"autodiff", "autodiff.nn", "autodiff.optim"}
    assert not [name for _, name in ours if name.startswith("_")]


@pytest.mark.parametrize("cls", [ad.TrainState, ad.Const, ad.Duplicated, ad.DotGeneralAlgorithm])
def test_the_annotations_of_a_public_class_resolve(cls):
    assert typing.get_type_hints(cls)
