"""`partialsort`, `partialsortperm` and `approx_top_k`."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, check, wave

AWKWARD = np.array([[0.0, np.nan, -0.0, 3, -np.inf, 3, -np.nan], [-np.inf] * 7])


def by_sorting(x, k, rev):
    def rank(v):
        return (1, 0) if v != v else (0, v)

    return np.array(
        [sorted(range(len(r)), key=lambda i: rank(r[i]), reverse=rev)[:k] for r in x], int
    )


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize(
    "x",
    [AWKWARD, np.float32(AWKWARD), np.int8([[3, -128, 127, 3, 0, 1, 2]]), wave(2, 7) > 0],
    ids=lambda x: str(x.dtype),
)
def test_the_order_is_that_of_a_stable_sort(x, approximate):
    cases = [(k, rev) for k in (0, 1, 3, 7) for rev in (False, True)]

    def f(x):
        return [(ad.partialsort(x, *case), ad.partialsortperm(x, *case)) for case in cases]

    orders = [by_sorting(x, *case) for case in cases]
    expected = [(np.take_along_axis(x, order, -1), order) for order in orders]
    with ad.with_config(lower_partialsort_to_approx_top_k=approximate):
        assert_same(f(x), expected)
        assert_same(ad.compile(f)(x), expected)
        assert ("ApproxTopK" in ad.code_hlo(f, x)) == approximate


def test_they_are_differentiable():
    check(lambda x: (ad.partialsort(x, 2), ad.approx_top_k(x * x, 3)), wave(2, 5))


@pytest.mark.parametrize("size", [8, 1000])
def test_without_the_fallback_it_does_not_compile(size):
    with ad.with_config(fallback_approx_top_k_lowering=False):
        assert "is_fallback = false" in ad.code_hlo(ad.approx_top_k, wave(2, size), 2)
        with pytest.raises(ad.CompileError, match="fallback_approx_top_k_lowering"):
            ad.compile(ad.approx_top_k)(wave(2, size), 2)


def test_bad_arguments():
    for call in (lambda: ad.partialsort(wave(3), 4), lambda: ad.approx_top_k(wave(3), 1, 0.0)):
        with pytest.raises(ValueError, match="must be"):
            call()
