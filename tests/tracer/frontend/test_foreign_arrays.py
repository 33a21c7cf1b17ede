"""An operand with semantics of its own is refused, unless only its values are taken."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.capture import X, agrees

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")

S = pd.Series([1.0, np.nan, 4.0], [2, 0, 1])
FULL, FRAME = pd.Series([1.0, 2.0, 4.0]), pd.DataFrame(np.arange(9.0).reshape(3, 3))
A, B = xr.DataArray([1.0, 2.0, 5.0], dims="a"), xr.DataArray([3.0, 7.0, 1.0], dims="b")


class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, other, _):
        return 2 * ufunc(other, np.asarray(self))


class Prior:
    __array_priority__ = 100

    def __array__(self, dtype=None, copy=None):
        return np.ones(3)

    def __rmul__(self, other):
        return 2 * other


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x * X.view(Doubling)),
        lambda x: np.sum(x * Prior()),
    ],
)
def test_its_own_semantics_are_never_dropped(f):
    for call in (ad.grad(f), ad.compile(ad.grad(f))):
        with pytest.raises(
            ad.TracingError, match=r"(?s)test_foreign_arrays.py.*(to_numpy|asarray)"
        ):
            call(X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x @ FULL + np.dot(FRAME, x).sum(),
        lambda x: np.sum(x * np.asarray(FULL) * FULL.to_numpy() * A.values),
        lambda x: np.interp(x - 0.5, FULL, FULL**2).sum() + np.concatenate([x, FULL]).prod(),
        lambda x: x[pd.Series([2, 0])].sum() + np.where(FULL > 1, x, 0).sum(),
        lambda x: x[0] * (np.ones(3) * S).std() + x[1] * (S * np.arange(3) - FULL).sum(),
        lambda x: np.sum((A * x[0] - B) ** 2).data[()],
        lambda x: x[0] * float(np.sum(np.ones(3) * A - B * np.arange(3))),
    ],
)
def test_what_takes_only_its_values_works(f):
    agrees(lambda: f, ad.value_and_grad)
