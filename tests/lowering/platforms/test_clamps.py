import re

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import check, wave


def clamps(f, *args):
    return len(re.findall(r"stablehlo\.(?:minimum|maximum).*i64>", ad.code_hlo(f, *args)))


@ad.trace
def sweep(u):
    for i in range(1, len(u) - 1):
        u[i] = np.sin(u[i - 1]) * u[i + 1]
    return np.sum(u)


@ad.trace
def triangle(a):
    for i in range(len(a)):
        for j in range(i, len(a)):
            a[i, j] *= a[j, i] + a[0, 0]
    return np.sum(a)


@pytest.mark.parametrize(("f", "x"), [(sweep, wave(9)), (triangle, wave(4, 4))])
def test_an_index_that_is_proved_in_range_has_no_clamp(f, x):
    assert clamps(ad.grad(f), x) == 0
    check(f, x)


def test_any_other_keeps_its_clamp():
    def window(x, i):
        return x[2:8].copy()[i]

    assert clamps(window, wave(9), np.int64(1)) >= 2
    with ad.with_config(bounds_check=False):
        assert ad.compile(window)(np.arange(9.0), np.int64(20)) == 7
