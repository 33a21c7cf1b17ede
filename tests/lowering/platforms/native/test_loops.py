"""On a CPU, a loop runs as one kernel, in place, and does only the work that its masks leave."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import autodiff as ad
from lowering.platforms import prepare
from lowering.runtime.inspection import traced_region
from lowering.xla import ffi
from tests.support.kernels import count_kernels, loads_in_a_run, text_for_a_cpu, without_kernels
from tests.support.references import assert_same, wave

pytestmark = pytest.mark.cpu

SIZE = 20_000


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
    u, a, direction = (wave(SIZE, phase=i) for i in range(3))
    gradient = ad.compile(ad.grad(ad.trace(f), (0, 1)))
    du, da = gradient(u, a)
    ahead, behind = (f(u + h * direction, a + h * direction) for h in (1e-7, -1e-7))
    assert (du + da) @ direction == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)
    assert 0 < events_in_a_run(gradient, (u, a), tmp_path) < SIZE / 10


@pytest.mark.parametrize("f", [sweep, upwind])
def test_an_element_costs_no_copy_of_its_array(f):
    _, loads = loads_in_a_run(ad.grad(ad.trace(f), (0, 1)), wave(500), wave(500, phase=1))
    assert 500 < loads < 60 * 500


def test_a_scalar_loop_leaves_the_work_beside_it_fused():
    def f(u, w):
        return sweep(u, u) + np.sum(1 / (1 + w**2))

    report = ad.analyze(ad.grad(ad.trace(f), (0, 1)), wave(SIZE), wave(100 * SIZE))
    assert "autodiff_kernel" in report.xla_text and report.temp_bytes < 8 * 10 * SIZE


def test_a_loop_over_large_arrays_keeps_xlas_threads_and_its_inner_loop_is_a_kernel():
    def f(u, field):
        for _ in range(9):
            field = np.sin(field) * sweep(u, field[0])
        return field

    text = text_for_a_cpu(f, wave(300), wave(300, 300))
    assert (text.count("stablehlo.while"), text.count("autodiff_kernel")) == (1, 1)


def test_a_function_that_only_xla_vectorises_keeps_its_loop_there():
    def f(u):
        for _ in range(20):
            u = np.log1p(u[::-1] ** 2)
        return u

    assert [count_kernels(f, wave(n, dtype=np.float32)) for n in (9, 4000)] == [1, 0]


def cholesky(a):
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, len(a)):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sum(a**2)


def elimination(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(a**2)


@pytest.mark.parametrize(("f", "most"), [(cholesky, 1.6), (elimination, 4.5)])
def test_the_gradient_of_a_factorisation_visits_only_its_triangles(f, most):
    """On whole rows and columns they would read 7 and 11 times n**3 elements."""
    n = 120
    a, u = wave(n, n) + n * np.eye(n), wave(n, n, phase=1)
    gradient, loads = loads_in_a_run(ad.grad(ad.trace(f)), a.copy())
    assert np.sum(gradient * u) == pytest.approx(f(a + 1e-30j * u).imag * 1e30, rel=1e-10)
    assert n**3 / 2 < loads < most * n**3


def test_a_masked_update_touches_only_its_block():
    def f(a, blocks, weights):
        for top, bottom, left, right in blocks:
            i, j = np.arange(57), np.arange(61)
            inside = ((top <= i) & (i < bottom))[:, None] & (left <= j) & (j < right)
            a -= np.where(inside, np.outer(a[:, 0], a[1]) * weights, 0)
        return a

    blocks = np.array([[-9, 5, 0, 99], [9, 9, 0, 61], [56, 57, 60, 61], [50, 55, 3, 6]] * 3)
    a, weights = wave(57, 61), wave(57, 61, phase=1)
    weights[20, 7] = np.nan
    result, loads = loads_in_a_run(ad.trace(f), a.copy(), blocks, weights)
    assert_same(result, f(a.copy(), blocks, weights))
    assert loads < len(blocks) * a.size


def test_a_sparse_row_costs_its_own_length():
    def substitution(values, columns, starts):
        x = np.ones(len(starts) - 1)
        for i in range(len(x)):
            row = slice(starts[i], starts[i + 1])
            x[i] -= values[row] @ x[columns[row]]
        return x @ x

    values, columns, starts = wave(900) / 9, np.arange(900) * 7 % 300, np.arange(301) * 3
    gradient, loads = loads_in_a_run(ad.grad(substitution), values, columns, starts)
    u = wave(900, phase=1)
    ahead, behind = (substitution(values + h * u, columns, starts) for h in (1e-7, -1e-7))
    assert gradient @ u == pytest.approx((ahead - behind) / 2e-7, rel=1e-6)
    assert loads < 50 * len(values)


def test_a_masked_zero_keeps_its_sign():
    def f(x):
        total = np.zeros(40)
        for k in range(30):
            flipped = -np.where(np.arange(40) < k, np.sin(x + total) * x * x, 0)
            total = total / 2 + np.arctan2(flipped, -1.0) + np.cumsum(flipped) / 99
        return total

    assert_same(ad.compile(ad.trace(f))(wave(40)), f(wave(40)))


def test_state_that_starts_as_one_array_stays_apart():
    def f(x):
        p, q = x * 1, x * 1
        for i in range(1, len(x)):
            p[i] += q[i - 1] * x[i - 1]
            q[i] -= p[i - 1] * x[0]
        return p, q, x

    assert_same(ad.compile(ad.trace(f))(wave(50)), f(wave(50)))


def chase(x, places):
    total = 0.0
    for k in places:
        x[k] += total / 9
        total = np.sin(total + x[k] + np.mean(x[places] ** 2) + x[(k * k) // k]) / 2
    return total + np.sum(x)


def test_an_index_is_checked_or_clamped():
    x, wild = wave(30), np.array([3, 2**62, -(2**63), 0, 10**9, -1] * 4)
    with pytest.raises(IndexError, match=str(2**62)):
        ad.compile(ad.trace(chase))(x.copy(), wild)
    with ad.with_config(bounds_check=False):
        assert count_kernels(ad.grad(chase), x, wild) > 0
        found = ad.compile(ad.grad(ad.trace(chase)))(x, wild)
        with without_kernels():
            assert_same(found, ad.compile(ad.grad(ad.trace(chase)))(x, wild))


def test_a_filter_with_small_solves_is_one_kernel_each_way():
    def likelihood(a, readings):
        x, p, total = np.zeros(3), np.eye(3), 0.0
        for y in readings:
            x, p = a @ x, a @ p @ a.T + 0.1 * np.eye(3)
            s, r = p + np.eye(3), y - x
            gain = p @ np.linalg.inv(s)
            x, p = x + gain @ r, p - gain @ p
            total += r @ np.linalg.solve(s, r) + np.log(np.linalg.det(s))
        return total

    a, u, readings = wave(3, 3) / 2, wave(3, 3, phase=1), wave(40, 3)
    slope = likelihood(a + 1e-30j * u, readings).imag * 1e30
    assert np.sum(ad.grad(likelihood)(a, readings) * u) == pytest.approx(slope, rel=1e-10)
    assert "stablehlo.while" not in text_for_a_cpu(ad.grad(likelihood), a, readings)


def test_other_platforms_and_producers_get_plain_stablehlo():
    f, u = ad.trace(sweep), wave(99)
    region = traced_region(f, (u, u.copy()))
    texts = [ad.code_hlo(f, u, u.copy()), prepare(region, "cuda").text]
    texts += (
        prepare(region, "cpu", **x).text for x in ({"can_set_options": False}, {"is_sharded": True})
    )
    assert all("stablehlo.while" in text and "autodiff_kernel" not in text for text in texts)


def test_an_unknown_version_of_the_interface_gets_plain_stablehlo(monkeypatch):
    monkeypatch.setattr(ffi, "_KNOWN_VERSIONS", [(0, 1)])
    monkeypatch.setattr(ffi, "version", ffi.version.__wrapped__)
    assert count_kernels(sweep, wave(77), wave(77)) == 0
    assert_same(ad.compile(ad.trace(sweep))(wave(77), wave(77)), sweep(wave(77), wave(77)))


def names_of_kernels():
    text = text_for_a_cpu(ad.grad(cholesky), np.eye(30))
    return sorted(word for word in text.split('"') if word.startswith("autodiff_kernel"))


@pytest.mark.breadth
def test_a_kernel_has_the_same_name_in_every_process_so_the_disk_cache_holds():
    script = f"import runpy; print(runpy.run_path({__file__!r})['names_of_kernels']())"
    other = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert other.stdout.strip() == str(names_of_kernels()) != "[]"
