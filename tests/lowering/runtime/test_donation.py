"""`compile(f, donate=...)`."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave

X = wave(64)


def test_the_result_takes_the_memory_and_the_argument_raises():
    x, y = ad.to_device(X / 2) * 2, ad.to_device(X)  # XLA owns the memory of what it computed
    twin, address = ad.to_device(x), x.storage.array.unsafe_buffer_pointer()
    result = ad.compile(lambda tree, y: tree["x"] + y, donate=0)({"x": x}, y)
    assert result.storage.array.unsafe_buffer_pointer() == address
    assert_same(ad.to_host((result, y, twin)), (2 * X, X, X))
    for use in (np.asarray, np.sin, ad.compile(np.sum), ad.grad(np.sum)):
        with pytest.raises(ad.Error, match=r"donated .* at .*test_donation\.py"):
            use(x)


def test_it_raises_also_if_xla_had_no_use_for_the_memory(recwarn):
    x = ad.to_device(X)
    ad.compile(donate=[0])(np.sum)(x)
    with pytest.raises(ad.Error, match="donated"):
        np.asarray(x)
    assert not recwarn


def test_a_written_argument_and_a_host_array_stay_usable():
    def f(x, y):
        x += y
        return y * 3

    x, y = ad.to_device(X), X.copy()
    assert_same(ad.to_host((ad.compile(f, donate=(0, 1))(x, y), x, y)), (3 * X, 2 * X, X))


def test_what_cannot_be_donated_is_refused_and_kept():
    x = ad.to_device(X)
    for f, args, donate in ((np.add, (x, x), 0), (np.sin, (x[1:],), 0), (np.sin, (x,), 1)):
        with pytest.raises(ad.Error, match="donate"):
            ad.compile(f, donate)(*args)
    assert_same(ad.to_host(x), X)
