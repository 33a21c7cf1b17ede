"""Independent references for values and derivatives, shared by the tests."""

import copy
import warnings

import numpy as np

import autodiff as ad
from tracer.base import trees

TOLERANCES = {2: 2e-2, 4: 2e-5, 8: 1e-11}


def wave(*shape, phase=0.0, dtype=float):
    """Fixed values in (-1, 1) with no symmetry and no ties, so that a wrong transpose shows."""
    n = np.arange(1, int(np.prod(shape)) + 1).reshape(shape)
    values = np.sin(0.7 * n * n + phase)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * np.cos(1.3 * n * n + phase)
    return np.asarray(values, dtype)


def leaves(tree):
    return trees.flatten(tree)[0]


def assert_same(got, expected, tolerance=None):
    """The same containers, kinds of value, shapes and dtypes, and values equal up to rounding."""
    if isinstance(expected, (tuple, list)):
        assert type(got) is type(expected)
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        if not isinstance(b, (np.ndarray, np.generic, float, complex)):
            assert a == b
            continue
        assert isinstance(a, np.ndarray) == isinstance(b, np.ndarray), (type(a), type(b))
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            limit = tolerance or TOLERANCES[b.real.dtype.itemsize]
            wide = complex if b.dtype.kind == "c" else float
            np.testing.assert_allclose(a.astype(wide), b.astype(wide), rtol=limit, atol=limit)


def is_float(x):
    return isinstance(x, (float, complex)) or (hasattr(x, "dtype") and x.dtype.kind in "fc")


def weighted(result):
    """A real scalar in which every finite float of `result` has its own weight."""
    total = 0.0
    for i, y in enumerate(filter(is_float, leaves(result))):
        weights = wave(*np.shape(y), phase=i + 0.5, dtype=complex if np.iscomplexobj(y) else float)
        total = total + np.sum(np.real(np.where(np.isfinite(y), y, 0) * weights))
    return total


def finite_differences(f, args, step=1e-6):
    """The gradient of `f` by central differences in plain NumPy."""

    def slope(i, at, direction):
        values = []
        for sign in (1, -1):
            moved = copy.deepcopy(list(args))
            if isinstance(moved[i], np.ndarray):
                moved[i][at] += sign * step * direction
            else:
                moved[i] += sign * step * direction
            values.append(f(*moved))
        return direction * (values[0] - values[1]) / (2 * step)

    gradients = []
    for i, x in enumerate(args):
        gradient = np.zeros_like(x) if is_float(x) else None
        for at in np.ndindex(np.shape(x)) if is_float(x) else ():
            gradient[at] = sum(slope(i, at, d) for d in ((1, 1j) if np.iscomplexobj(x) else (1,)))
        gradients.append(gradient)
    return gradients


def assert_gradients(got, f, args, tolerance=2e-6):
    with warnings.catch_warnings(action="ignore"):
        expected = finite_differences(f, args)
    for a, b in zip(got, expected, strict=True):
        if b is None:
            assert a is None
        else:
            assert (np.shape(a), a.dtype) == (b.shape, b.dtype)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def check(f, *args):
    """`f` computes what it does in NumPy, and its gradient agrees with finite differences."""
    with warnings.catch_warnings(action="ignore"):
        expected = f(*copy.deepcopy(args))

    def loss(_, *xs):
        result = f(*xs)
        return weighted(result), result

    (_, got), (_, *gradients) = ad.withgradient(loss, 0.0, *args)
    assert_same(got, expected)
    if all(np.asarray(x).real.dtype.itemsize == 8 for x in args if is_float(x)):
        assert_gradients(gradients, lambda *xs: weighted(f(*xs)), args)
