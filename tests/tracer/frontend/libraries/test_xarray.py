"""With an xarray operand the result is xarray's own, or a refusal."""

import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.labelled import (
    X,
    check_labelled,
    check_loss,
    check_refused,
    eagerly,
    is_one_loop,
    without_source,
)
from tests.support.references import wave
from tests.support.rules import check_rule, interpreted

xr = pytest.importorskip("xarray")

A = xr.DataArray([1.0, 2, 5, 3], {"t": [0, 1, 2, 3], "g": ("t", list("abab"))}, "t", name="a")
N = xr.DataArray([1.0, np.nan, 4, 2], {"t": [3, 1, 0, 7]})
B = xr.DataArray([3.0, 7, 1], {"b": list("uvw")})
M = xr.DataArray(wave(4, 3), {"t": [0, 1, 2, 3], "b": list("uvw")})
GAPS = M.where(M.min() < M)
BOTH = xr.Dataset({"a": A, "m": M})


def stores(x):
    c, d = A.copy(), xr.zeros_like(A)
    c.loc[1] = x[0]
    d += c * x[1]
    return d


CASES = [
    lambda x: x[0] * A - N * x[1],
    lambda x: (x[0].item() * A - B * x) ** 2 + (x * M).T,
    lambda x: np.maximum(x[1] * 2, A) + special.erf(N * x[0]) + (x[1] < A),
    lambda x: np.sum(N * x[0]) + np.std(GAPS * x) + np.max(M * x, axis=0),
    lambda x: (GAPS * x).mean("t") + (GAPS * x).var("t", ddof=1) + (GAPS * x).median("t"),
    lambda x: (GAPS * x).cumsum("t").diff("t").shift(t=1).fillna(x[0]),
    lambda x: (M * x).sel(b="u").isel(t=[0, 2]) + (M * x).loc[1, "v"],
    lambda x: M.where(M * x > 0, x[0]) + xr.where(M > 0, x[1], M).clip(-x[0], x[0]),
    lambda x: np.clip(A, x[1], 4 * x[2]),
    lambda x: GAPS @ xr.DataArray(x, {"b": list("wuv")}),
    lambda x: (A * x[0]).groupby("g") - (A * x[1]).groupby("g").mean(),
    lambda x: (A * x[0]).rolling(t=2).mean() + (GAPS * x).weighted(A).mean("t"),
    lambda x: (x[0] * BOTH).assign(p=A * x[1]).to_dataarray(),
    lambda x: xr.concat([A * x[0], xr.full_like(A, x[1])], "k"),
    lambda x: (A * x[0]).values + np.where(A > 2, A * x[1], 0) + (A * x[2]).sum().item(),
    lambda x: np.linalg.norm(A * x[0]) + special.logsumexp(A * x[1]) * float((A * x[2]).sum()),
    lambda x: sum(v for v in A * x[0]),
    stores,
]


@pytest.mark.breadth
@pytest.mark.parametrize("f", CASES)
def test_labels_values_and_gradients_are_those_of_xarray(f):
    check_labelled(f)


def misfit(x):
    return ((N - x[0] * A) ** 2).mean() + (GAPS @ xr.DataArray(x, dims="b")).std()


@pytest.mark.parametrize("transform", [lambda f: f, ad.compile, eagerly])
def test_a_loss_with_no_dimensions(transform):
    check_loss(misfit, transform)


def test_a_function_without_source():
    f = without_source("float(np.sum((N - x[0] * A) ** 2) + np.exp(x * M).mean())", globals())
    check_loss(f, eagerly)
    check_loss(f, lambda g: interpreted(g, X))


def test_skipped_values_poison_no_derivative():
    check_rule(lambda x: misfit(x).values, X)


def test_a_loop_and_a_branch_stay_compiled():
    def f(x):
        r = A
        for _ in range(20):
            r = np.sin(r * x[0]) + (M * x).mean("b")
            if r.sum() > 1:
                r = r / 2
        return r.std()

    assert is_one_loop(f)
    check_loss(f, ad.compile)


def test_a_constant_argument():
    def f(x, data):
        return ((data - x[0]) ** 2).sum()

    assert ad.compile(ad.grad(f))(X, N)[0] == pytest.approx(-2 * float((N - X[0]).sum()))


def test_constant_data_has_all_of_xarray():
    check_loss(lambda x: x[0] * A.interp(t=1.5) * (A - N).sum(), eagerly)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (A * x[0]).to_masked_array().sum(),
        lambda x: np.ptp(A * x[0]),
        lambda x: (A.to_series() * x[1] + A * x[0]).sum(),
    ],
)
def test_refusals(f):
    check_refused(f)
