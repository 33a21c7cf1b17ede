"""Derivatives at kinks, ties, zeros, infinities and singular matrices."""

import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.references import assert_gradients, wave

inf, nan = np.inf, np.nan
WEIGHTS = wave(3, 3, phase=1)


def overwritten(x):
    y = 1 / x
    y[0] = 5.0
    return np.sum(y)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.max, [2, 5, 5, 5, 1], [0, 1 / 3, 1 / 3, 1 / 3, 0]),
        (np.min, [-inf, -inf, 1], [0.5, 0.5, 0]),
        (np.max, [1, nan], [nan, nan]),
        (lambda x: np.max(x.reshape(2, 2), 1)[1], [1, nan, 3, 2], [0, 0, 1, 0]),
        (lambda x: np.maximum(x[0], x[1]) + 4 * np.minimum(x[0], x[1]), [3, 3], [2.5, 2.5]),
        (lambda x: np.sum(ad.nn.relu(x)), [-1, 0, 2], [0, 0, 1]),
        (lambda x: np.sum(abs(x)), [-2, 0, -0.0], [-1, 0, 0]),
        (lambda x: abs(x[0] + 1j * x[1]), [0, 0], [0, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
        (np.std, [4, 4, 4], [0, 0, 0]),
        (np.prod, [2, 0, 5], [0, 10, 0]),
        (np.prod, [0, 3, 0], [0, 0, 0]),
        (lambda x: np.sum(np.cumprod(x)), [2, 0, 5], [1, 12, 0]),
        (lambda x: np.sum(x[0] ** np.arange(3.0)) + x[0] ** x[1], [0, 2], [1, 0]),
        (lambda x: np.sum(np.sqrt(x) ** 2), [0, 4], [0, 1]),
        (np.sum, [inf, nan], [1, 1]),
        (lambda x: np.sqrt(x[0]), [0, 1], [inf, 0]),
        (lambda x: np.sum(np.where(x > 0, np.log(x), 0)), [-1, 0, 2], [0, 0, 0.5]),
        (lambda x: np.sum(np.exp(x)[1:]), [1000, 0], [0, 1]),
        (overwritten, [0, 2], [0, -0.25]),
        (lambda x: np.sum(1 / (1 + np.exp(-x))), [-900, 0, 900], [0, 0.25, 0]),
        (lambda x: np.logaddexp(np.logaddexp(x[0], x[0]), x[1]), [-inf, 1], [0, 1]),
        (special.logsumexp, [-inf, 1000, 1000], [0, 0.5, 0.5]),
        (lambda x: special.logsumexp([0.0, 1.0], b=x), [1, 0], [1, np.e]),
        (lambda x: special.xlogy(x[0], x[1]), [0, 3], [np.log(3), 0]),
        (lambda x: 1e9 * np.sum(np.sinc(x)), [0, 1e-9], [0, -(np.pi**2) / 3]),
        (lambda x: special.log_ndtr(x[0]), [-40], [40.02496884720726]),
        (lambda x: np.sum(x % 1), [2, -3, 0.5], [1, 1, 1]),
        (lambda x: np.sum(x * ad.stop_gradient(x)), [2, 3], [2, 3]),
        (lambda x: np.sum(x * np.floor(x) + x.astype(int)), [2.5], [2]),
    ],
)
def test_gradient_at_an_awkward_point(f, x, expected):
    np.testing.assert_allclose(ad.gradient(f, np.array(x, float))[0], expected, rtol=1e-9)


def test_complex_gradient_is_by_real_part_plus_i_by_imaginary_part():
    assert ad.gradient(lambda z, x: 2 * (z * x).real + 3 * z.imag, 1 + 5j, 4.0) == (8 + 3j, 2.0)


def test_second_derivative_survives_a_zero_adjoint():
    assert ad.grad(ad.grad(lambda x: (np.sin(x) - np.sin(0.5)) ** 2))(0.5) == pytest.approx(
        2 * np.cos(0.5) ** 2
    )


@pytest.mark.parametrize(
    "matrix",
    [np.zeros((3, 3)), np.eye(3, k=1), np.ones((3, 3)), np.arange(9.0).reshape(3, 3), np.eye(3)],
)
def test_determinant_to_second_order_at_singular_matrices(matrix):
    def cofactors(m):
        return np.cross(np.roll(m, -1, 0), np.roll(m, -2, 0))

    np.testing.assert_allclose(ad.grad(np.linalg.det)(matrix), cofactors(matrix), atol=1e-13)
    second = ad.gradient(lambda m: np.sum(WEIGHTS * ad.grad(np.linalg.det)(m)), matrix)
    assert_gradients(second, lambda m: np.sum(WEIGHTS * cofactors(m)), [matrix])


ROTATION = np.linalg.qr(wave(3, 3))[0]
REPEATED = ROTATION @ np.diag([2.0, 2.0, 5.0]) @ ROTATION.T  # equal only up to rounding


@pytest.mark.parametrize(
    "f",
    [
        lambda m: np.sum(np.log(np.linalg.eigvalsh(m))),
        lambda m: (v := np.linalg.eigh(m)[1][:, 2]) @ WEIGHTS @ v,
        lambda m: (usv := np.linalg.svd(m)).U[:, 0] @ WEIGHTS @ usv.Vh[0],
        lambda m: np.linalg.norm(m, "nuc"),
        lambda m: np.sum(WEIGHTS * np.linalg.pinv(m)),
    ],
)
def test_repeated_values_do_no_harm_while_their_vectors_are_unused(f):
    assert_gradients(ad.gradient(f, REPEATED), f, [REPEATED])


def matrix_root(m):
    values, vectors = np.linalg.eigh(m)
    return np.sum(WEIGHTS * (vectors * np.sqrt(values) @ vectors.T))


@pytest.mark.parametrize(
    ("f", "matrix"),
    [
        (matrix_root, REPEATED),
        (lambda m: np.sum(WEIGHTS * ((usv := np.linalg.svd(m)).U @ usv.Vh)), REPEATED),
        (lambda m: np.linalg.eigh(m)[1][1, 0].imag, wave(3, 3, dtype=complex)),
        (lambda m: np.linalg.svd(m).U[1, 0].real, wave(3, 3, dtype=complex)),
        (lambda m: np.linalg.svd(m).U[1, -1], wave(4, 2)),
        (lambda m: np.linalg.qr(m, "complete").Q[1, -1], wave(4, 2)),
    ],
)
def test_a_vector_that_the_matrix_does_not_determine_gives_nan(f, matrix):
    assert np.isnan(ad.gradient(f, matrix)[0]).any()


def test_least_squares_keeps_its_digits_when_ill_conditioned():
    t = np.linspace(0, 1, 30)
    design, y = np.vander(t, 16), np.sin(3 * t)
    solution = ad.compile(np.linalg.lstsq)(design, y)[0]
    assert np.linalg.norm(design @ solution - y) < 1e-12


def test_forward_mode_at_a_repeated_value_is_right_or_nan():
    direction = np.array([[0, 0], [1.0, 0]])
    assert np.isnan(
        ad.hvp(lambda m: np.sum(np.linalg.eigvalsh(m) ** 2), np.eye(2), direction)
    ).any()
    assert ad.pushforward(lambda m: np.linalg.eigvalsh(m).sum(), np.eye(2))(np.ones((2, 2))) == 2


def test_the_adjoint_of_many_reads_does_not_stall_in_half_precision():
    (gradient,) = ad.gradient(lambda x: x[np.zeros(4096, int)].sum(), np.ones(2, np.float16))
    np.testing.assert_array_equal(gradient, [4096, 0])


@pytest.mark.parametrize("x", [[1e200, 1e200, 0, 0], [0, 0, 1e200, 1e200], [0, 1e200, 1e200, 0, 1]])
def test_two_zeros_beat_an_overflow_in_a_product(x):
    np.testing.assert_array_equal(ad.grad(np.prod)(np.array(x)), np.zeros(len(x)))


@pytest.mark.parametrize("f", [ad.nn.log_softmax, ad.nn.softmax])
def test_the_slope_of_a_saturated_softmax(f):
    x, expected = np.array([38.0, 0.0]), np.exp(-38.0) * np.array([1, -1])
    np.testing.assert_allclose(ad.grad(lambda x: f(x)[0])(x), expected, rtol=1e-12)
    np.testing.assert_allclose(ad.pushforward(f, x)(np.eye(2)[0])[0], expected[0], rtol=1e-12)
