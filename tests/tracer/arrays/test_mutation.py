"""Writes and views, with NumPy's exact semantics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff as ad
from tests.support.references import assert_same, check, wave

# Each takes two arrays of the pool and a small number, and may return an array for the pool.
STEPS = {
    "transpose": lambda a, b, n: a.T,
    "reshape": lambda a, b, n: a.reshape(-1, 2) if a.size % 2 == 0 else a.reshape(1, -1),
    "reshape_fortran": lambda a, b, n: a.reshape(-1, order="F"),
    "ravel": lambda a, b, n: a.ravel(),
    "rows": lambda a, b, n: a[n % 2 :: n % 3 + 1],
    "columns": lambda a, b, n: a[..., n % 3 :],
    "backwards": lambda a, b, n: a[..., :: -1 - n % 2],
    "row": lambda a, b, n: a[n % len(a)] if a.ndim > 1 and len(a) else a[None],
    "fancy": lambda a, b, n: a[[0, -1, 0]] if len(a) else a,
    "copy": lambda a, b, n: a.copy("CFK"[n % 3]),
    "sine": lambda a, b, n: np.sin(a),
    "product": lambda a, b, n: a * (b if a.shape == b.shape else b.sum()),
    "zeros": lambda a, b, n: np.zeros(a.shape, order="CF"[n % 2]),
    "like": lambda a, b, n: np.ones_like(a),
    "scale": lambda a, b, n: a.__imul__(np.cos(b.sum())),
    "add": lambda a, b, n: a.__iadd__(np.resize(b, a.shape)),
    "shift": lambda a, b, n: a.__setitem__(slice(1, None), a[:-1]),
    "constant": lambda a, b, n: a.__setitem__(slice(n % 2, None, 2), float(n)),
    "element": lambda a, b, n: a.size and b.size and a.flat.__setitem__(n % a.size, b.flat[-1]),
    "mask": lambda a, b, n: a.__setitem__(a > 0.123, b.sum()),
    "out": lambda a, b, n: np.tanh(a[::-1], out=a),
    "add_at": lambda a, b, n: len(a) and np.add.at(a, [0, -1, 0], b.sum()),
}
programs = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), *[st.integers(0, 11)] * 3), min_size=4, max_size=14
)


@pytest.mark.breadth
@settings(max_examples=60)
@given(programs)
def test_random_views_and_writes_agree_with_numpy(program):
    def run(*arrays):
        pool = list(arrays)
        for name, first, second, number in program:
            result = STEPS[name](pool[-1 - first % len(pool)], pool[second % len(pool)], number)
            if isinstance(result, np.ndarray):
                pool.append(result)
        return pool

    check(run, wave(3, 4), np.asfortranarray(wave(4, 2, phase=1)))


def swap_and_chain(x, y):
    x[0], x[1] = x[1], x[0]
    x[2] = y[0] = t = x[0] * y[1]
    y[1:], x[:2] = x[:2], y[1:]  # the right side holds views, so the second store sees the first
    return x, y, t


def scalars_rebind(x, y):
    first = total = x[0]
    total += y[0]
    boxed = alias = np.array(x[1])
    alias += 1
    x[0] = 9
    return first, total, boxed


def helper_writes(x, y):
    def scale(a, by):
        a *= by

    scale(x[1:], y[0])
    return x


def complex_parts(x, y):
    z = np.zeros(3, complex)
    z.real = x
    z.imag[::2] += y[:2]
    part = z.real
    z *= z
    return z, part


def fancy_augmented(x, y):
    x[[0, 0, 2]] += y  # counts once, unlike add.at
    return x


def nested_rows(x, y):
    m = np.outer(x, y)
    m[1][2] = x[0]
    for row in m:
        row /= 2 + row[0]
    np.einsum("ii->i", m)[:] += y
    return m


def integer_target(x, y):
    counts = np.zeros(3, int)
    counts[:] = 10 * x
    return counts * y


def new_shape(x, y):
    m = np.concatenate([x, y])
    alias = m[:]
    m.shape = 2, 3
    m[1, 1] = 0
    return m, alias


@pytest.mark.parametrize(
    "f",
    [
        swap_and_chain,
        scalars_rebind,
        helper_writes,
        complex_parts,
        fancy_augmented,
        nested_rows,
        integer_target,
        new_shape,
    ],
)
def test_idiom(f):
    check(f, wave(3), wave(3, phase=1))


@pytest.mark.parametrize(
    "view", [np.diag, lambda m: np.broadcast_to(m, (2, 3, 3)), lambda m: m.imag]
)
def test_read_only_views_stay_read_only(view):
    with pytest.raises(ValueError, match="read-only"):
        ad.compile(lambda m: view(m).fill(0))(wave(3, 3))


def test_a_write_through_an_uncertain_reshape_is_refused_only_if_it_matters():
    def f(m, look_back):
        picked = m[:, [0, 1]]
        flat = picked.reshape(-1)
        flat[0] = 0
        return np.sum(picked if look_back else flat)

    check(lambda m: f(m, False), wave(3, 3))
    with pytest.raises(ad.TracingError, match=r"(?s)may or may not see.*\.copy\(\)"):
        ad.gradient(f, wave(3, 3), True)


def test_a_captured_array_is_read_at_each_use():
    gain = np.ones(3)

    def f(x):
        first = x * gain
        gain[:] = [2, 3, 4]
        return np.sum(first + x * gain)

    assert_same(ad.gradient(f, wave(3)), (np.array([3.0, 4, 5]),))


def test_an_element_write_is_one_small_update():
    def f(m, i):
        m[i][2] = 0.5

    text = ad.code_hlo(f, wave(50, 60), np.int64(1))
    assert text.count("dynamic_update_slice") == 1 and "1x60" not in text
