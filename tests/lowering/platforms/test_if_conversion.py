import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave


def keeps_the_positive(x):
    kept, count = np.zeros(len(x)), 0
    for v in x:
        if v > 0:
            kept[count] = np.log(v)
            count += 1
    return kept


def sorts_now_and_then(x):
    for v in x.copy():
        if v > 0:
            x = np.sort(np.sin(3 * x))
    return x


@pytest.mark.parametrize(("f", "stays"), [(keeps_the_positive, False), (sorts_now_and_then, True)])
def test_only_a_small_branch_becomes_a_select(f, stays):
    x = wave(40)
    assert_same(ad.compile(f)(x), f(x))
    with ad.with_config(bounds_check=False):
        is_cpu = ad.devices()[0].platform == "cpu"
        assert ("conditional(" in ad.analyze(f, x).xla_text) == stays or not is_cpu
