"""A loop that reads rows and writes elements tapes what it overwrites.

The references are complex-step derivatives in plain NumPy, which are exact to rounding.
"""

import re

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.kernels import without_kernels
from tests.support.references import wave
from tracer.ir import evaluate

N = 34  # the few elements that a trip writes to each row are then a small part of the matrix
A, U, V = wave(N, N) + 5 * np.eye(N), wave(N, N, phase=1), wave(N, N, phase=2)


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(9 + a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(a**3)


def cholesky_by_columns(a):
    for j in range(len(a)):
        a[j:, j] -= a[j:, :j] @ a[j, :j]
        a[j:, j] /= np.sqrt(9 + a[j, j])
    return np.sum(a**3)


def cholesky_with_a_branch(a):
    for i in range(len(a)):
        for j in range(i + 1):
            if i == j:
                a[i, i] = np.sqrt(9 + a[i, i] - a[i, :i] @ a[i, :i])
            else:
                a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return np.sum(a**3)


def lu_by_rows(a):
    """The inner loop writes the same row on every trip, and an element of it too."""
    for i in range(len(a)):
        for k in range(i):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return np.sum(a**3)


def repeated_places(a):
    """Duplicate indices, reads of what was just written, and an inner loop that stops early."""
    for i in range(len(a)):
        for j in range(len(a)):
            a[np.array([0, 0, 1]) * i, np.array([1, 1, 0]) * j] = np.sin(
                a[j, :3] + a[i] @ a[:, j] / 99
            )
            a[j, 3] = np.sin(a[i] @ a[:, j] / 99)
            if a[j, i].real > 0.9:
                break
    return np.sum(a**3)


def slope(f, a, direction=U):
    return f(a + 1e-30j * direction).imag * 1e30


def gradient_of(f, **options):
    return ad.grad(ad.trace(lambda a: f(a.copy()), **options))


def run_in_numpy(g, a):
    """Its result, and the most elements that any value has."""
    region = optimise(traced_region(g, (a,)))
    return evaluate(region, [a])[0], max(y.size for node in region.walk() for y in node.results)


@pytest.mark.parametrize("f", [lu_by_rows, repeated_places])
def test_no_tape_holds_a_row_for_each_element(f):
    gradient, largest = run_in_numpy(gradient_of(f), A)
    assert np.sum(gradient * U) == pytest.approx(slope(f, A), rel=1e-11)
    assert largest <= 3 * A.size


@pytest.mark.parametrize("f", [cholesky, cholesky_by_columns, cholesky_with_a_branch])
def test_xla_neither_tapes_nor_copies_the_matrix(f):
    a, u = wave(100, 100) + 50 * np.eye(100), wave(100, 100, phase=1)
    gradient = gradient_of(f)
    assert np.sum(ad.compile(gradient)(a) * u) == pytest.approx(slope(f, a, u), rel=1e-11)
    assert ad.analyze(gradient, a).temp_bytes < 8 * a.nbytes
    with without_kernels():
        report = ad.analyze(gradient, a)
    assert report.temp_bytes < 8 * a.nbytes
    copies = re.findall(r"f64\[100,100\]\S* copy\(", report.xla_text.partition("\nENTRY")[0])
    assert not copies or ad.devices()[0].platform == "gpu"  # where reads are not ordered


def test_second_derivatives_need_no_more_memory():
    f, gradient = cholesky_by_columns, gradient_of(cholesky_by_columns)
    expected = (slope(f, A + 1e-6 * V) - slope(f, A - 1e-6 * V)) / 2e-6
    for product in (
        ad.grad(lambda a: np.sum(gradient(a) * V)),
        lambda a: ad.hvp(ad.trace(lambda x: f(x.copy())), a, V),
    ):
        found, largest = run_in_numpy(product, A)
        assert np.sum(found * U) == pytest.approx(expected, rel=1e-6)
        assert largest <= A.size


def test_a_batch_of_gradients():
    found, _ = run_in_numpy(ad.vmap(gradient_of(cholesky_by_columns)), np.stack([A, A.T]))
    expected = [slope(cholesky_by_columns, a) for a in (A, A.T)]
    assert np.sum(found * U, axis=(1, 2)) == pytest.approx(expected, rel=1e-11)


def test_an_inner_log_under_checkpoints():
    found, _ = run_in_numpy(gradient_of(cholesky, checkpointing=ad.Periodic(8)), A)
    assert np.sum(found * U) == pytest.approx(slope(cholesky, A), rel=1e-11)


def test_what_was_overwritten_comes_back_exactly():
    def f(a):
        total = 0.0
        for i in range(N - 1):
            total += a[i] @ a[i + 1]
            a[i, i] += 1e30
            a[i, 0], a[i, 1] = np.nan, np.inf
        return total

    assert "undo log" in str(ad.explain(gradient_of(f), A))
    padded = np.pad(A, [(1, 1), (0, 0)])
    np.testing.assert_array_equal(gradient_of(f)(A), padded[:-2] + padded[2:])
