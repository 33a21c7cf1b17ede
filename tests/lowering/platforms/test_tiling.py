import numpy as np

import autodiff as ad
from tests.support.references import assert_same, wave


def test_a_masked_update_touches_only_its_tiles_and_each_element_once():
    def f(a, blocks, weights):
        for top, bottom, left, right in blocks:
            rows, columns = np.arange(257), np.arange(261)
            inside = (
                ((top <= rows) & (rows < bottom))[:, None] & (left <= columns) & (columns < right)
            )
            a -= np.where(inside, np.outer(a[:, 0], a[1]) * weights, 0)
        return a

    # All of it, nothing, the far corner, and a block whose last tiles must start early.
    blocks = np.array([[0, 257, 0, 261], [9, 9, 0, 261], [256, 257, 260, 261], [150, 255, 3, 260]])
    a, weights = wave(257, 261), wave(257, 261, phase=1)
    weights[0, 7] = np.nan
    assert_same(ad.compile(ad.trace(f))(a.copy(), blocks, weights), f(a.copy(), blocks, weights))
    text = ad.analyze(ad.trace(f), a, blocks, weights).xla_text
    assert "f64[52,53]" in text or ad.devices()[0].platform != "cpu"


def test_the_adjoint_of_a_masked_product_is_added_in_tiles():
    def f(a):
        for j in range(len(a)):
            a[j:, j] -= a[j:, :j] @ a[j, :j] / 99
        return np.sum(a**3)

    a, u, gradient = wave(257, 257), wave(257, 257, phase=1), ad.grad(ad.trace(f))
    assert_same(np.sum(ad.compile(gradient)(a.copy()) * u), f(a + 1e-30j * u).imag * 1e30)
    assert "f64[52,52]" in ad.analyze(gradient, a).xla_text or ad.devices()[0].platform != "cpu"
