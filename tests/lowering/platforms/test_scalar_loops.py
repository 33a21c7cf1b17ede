"""On a CPU, a long loop over single elements runs as one kernel, however it is nested."""

import jax
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import wave

SIZE = 20_000  # XLA is readier to make one kernel if no array is above 128 KiB


def sweep(u, a):
    for i in range(1, len(u)):
        u[i] = np.tanh(u[i - 1] * a[i] + u[i])
    return np.sum(u**2)


def nest(u, a):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            u[i] += 0.1 * a[i] * (u[i - 1] + u[i + 1] - 2 * u[i])
    return np.sum(u**2)


def upwind(u, a):
    for i in range(1, len(u) - 1):
        if a[i] > 0:
            u[i] -= 0.5 * np.sin(a[i]) * (u[i] - u[i - 1]) + 0.1 * u[i + 1] * a[i - 1]
        else:
            u[i] -= 0.5 * np.sin(a[i]) * (u[i + 1] - u[i]) + 0.1 * u[i - 1] * a[i + 1]
    return np.sum(u**2)


def delay_line(u, a):
    p = q = r = s = t = v = w = x = y = z = u[0]
    for i in range(len(u)):
        p, q, r, s, t, v, w, x, y, z = 0.5 * a[i] * z + u[i], p, q, r, s, t, v, w, x, y
        u[i] = p * v
    return np.sum(u**2)


def events_in_a_run(f, arguments, folder):
    """XLA's profiler has an event for each kernel that it starts."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        np.asarray(f(*arguments)[0])
    (file,) = folder.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    return sum(len(list(line.events)) for plane in planes for line in plane.lines)


@pytest.mark.parametrize("f", [sweep, nest, upwind, delay_line])
def test_the_gradient_starts_no_kernel_per_element(f, tmp_path):
    if ad.devices()[0].platform != "cpu":
        pytest.skip("only a CPU runs a loop as one kernel")
    u, a, direction = (wave(SIZE, phase=i) for i in range(3))
    gradient = ad.compile(ad.grad(ad.trace(f), (0, 1)))
    du, da = gradient(u, a)
    ahead, behind = (f(u + h * direction, a + h * direction) for h in (1e-7, -1e-7))
    assert (du + da) @ direction == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)
    assert 0 < events_in_a_run(gradient, (u, a), tmp_path) < SIZE / 10
