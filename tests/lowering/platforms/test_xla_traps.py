"""Places where plain XLA differs from NumPy without a word."""

import re
import warnings

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms import prepare
from lowering.runtime.inspection import traced_region
from tests.support.references import assert_same, wave

WHOLE = np.arange(1.0, 400)
GAPPY = np.where(np.arange(10_000) == 7_000, np.nan, wave(10_000))
SIGNED = np.array([-7, 7, 0, -(2**63)])

CASES = {
    "max keeps NaN": (lambda x: (x.max(), x.min(), x.reshape(2, -1).max(1)), GAPPY),
    "max keeps NaN in float32": (lambda x: (x.max(), x.min()), GAPPY.astype(np.float32)),
    "argmax finds the first NaN": (lambda x: (x.argmax(), x.argmin()), np.tile(GAPPY, 2)),
    "argmax finds the first tie": (np.argmax, np.ones(10_000)),
    "divide by a constant": (lambda x: (x * 49 / 49, np.floor(x * 49 / 49)), WHOLE),
    "divide by a run-time scalar": (lambda x: x / x[48], 49 * np.arange(400.0) / 48 * 48),
    "divide by a row": (lambda x: np.stack([x, x]) / x, WHOLE),
    "divide twice": (lambda x: x / x[0] / x[1], np.array([1e200, 1e200, 1e300])),
    "mean is exact": (lambda x: x.reshape(-1, 49).mean(1), np.ones(98)),
    "floor division": (lambda n: [(n // k, n % k) for k in (2, -2, 0, -1)], SIGNED),
    "large integer powers": (lambda n: (3**n, 2**n, n**65), np.array([5, 64, 65, 200])),
    "64-bit integers": (lambda n: n + 1, np.array([2**40 + 5])),
    "float to narrow integer": (lambda x: x.astype(np.uint8), np.array([300.0, 2.9, 255.0])),
    "NaN to integer": (lambda x: x.astype(np.int64), np.array([np.nan, -2.9])),
    "complex to bool": (lambda z: z.astype(bool), np.array([1j, 0])),
    "round half to even": (np.round, np.array([0.5, 1.5, 2.5, -2.5])),
    "sort with NaN and zeros": (
        lambda x: np.argsort(x, stable=True),
        np.array([1, np.nan, 0.0, -0.0, -np.nan, -1]),
    ),
    "negative indices": (lambda i: np.take(WHOLE, i), np.array([-1, -399])),
    "the last write wins": (
        lambda i: (y := np.zeros(3), y.__setitem__(i, WHOLE))[0],
        np.arange(399) % 3,
    ),
    "whole logarithms": (lambda n: (np.log2(2**n), np.log10(10**n), np.exp2(n)), np.arange(22.0)),
    "overflow stays overflow": (lambda x: np.log(np.exp(x)), np.array([1000.0, 0.0])),
    "two exponentials": (lambda x: np.exp(x) * np.exp(-x), np.array([1000.0, 0.0])),
    "logarithm of a power": (lambda x: np.log(x**2.5), np.array([-2.0, 1.0])),
    "rounding by a large constant": (lambda x: (x + 2.0**53) - 2.0**53, np.array([0.4, 6.3])),
    "two tiny factors": (lambda m: m * 2.0**-100 * 2.0**-90, np.float32([2.0**100])),
    "determinant of a wide range": (
        lambda d: np.round(np.linalg.det(np.diag(d))),
        np.repeat([1e200, 1e-200], 2),
    ),
    "complex powers of zero": (lambda z: (z**0, z**2, z ** (z + 2.5)), np.zeros(2, complex)),
}


@pytest.mark.parametrize("name", CASES)
def test_exactly_as_in_numpy(name):
    f, x = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        expected = f(x)
    np.testing.assert_equal(ad.compile(f)(x), expected)


def test_an_overlapping_write_behind_a_reshape():
    def shift(a):
        a.flat[2] = 7.0
        a[1:] = a[:-1]
        return a

    np.testing.assert_array_equal(ad.compile(shift)(wave(4, 2)), shift(wave(4, 2)))


def test_an_update_that_one_kernel_reads_both_directly_and_from_its_array():
    def shift_twice(a):
        b = a * 0.5
        b[:3] = a[5:8]
        b[1:] += 0.2 * (b[:-1] - b[1:])
        b[1:] += b[:-1]
        return b

    a = wave(9, 9)
    np.testing.assert_allclose(ad.compile(shift_twice)(a), shift_twice(a), atol=1e-14)


NESTED_SLICES = """
func.func @main(%x: tensor<10xf64>, %i: tensor<i64>, %j: tensor<i64>) -> tensor<2xf64> {
  %five = stablehlo.dynamic_slice %x, %i, sizes = [5] : (tensor<10xf64>, tensor<i64>) -> tensor<5xf64>
  %two = stablehlo.dynamic_slice %five, %j, sizes = [2] : (tensor<5xf64>, tensor<i64>) -> tensor<2xf64>
  return %two : tensor<2xf64>
}"""  # noqa: E501


@pytest.mark.parametrize(("i", "j"), [(0, 7), (9, -2), (-3, 2), (2, 1)])
def test_a_slice_of_a_slice_is_clamped_at_each_step(i, j):
    x, starts = np.arange(10.0), (np.int64(i), np.int64(j))
    expected = x[np.clip(i, 0, 5) :][np.clip(j, 0, 3) :][:2]
    np.testing.assert_array_equal(ad.hlo_call(NESTED_SLICES, x, *starts)[0], expected)
    gradient, *_ = ad.gradient(lambda *xs: ad.hlo_call(NESTED_SLICES, *xs)[0].sum(), x, *starts)
    np.testing.assert_array_equal(gradient, np.isin(x, expected))


def test_one_point_of_a_slice_is_clamped_to_that_slice():
    @ad.trace
    def past_each_window(x, j):
        found = np.zeros(6)
        for i in range(6):
            found[i] = x[i : i + 5][j][0] + found[i - 1]
        return found

    x = np.arange(10.0)
    with ad.with_config(bounds_check=False):
        found = ad.compile(past_each_window)(x, np.array([7]))
    np.testing.assert_array_equal(found, np.cumsum(x[4:]))


def test_the_maximum_of_a_fused_expression_is_found_again():
    """Were `a * b + c` rounded differently the second time, no element would equal the maximum."""
    a, b, c = (wave(64, 300, phase=i, dtype=np.float32) for i in range(3))
    *_, gradient = ad.gradient(lambda a, b, c: np.sum(np.max(a * b + c, 1) * a[:, 0]), a, b, c)
    np.testing.assert_allclose(gradient.sum(1), a[:, 0], rtol=1e-6)


def test_a_long_unrolled_stencil_does_not_multiply_in_fusion():
    def diffuse(u):
        for _ in range(12):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u**2)

    assert ad.analyze(ad.grad(diffuse), wave(1000)).flops < 12 * 1000 * 200


def test_an_index_that_serves_many_reads_is_not_stored():
    """XLA's GPU compiler fails on a barrier before an index, and `to_jax` can give it no option."""

    @ad.trace
    def sweep(u, a):
        for i in range(1, len(u)):
            u[i] = np.tanh(u[i - 1] * a[i] + u[i])
        return np.sum(u**2)

    region = optimise(traced_region(ad.grad(sweep, (0, 1)), (wave(60), wave(60))))
    assert "barrier" not in prepare(region, "cuda", can_set_options=False).text


def test_a_product_that_reads_an_older_version_of_a_matrix_costs_no_copy():
    def f(a):
        for i in range(len(a)):
            old = a.copy()
            a[i] = np.sin(a[i])
            a[:, i] = old @ old[i] / 40
        return a

    a = wave(40, 40)
    assert_same(ad.compile(f)(a.copy()), f(a.copy()))
    loops = ad.analyze(f, a).xla_text.partition("\nENTRY")[0]
    assert not re.search(r"f64\[40,40\]\S* copy\(", loops) or ad.devices()[0].platform != "cpu"


def test_a_cpu_is_not_asked_for_the_precision_that_it_always_has():
    with ad.with_config(dot_general_precision=ad.PrecisionConfig.HIGHEST):
        region = optimise(traced_region(np.matmul, (wave(3, 3), wave(3))))
    assert "HIGHEST" in prepare(region, "cuda").text
    assert "HIGHEST" not in prepare(region, "cpu").text
