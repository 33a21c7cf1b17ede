"""Each rewrite fires, and keeps both the value and the derivative."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import check, wave


def written_then_read(x):
    x[0, 0], x[1, 1] = np.sin(x[2, 2]), x[0, 1]
    return x[0, 0] * x[2, 0]


def written_twice(x):
    y = np.sin(x)
    y[0] = np.exp(x[1])
    y[0] = 2.0
    return y


@pytest.mark.parametrize(
    ("f", "gone"),
    [
        (lambda x: (x * 1 + 0 - 0) / 1, "multiply add subtract divide"),
        (lambda x: x + np.negative(-np.negative(x * x)), "negate add"),
        (lambda x: (x**0, x**1, x**5, abs(x) ** 0.5), "power"),
        (lambda x: x.T.T.reshape(9).reshape(3, 3), "transpose reshape"),
        (lambda x: x[::-1].copy()[::-1], "reverse"),
        (lambda x: np.concatenate([x, np.exp(x), x[:0]])[:2], "concatenate exponential"),
        (lambda x: (x + 1j * 0).real + x.astype(complex).conj().conj().real, "complex real"),
        (lambda x: np.where(np.ones((3, 3), bool), x, np.exp(x)), "select exponential"),
        (lambda x: x * np.exp(np.full_like(x, 2.0)), "exponential"),
        (lambda x: np.pad(x, 0).sum(()) + x[:1].sum(0), "pad reduce"),
        (lambda x: np.exp(x[:0]).sum() + x, "exponential"),
        (lambda x: written_then_read(x.copy()), "dynamic_update_slice dynamic_slice"),
        (written_twice, "exponential"),
    ],
)
def test_rewrite(f, gone):
    x = wave(3, 3)
    text = ad.code_hlo(f, x)
    assert [name for name in gone.split() if f"stablehlo.{name} " in text] == []
    check(f, x)


def test_a_function_of_a_broadcast_is_computed_once():
    text = ad.code_hlo(lambda x: np.exp(np.broadcast_to(x, (50, 3))), wave(3))
    assert "stablehlo.exponential %arg0 : tensor<3xf64>" in text


def test_a_constant_factor_needs_no_guard_for_strong_zeros():
    assert "select" not in ad.code_hlo(ad.grad(lambda x: np.sum(3 * x / 4)), wave(3))


def test_a_product_with_zero_is_not_folded_away():
    assert np.isnan(ad.compile(lambda x: x * 0)(np.array([np.inf]))).all()
