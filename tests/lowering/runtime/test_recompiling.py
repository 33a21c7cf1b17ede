import numpy as np
import pytest

import autodiff as ad
from lowering.runtime.recompiling import PATIENCE

W = np.ones(2)


def step(w, t):
    return w * 2


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (lambda i: i, r"values of its argument `t`.*np\.int64\(t\)"),
        (lambda i: np.ones(i + 1), "shapes of its argument `t`.*Pad"),
        (lambda i: {"rate": 1.0, "epoch": i}, r"argument `t\['epoch'\]`"),
        (lambda i: [1.0] * i, "structures of its argument `t`"),
        (lambda i: lambda: i, "objects of its argument `t`.*Make it once"),
        (str, "A `str` is static"),
    ],
)
def test_one_warning_names_the_argument_and_the_cure(argument, message):
    f = ad.compile(step)
    with pytest.warns(ad.PerformanceWarning, match=message) as caught:
        for i in range(PATIENCE + 3):
            np.testing.assert_array_equal(f(W, argument(i)), [2, 2])
    assert [warning.filename for warning in caught] == [__file__]


def test_the_cure_works(compiles):
    f = ad.compile(lambda w, t: w * t)
    assert [f(W, np.int64(t))[0] for t in range(40)] == list(range(40))
    assert compiles() == 1


def test_a_few_variants_of_several_arguments_do_not_warn():
    f = ad.compile(step)
    for size in (1, 2, 3):
        for mode in ("train", "test", "tune"):
            assert f(np.ones(size), t=mode).shape == (size,)
