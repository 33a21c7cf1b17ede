"""`compile` warns once if a number, flag or string that it has captured changes."""

import collections
import enum
import functools
import os
import types

import numpy as np
import pytest

import autodiff as ad

X = np.array([0.3, 0.7, 1.1])
Mode = enum.Enum("Mode", "FAST EXACT")
Limits = collections.namedtuple("Limits", "low high")


class Layer:
    is_scaled = True

    def __init__(self):
        self.training, self.mode, self.limits = True, Mode.FAST, Limits(0.0, 9.0)
        self.options, self.weights, self.taps = {"rate": 0.5, "epoch": 0}, {"a": 1.0}, [1.0, 0.0]
        self.grid, self.t, self.size, self.calls = types.SimpleNamespace(t=1.0), 0.0, 3, 0
        self.table = functools.lru_cache(float)

    def forward(self, x):
        self.calls += 1
        x = x * self.grid.t * sum(self.weights.values()) * max(self.taps) * self.table(1)
        x = x + self.limits.low + len(os.environ.get("SHIFT", ""))
        is_on = self.training and self.is_scaled and self.mode is Mode.FAST
        return x * self.options["rate"] if is_on else x


CHANGES = {
    "training": "layer.training = False",
    "is_scaled": "layer.is_scaled = False",
    "mode": "layer.mode = Mode.EXACT",
    "low": "layer.limits = Limits(1.0, 9.0)",
    "rate": 'layer.options["rate"] = 0.25',
    "weights": 'layer.weights["a"] = 2.0',
    "taps": "layer.taps[0] = 2.0",
}


@pytest.mark.parametrize("name", CHANGES)
def test_only_what_was_read_brings_the_warning(name, monkeypatch):
    layer, forward = Layer(), ad.compile(Layer.forward)
    forward(layer, X), forward(layer, X[:2])
    layer.t, layer.size, layer.options["epoch"], layer.limits = 1.0, 4, 1, Limits(0.0, 5.0)
    layer.table(2), monkeypatch.setenv("UNRELATED", "1")
    forward(layer, X)  # a warning would be an error
    exec(CHANGES[name])
    with pytest.warns(ad.PerformanceWarning, match=name) as caught:
        results = [forward(layer, X) for _ in range(3)]
    assert len(caught) == 1 and caught[0].filename == __file__
    np.testing.assert_array_equal(results, [X / 2] * 3)
