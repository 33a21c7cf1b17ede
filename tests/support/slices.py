"""Statements with traced slices and masks, and how one is compared with NumPy.

One is traced once, with no values, so it cannot fall back. The program then runs for many ends.
"""

import itertools
import textwrap
import warnings

import numpy as np
from scipy import linalg, special

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.python_programs import defined, noted
from tests.support.references import wave
from tracer.ir import evaluate

SIZE = 6
VECTOR, MATRIX = wave(SIZE, phase=1), wave(SIZE, SIZE, phase=2)
ENDS = [(0, 6), (1, 4), (2, 3), (3, 3), (4, 1), (-4, -1), (-9, 2), (2, 9), (0, 0), (5, -2), (-1, 6)]
_PREAMBLE = """
def f(v, a, i, j):
    v, a = v * 1.0, a * 1.0
    p, q = abs(min(max(int(i), -6), 6)), abs(min(max(int(j), -6), 6))
    m, s = v > 0.25 * i - 0.3123, v[i:j]
"""
_FINGERPRINT = """
    total = np.sin(v) @ np.arange(1.0, 7.0) + np.sum(np.sin(a) * np.arange(36.0).reshape(6, 6))
    y = np.asarray(y)
    weights = 1.0
    for axis, size in enumerate(y.shape):
        weights = np.expand_dims(weights, -1) * 1.3 + np.cos(np.arange(size) + axis)
        total = total + (axis + 1) * size
    return total + np.sum(y.real * weights) + 0.3 * np.sum(y.imag * weights) + y.itemsize
"""


def source_of(statements):
    """The last of them is an expression, unless it is a store."""
    *lines, last = statements.split("; ")
    is_store = " = " in last or "= " in last.replace("== ", "").replace(">= ", "").replace(
        "!= ", ""
    )
    lines += [last, "y = 0.0"] if is_store else [f"y = {last}"]
    return _PREAMBLE + textwrap.indent("\n".join(lines), "    ") + _FINGERPRINT


def _outcome(call):
    try:
        return call()
    except (ValueError, IndexError, TypeError, ZeroDivisionError, FloatingPointError) as error:
        return next(c for c in type(error).__mro__ if c.__module__ == "builtins")


def assert_agrees(statements, ends=ENDS):
    """In value, gradient and error. Returns for how many of `ends` NumPy gave a value."""
    with (
        defined(source_of(statements), f"<{statements}>") as f,
        warnings.catch_warnings(action="ignore"),
    ):
        f.__globals__.update(linalg=linalg, special=special)
        both = ad.value_and_grad(f, argnums=(0, 1))
        region = optimise(traced_region(both, (VECTOR, MATRIX, np.int64(0), np.int64(0))))
        return sum(_compare(f, region, np.int64(i), np.int64(j), statements) for i, j in ends)


def _compare(f, region, i, j, statements):
    dv, da = wave(SIZE, phase=7), wave(SIZE, SIZE, phase=8)
    expected = _outcome(lambda: f(VECTOR, MATRIX, i, j))
    got = _outcome(lambda: evaluate(region, [VECTOR, MATRIX, i, j]))
    with noted(f"{statements}, with i = {i} and j = {j}"):
        if isinstance(expected, type) or isinstance(got, type):
            assert got is expected
            return False
        np.testing.assert_allclose(got[0], expected, rtol=1e-10)
        ahead, behind = (f(VECTOR + h * dv, MATRIX + h * da, i, j) for h in (1e-6, -1e-6))
        if abs(ahead - 2 * expected + behind) < 1e-8:
            slope = np.vdot(got[1], dv) + np.vdot(got[2], da)
            np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-5)
    return True


EVERY_END = list(itertools.product(range(-8, 9), repeat=2))
