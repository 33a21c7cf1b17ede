"""Compare a traced program on labelled data with what the library itself gives."""

import warnings

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime.calls import record_call
from lowering.runtime.signature import Arguments
from tests.support.references import wave
from tests.support.rules import interpreted

X = np.array([0.43, 1.13, 0.71])


def _loss(y):
    """Of all the elements that are not missing, each with a weight of its own."""
    y = np.asarray(y) * 1.0
    return np.sum(np.sin(np.where(np.isnan(y), 0, y)) * wave(*y.shape))


def assert_same_labelled(got, expected):
    import pandas as pd

    assert type(got) is type(expected)
    tolerance = 1e-5 if np.asarray(expected).dtype == np.float32 else 1e-10
    if isinstance(expected, (pd.Series, pd.DataFrame)):
        same = (
            pd.testing.assert_frame_equal if expected.ndim > 1 else pd.testing.assert_series_equal
        )
        same(got, expected, rtol=tolerance, atol=tolerance)
        return
    if hasattr(expected, "dims"):
        assert got.copy(data=expected.data).identical(expected)
    np.testing.assert_allclose(np.asarray(got), expected, tolerance, tolerance, strict=True)


def slopes(f, x=X):
    return [(float(f(x + step)) - float(f(x - step))) / 2e-6 for step in 1e-6 * np.eye(len(x))]


def check_labelled(f):
    """`f` compiles, and gives the library's labels and values, and their gradient."""

    def loss(x):
        y = f(x)
        return _loss(y.select_dtypes("number") if hasattr(y, "columns") else y)

    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),
        np.errstate(all="ignore"),
    ):
        value, gradient = interpreted(lambda x: (f(x), ad.grad(loss)(x)), X)(X)
        assert_same_labelled(value, f(X.copy()))
        np.testing.assert_allclose(gradient, slopes(loss), 1e-5, 1e-6)


def check_loss(f, transform=lambda f: f):
    value, gradient = transform(ad.value_and_grad(f))(X)
    np.testing.assert_allclose(value, float(f(X.copy())), 1e-10)
    np.testing.assert_allclose(gradient, slopes(f), 1e-5, 1e-6)


eagerly = ad.with_config(overlay_zygote_calls=False)


def without_source(text, names):
    return eval(f"lambda x: {text}", dict(names))


def is_one_loop(f):
    nodes = record_call(f, Arguments((X,), {})).region.walk()
    return [node.op.name for node in nodes].count("ad.loop") == 1


def check_refused(f):
    for call in (eagerly(ad.grad(f)), lambda x: interpreted(ad.grad(f), x)):
        with pytest.raises(ad.TracingError, match=r"(?s)/tests/.*to_numpy"):
            call(X)
