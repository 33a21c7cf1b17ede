"""What only a GPU can show. On one, the whole suite runs there too."""

import numpy as np
import pytest

import autodiff as ad
from lowering import xla
from tests.support.references import assert_same, wave

pytestmark = pytest.mark.gpu


def loss(w, x, rows):
    hidden = np.tanh(x[rows] @ w)
    return np.linalg.slogdet(hidden.T @ hidden + np.eye(8))[1] + abs(np.fft.rfft(hidden)).max()


def test_the_gpu_is_the_default_and_agrees_with_the_cpu():
    args = wave(16, 8) / 4, wave(64, 16, phase=1), np.arange(100) % 37
    on_gpu, on_cpu = (ad.gradient(loss, *ad.to_device(args, where)) for where in (None, "cpu"))
    assert (on_gpu[0].device.platform, on_cpu[0].device.platform) == ("gpu", "cpu")
    assert_same(ad.to_host(on_gpu), ad.to_host(on_cpu))


def test_the_last_of_a_million_writes_wins():
    values, places = np.arange(1e6), np.arange(10**6) % 7
    target, expected = ad.to_device(np.zeros(7), "gpu"), np.zeros(7)
    target[ad.to_device(places, "gpu")] = expected[places] = values
    assert_same(ad.to_host(target), expected)


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(ad.TracingError, match="different devices"):
        ad.to_device(wave(3), "gpu") + ad.to_device(wave(3), "cpu")


def test_a_scalar_loop_over_host_arrays_runs_on_the_cpu(monkeypatch):
    def smooth(u):
        for i in range(1, len(u)):
            u[i] = np.tanh(u[i] + 0.5 * u[i - 1])
        return np.sum(u)

    def fetch(array, fetch=xla.fetch):
        platforms.add(array.device.platform)
        return fetch(array)

    u, platforms = wave(5000), set()
    monkeypatch.setattr(xla, "fetch", fetch)
    found = ad.withgradient(smooth, u), ad.compile(ad.grad(smooth))(u)
    assert platforms == {"cpu"}
    assert found[0].val == pytest.approx(smooth(u.copy()))
    on_gpu = ad.grad(smooth)(ad.to_device(u))
    assert on_gpu.device.platform == "gpu"
    assert_same([found[0].grad[0], found[1]], [ad.to_host(on_gpu)] * 2)
