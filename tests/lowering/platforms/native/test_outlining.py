"""On a CPU, short rows and long stretches of tiny ops are kernels, and products go to BLAS."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms.native import products, rows
from lowering.platforms.native.kernels import kernel
from lowering.runtime.inspection import traced_region
from tests.support.kernels import count_kernels, forced, loads_in_a_run
from tests.support.references import assert_gradients, assert_same, wave
from tracer.ir import evaluate

pytestmark = pytest.mark.cpu

N = 30_011


def areas(a, b, xp=np):
    lengths = xp.linalg.norm(xp.cross(a, b), axis=1)
    return xp.sum((lengths - 1) ** 2 + xp.einsum("ij,ij->i", a, b))


def projected(points, camera, xp=np):
    """A sum over the rows, which every row then needs, parts the work in two."""
    seen = (points - points.mean(axis=0)) @ camera[:3].T + camera[3]
    pixels = seen[:, :2] / (3 + seen[:, 2:] ** 2)
    return xp.sum(xp.exp(-xp.sum(pixels**2, axis=1)) * xp.max(seen, axis=1))


def strains(nodes, stiffness, xp=np):
    corners = nodes[(7 * np.arange(N)[:, None] + np.array([0, 1, 5, 11])) % N]
    edges = corners[:, 1:] - corners[:, :1] + 4 * np.eye(3)
    return xp.sum(xp.linalg.solve(edges, xp.swapaxes(edges, 1, 2)) ** 2 @ stiffness[0])


@pytest.mark.parametrize(("f", "second"), [(areas, N), (projected, 4), (strains, 1)])
def test_gradients_agree_with_jax(f, second):
    args, gradient = (wave(N, 3), wave(second, 3, phase=1)), ad.grad(f, (0, 1))
    with jax.enable_x64(True):
        expected = jax.jit(jax.grad(lambda *xs: f(*xs, jnp), (0, 1)))(*args)
    assert count_kernels(gradient, *args) > 0
    assert_same(gradient(*args), tuple(map(np.asarray, expected)), 1e-8)


def test_each_element_is_read_once_and_nothing_is_stored_between():
    args, gradient = (wave(N, 3), wave(N, 3, phase=1)), ad.grad(areas, (0, 1))
    assert ad.analyze(gradient, *args).temp_bytes < 1000
    assert (
        loads_in_a_run(gradient, *args)[1] < 50 * N
    )  # counting those that LLVM keeps in registers


def test_the_region_of_a_kernel_is_its_meaning():
    args = wave(11, 3), wave(4, 3, phase=1)
    region = optimise(traced_region(ad.grad(projected, (0, 1)), args))
    with forced(2):
        outlined = rows.OutlineRows().run(region)
    assert {node.attrs["tasks"] for node in outlined.nodes if node.op is kernel} > {11}
    assert_same(evaluate(outlined, args), evaluate(region, args))


def test_many_threads_can_run_a_kernel_that_uses_xlas_own():
    gradient, b = ad.compile(ad.grad(areas)), wave(N, 3, phase=9)
    inputs = [wave(N, 3, phase=i) for i in range(4)]
    expected = [gradient(a, b) for a in inputs]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda a: gradient(a, b), inputs * 10))
    assert all(np.array_equal(x, y) for x, y in zip(found, expected * 10, strict=True))


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.complex128])
def test_products_in_any_layout_go_to_blas(dtype, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_TERMS", 100**3)

    def f(a, b, c):
        stacks = np.einsum("ink,jkn->nij", c, c.transpose(0, 2, 1)[:101])
        return a @ b, a.T @ a, b @ b.T, b.T @ a.T, stacks

    args = [wave(*shape, dtype=dtype) / 9 for shape in ((101, 103), (103, 105), (102, 2, 104))]
    assert count_kernels(f, *args) == 5
    assert_same(ad.compile(f)(*args), f(*args))
    assert ad.analyze(np.matmul, *args[:2]).flops == 2 * 101 * 103 * 105


def test_long_stretches_of_tiny_ops_are_kernels_on_either_side_of_what_xla_keeps():
    def chain(x, scale, depth=60):
        return chain(np.sin(x[::-1] * scale) + 0.5 * x, scale, depth - 1) if depth else x

    def f(x):
        scale = np.full(3, x[0] / 3)
        return np.sum(chain(np.sort(chain(x, scale)), scale) ** 2)

    gradient = ad.grad(f)
    assert count_kernels(gradient, wave(3)) >= 2
    assert_gradients([ad.compile(gradient)(wave(3))], f, [wave(3)])


def test_a_deep_nest_of_scalar_branches_is_one_kernel():
    def region(x, depth):
        if not depth:
            return np.exp(-x * x) / (1 + np.sin(x) ** 2) + np.log1p(x * x)
        if np.sin(depth * x) > 0:
            return x * region(x + 0.3, depth - 1)
        return np.tanh(region(0.7 * x, depth - 1))

    def f(x):
        return region(x, 4)

    gradient = ad.grad(f)
    assert count_kernels(gradient, 0.4) == 1
    assert "conditional(" not in ad.analyze(gradient, 0.4).xla_text
    assert_gradients([ad.compile(gradient)(0.4)], f, [0.4])
