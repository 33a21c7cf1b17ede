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


def stores_in_every_arm(a, rows):
    for i in range(len(rows)):
        if rows[i] < 0:
            a[i, 0] = a[i] @ a[0]
        elif rows[i] < len(a) or i > 3:
            a[rows[i], i] = 2.0
            a[i] += a[:, i]
        else:
            a[i, 1] = 3.0
    return a


def test_arms_that_store_into_one_array_need_no_conditional():
    a, f = wave(200, 200), ad.compile(ad.trace(stores_in_every_arm))
    rows = np.array([-900, 1, 900, 0, -1, 5])  # only the arm that is taken may fail
    assert_same(f(a.copy(), rows), stores_in_every_arm(a.copy(), rows))
    with pytest.raises(IndexError):
        f(a.copy(), np.roll(rows, 2))
    assert (
        "conditional(" not in ad.analyze(f, a, rows).xla_text or ad.devices()[0].platform != "cpu"
    )
