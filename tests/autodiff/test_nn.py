"""`ad.nn` against JAX, on plain arrays and traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax import lax

import autodiff as ad
from tests.support.references import assert_same, wave


def assert_like_jax(ours, theirs, *args):
    with jax.enable_x64(True):
        value, back = jax.vjp(theirs, *args)
        seed = wave(*value.shape, phase=2)
        expected = np.asarray(value), tuple(map(np.asarray, back(seed)))
    assert_same(ours(*args), expected[0])
    (_, value), gradients = ad.withgradient(lambda *xs: (np.sum((y := ours(*xs)) * seed), y), *args)
    assert_same((value, gradients), expected)


@pytest.mark.breadth
@settings(max_examples=30)
@given(st.data(), st.integers(1, 3), st.integers(1, 2))
def test_conv(data, count, groups):
    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    space, window, stride, dilation = sizes(3, 6), sizes(1, 3), sizes(1, 3), sizes(1, 2)
    padding = data.draw(
        st.sampled_from(["SAME", "VALID", [*zip(sizes(0, 3), sizes(0, 2), strict=True)]])
    )
    assume(
        padding == "SAME"
        or all((w - 1) * d < n for w, d, n in zip(window, dilation, space, strict=True))
    )
    axes = "XYZ"[:count]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    assert_like_jax(
        lambda x, k: ad.nn.conv(x, k, stride, padding, dilation, groups),
        lambda x, k: lax.conv_general_dilated(
            x, k, stride, padding, None, dilation, layout, groups
        ),
        wave(2, *space, 2 * groups),
        wave(*window, 2, 3 * groups, phase=1),
    )


@pytest.mark.parametrize(
    ("window", "stride", "padding"),
    [
        ((2, 2), None, "VALID"),
        ((3, 2), (2, 1), "SAME"),
        ((2, 3), None, "SAME"),
        ((1, 2), (3, 3), "VALID"),
    ],
)
def test_pooling(window, stride, padding):
    def pooled(x, start, combine):
        return lax.reduce_window(
            x, start, combine, (1, *window, 1), (1, *(stride or window), 1), padding
        )

    x = wave(2, 5, 7, 3)
    assert_like_jax(
        lambda x: ad.nn.max_pool(x, window, stride, padding),
        lambda x: pooled(x, -np.inf, lax.max),
        x,
    )
    assert_like_jax(
        lambda x: ad.nn.avg_pool(x, window, stride, padding),
        lambda x: pooled(x, 0.0, lax.add) / pooled(jnp.ones_like(x), 0.0, lax.add),
        x,
    )


@pytest.mark.parametrize(
    ("stride", "expected"), [(3, [1 / 3] * 3 + [0]), (1, [1 / 3, 5 / 6, 5 / 6, 0])]
)
def test_ties_in_max_pool_share_equally(stride, expected):
    x = np.array([2.0, 2, 2, 1]).reshape(1, 4, 1)
    (gradient,) = ad.gradient(lambda x: ad.nn.max_pool(x, 3, stride).sum(), x)
    np.testing.assert_allclose(gradient.ravel(), expected)


ACTIVATIONS = ["relu", "sigmoid", "softplus", "gelu", "softmax", "log_softmax", "logsumexp"]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    options = {"gelu": {"approximate": False}, "logsumexp": {"axis": -1}}.get(name, {})
    x = np.append(5 * wave(2, 4), [[-800.0], [800.0]], 1)
    assert_like_jax(getattr(ad.nn, name), lambda x: getattr(jax.nn, name)(x, **options), x)
    for dtype in (np.float16, np.float32):
        f = getattr(ad.nn, name)
        assert f(x.astype(dtype)).dtype == ad.compile(f)(x.astype(dtype)).dtype == dtype


def test_approximate_gelu():
    assert_like_jax(lambda x: ad.nn.gelu(x, approximate=True), jax.nn.gelu, 4 * wave(9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ad.nn.conv(x, np.ones((2, 2, 4))), "channels come last"),
        (lambda x: ad.nn.conv(x, np.ones((9, 3, 4))), "does not fit"),
        (lambda x: ad.nn.conv(x, np.ones((2, 3, 4)), padding="FULL"), "'VALID', 'SAME'"),
        (lambda x: ad.nn.max_pool(x, 2, stride=0), "stride"),
        (lambda x: ad.nn.avg_pool(x[0], 2), "spatial axes"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(wave(1, 5, 3))
