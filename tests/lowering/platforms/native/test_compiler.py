"""Kernels compute what the NumPy evaluation of their regions does."""

import itertools

import numpy as np
import pytest

from lowering.platforms.native import arithmetic, compiler, jit
from tests.support.kernel_programs import random_program
from tests.support.kernels import forced, run
from tests.support.op_samples import SAMPLES
from tests.support.references import assert_same, wave
from tracer import ops
from tracer.ir import Builder, InvalidIR, Tensor, Trait, evaluate, replay

pytestmark = pytest.mark.cpu


def region_of(inputs, body):
    return Builder().build([Tensor(x.shape, x.dtype) for x in inputs], body)


def test_this_jaxlib_has_a_known_interface():
    assert jit.is_available(), "compare `xla/ffi/api/c_api.h` with `lowering/xla/ffi.py`"


@pytest.mark.parametrize("way", range(2))
def test_every_op_that_can_be_compiled(way):
    samples = [s for s in SAMPLES if not s.op.has(Trait.ELEMENTWISE) and s.op is not ops.empty]
    samples = [s for s in samples if any(map(compiler.can_compile, s.region().nodes))]
    inputs = [x for s in samples for x in s.arrays]

    def body(*parameters):
        given = iter(parameters)
        return [y for s in samples for y in replay(s.region(), [next(given) for _ in s.arrays])]

    region = region_of(inputs, body)
    with forced(way):
        assert_same(run(region, inputs), evaluate(region, inputs))


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0, 1, 2, 7, 8, 31, 64, 100, high, low, *[-1, -7] * (low < 0)], dtype)
    if dtype.kind == "c":
        return np.array([0.3 + 0.4j, -2 + 1e-3j, 1e-3 - 5j, 3 + 0.5j, 0.3 - 1j], dtype)
    finite = [0.0, -0.0, 1e-20, 0.3, -0.5, 1, -1, 1.5, 2.5, -7.25, 30, 300, -300, 1e30]
    return np.array([*finite, np.inf, -np.inf, np.nan], dtype)


def uses_of(op, a, b):
    if op is ops.compare:
        return [op(a, b, comparison_direction=d) for d in ("EQ", "NE", "LT", "LE", "GT", "GE")]
    if op is ops.convert:
        return [op(a, dtype=np.dtype(t)) for t in ("FD" if a.kind == "c" else "?bBiIlLfd")]
    if op is ops.bitcast:
        return [op(a, dtype=np.dtype(f"u{a.dtype.itemsize}"))]
    if op is ops.select:
        return [op(ops.equal(a, b), a, b)]
    if op is ops.next_after:  # from zero it gives a subnormal number, which XLA's threads flush
        return [op(a + 2, b)]
    try:
        return [op(a)]
    except InvalidIR:
        return [op(a, b)]


@pytest.mark.parametrize("dtype", list(map(np.dtype, "?bIlfdFD")), ids=str)
def test_arithmetic_on_awkward_numbers(dtype):
    inputs = list(np.array(list(itertools.product(awkward(dtype), repeat=2))).T)
    names = []

    def body(a, b):
        found = [
            (op, y)
            for op, kind in arithmetic.RULES
            if kind == dtype.kind
            for y in uses_of(op, a, b)
        ]
        names.extend(op.name for op, _ in found)
        return [y for _, y in found]

    region = region_of(inputs, body)
    with forced(1):
        results = run(region, inputs)
    for name, got, expected in zip(names, results, evaluate(region, inputs), strict=True):
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected, err_msg=name)
            continue
        if name == "chlo.lgamma":  # at minus infinity SciPy and C differ in sign
            got, expected = abs(got), abs(expected)
        limits = np.finfo(got.dtype)
        np.testing.assert_allclose(got, expected, 40 * limits.eps, limits.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_our_own_elementary_functions_are_right_to_the_last_places(dtype):
    limits, uniform = np.finfo(dtype), np.random.default_rng(0).uniform
    ends = np.log(float(limits.tiny)) + 1, np.log(float(limits.max))
    wide = np.concatenate([uniform(*ends, 10**5), uniform(-2, 2, 10**5), uniform(-1e-4, 1e-4, 999)])
    signed = np.concatenate([wide, np.exp(wide), -np.exp(wide)])
    inputs = [x.astype(dtype) for x in (wide, np.exp(wide), signed)]
    region = region_of(inputs, lambda a, b, c: [ops.exp(a), ops.log(b), ops.tanh(c)])
    with forced(0):
        results = run(region, inputs)
    for f, x, got, most in zip(
        (np.exp, np.log, np.tanh), inputs, results, (1.5, 1.5, 3.5), strict=True
    ):
        exact = f(x.astype(np.longdouble))
        assert np.max(abs(got - exact) / np.spacing(abs(exact).astype(dtype))) < most, f


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_long_sums_in_single_precision_do_not_drift(dtype):
    def body(x):
        dims = ops.DotDimensions((0,), (0,))
        sums = [ops.reduce_sum(x, dimensions=axes) for axes in ((0,), (0, 1))]
        running = ops.slice_axis(ops.cumsum(x, dimension=0, reverse=True), 0, 0, 1)
        return [*sums, running, ops.dot_general(x, x, dot_dimension_numbers=dims)]

    x = np.full((200_000, 3), 0.1, dtype)
    with forced(0):
        results = run(region_of([x], body), [x])
    for got, expected in zip(results, (2e4, 6e4, 2e4, 2e3), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_small_factorisations_that_fail():
    singular, indefinite = np.array([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]]), np.diag([1.0, -1, 1])
    inputs = [np.stack([singular, wave(3, 3)]), np.stack([indefinite, np.eye(3) + 0.2])]
    region = region_of(inputs, lambda a, b: [*ops.lu.emit(a), ops.cofactors(a), ops.cholesky(b)])
    with forced(0):
        assert_same(run(region, inputs), evaluate(region, inputs))


@pytest.mark.parametrize("part", range(2))
def test_random_regions(part, pytestconfig):
    count, first = map(pytestconfig.getoption, ("--programs", "--first-seed"))
    for seed in range(first + part, first + count, 2):
        region, inputs = random_program(seed)
        with forced(seed // 2 % 3):
            results = run(region, inputs)
        for got, expected in zip(results, evaluate(region, inputs), strict=True):
            limit = 1e-9 * (1 + np.abs(expected).max())
            np.testing.assert_allclose(got, expected, 0, limit, err_msg=f"seed {seed}")
