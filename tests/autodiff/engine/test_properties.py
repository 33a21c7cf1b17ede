"""Gradients of random contractions, reductions and broadcasts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autodiff as ad
from tests.support.references import assert_same, check, wave
from tracer import ops
from tracer.arrays.traced import fresh

pytestmark = pytest.mark.breadth
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
float_types = st.sampled_from([float, complex])


@st.composite
def contractions(draw):
    """Labels for each side, in any order, and the pairs of axes, in any order too."""
    batch, inner, left, right = (
        draw(st.permutations(letters[: draw(st.integers(0, 2))]))
        for letters in ("ab", "ij", "mn", "pq")
    )
    lhs, rhs = (draw(st.permutations([*batch, *inner, *free])) for free in (left, right))
    sizes = {label: draw(st.sampled_from([2, 3, 1, 2, 3, 0])) for label in "abijmnpq"}
    axes = (tuple(map(side.index, group)) for group in (inner, batch) for side in (lhs, rhs))
    out = [*batch, *(k for k in lhs if k in left), *(k for k in rhs if k in right)]
    return *map("".join, (lhs, rhs, out)), sizes, ops.DotDimensions(*axes)


@settings(max_examples=80)
@given(contractions(), float_types)
def test_dot_general(contraction, dtype):
    lhs, rhs, out, sizes, dims = contraction
    a, b, seed = (
        wave(*map(sizes.get, labels), phase=i, dtype=dtype)
        for i, labels in enumerate((lhs, rhs, out))
    )

    def loss(a, b):
        y = fresh(ops.dot_general(a.read(), b.read(), dot_dimension_numbers=dims))
        return np.sum(y * seed.conj()).real, y

    (_, y), gradients = ad.withgradient(loss, a, b)
    expected = (
        np.einsum(f"{lhs},{rhs}->{out}", a, b),
        np.einsum(f"{out},{rhs}->{lhs}", seed, b.conj()),
        np.einsum(f"{out},{lhs}->{rhs}", seed, a.conj()),
    )
    assert_same((y, *gradients), tuple(map(np.asarray, expected)))


@settings(max_examples=80)
@given(st.data(), shapes, st.booleans())
def test_reductions(data, shape, keepdims):
    axis = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    reduce = data.draw(st.sampled_from([np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min]))
    x = wave(*shape, dtype=float if reduce in (np.max, np.min) else data.draw(float_types))
    if reduce is np.prod and x.size:
        x.flat[data.draw(st.lists(st.integers(0, x.size - 1), max_size=2))] = 0

    def f(x):
        return reduce(x, axis, keepdims=keepdims)

    if reduce in (np.max, np.min) and 0 in (shape if axis is None else [shape[i] for i in axis]):
        with pytest.raises(ValueError, match="zero-size"):
            ad.compile(f)(x)
    else:
        check(f, x)


@settings(max_examples=40)
@given(
    hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=3), float_types
)
def test_broadcasts(broadcast, dtype):
    a, b, c = (wave(*shape, phase=i + 1) for i, shape in enumerate(broadcast.input_shapes))
    check(lambda a, b, c: np.where(c > 0, a * b, np.sin(c) - a), a.astype(dtype), b, c)


@settings(max_examples=120)
@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=3))
def test_reading_and_writing_through_any_index(data, shape):
    points = data.draw(hnp.array_shapes(min_dims=1, max_dims=2, max_side=2))

    def item(size):
        numbers = st.integers(-size, size - 1)
        return st.one_of(numbers, st.slices(size), hnp.arrays(np.intp, points, elements=numbers))

    key = [data.draw(item(size)) for size in shape]
    start = data.draw(st.integers(0, len(key)))
    key[start : data.draw(st.integers(start, len(key)))] = [...]
    if data.draw(st.booleans()):
        key.insert(data.draw(st.integers(0, len(key))), None)

    def f(x, key):
        part = np.sin(x[key])
        x[key] = part * np.arange(1.0, part.size + 1).reshape(part.shape)
        return part, x

    arrays = [i for i, k in enumerate(key) if isinstance(k, np.ndarray)]

    def with_traced_indices(x, *indices):
        given = dict(zip(arrays, indices, strict=True))
        return f(x, tuple(given.get(i, k) for i, k in enumerate(key)))

    check(with_traced_indices, wave(*shape), *(key[i] for i in arrays))
