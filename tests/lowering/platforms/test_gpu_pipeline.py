"""The passes that only a GPU gets. NumPy evaluates what they make, so these need none."""

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms import prepare
from lowering.platforms.fusion import CutChainsTooLongToWeigh, SplitZeroTests
from lowering.platforms.gpu_loops import DoubleBuffer
from lowering.platforms.gpu_windows import FuseFixedWrites
from lowering.runtime.inspection import traced_region
from tests.support.references import assert_gradients, assert_same, wave
from tracer import ops
from tracer.ir import evaluate

PASSES = FuseFixedWrites, CutChainsTooLongToWeigh, DoubleBuffer, SplitZeroTests


def optimised(f, *args):
    return optimise(traced_region(f, args))


def after_the_passes(f, *args):
    region = optimised(f, *args)
    for each in PASSES:
        region = each().run(region)
    return region


def count(name, f, *args, **options):
    legal = prepare(optimised(f, *args), "cuda", **options).legal
    return sum(node.op.name == f"stablehlo.{name}" for node in legal.walk())


def assert_right(f, *args):
    region = after_the_passes(ad.value_and_grad(f, tuple(range(len(args)))), *args)
    value, *gradients = evaluate(region, args)
    assert_same(value[()], f(*(x.copy() for x in args)))
    assert_gradients(gradients, f, args)


@ad.trace
def heat(u, k, steps=6):
    for t in range(steps):
        u[1:-1] += k[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2]) / (t + 2)
    return np.sum(u**2)


@ad.trace
def leapfrog(u, k):
    before = u.copy()
    for _ in range(7):
        after = 2 * u - before
        after[1:-1] += k[1:-1] * (u[2:] - u[:-2]) / 4
        after[0] = after[1]
        before, u = u, after
    return np.sum(u * before)


def advect(u, k):
    return (np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) * k


@ad.trace
def midpoint(u, k):
    for _ in range(5):
        u = u + 0.1 * advect(u + 0.05 * advect(u, k), k)
    return np.sum(u**2)


def overlapping_increments(u, k):
    v = u * k
    v[:2] += k[3:5]
    v[1:3] += v[:2]
    v[-1] += v[1]
    v[2] += v[2]
    return np.sum(v**3)


U, K = wave(24), wave(24, phase=1)


@pytest.mark.parametrize("f", [heat, leapfrog, midpoint, overlapping_increments])
def test_values_and_gradients_are_kept(f):
    assert_right(f, U, K)


@pytest.mark.parametrize(("steps", "trips"), [(3, 3), (6, 3), (9, 4)])
def test_a_stencil_loop_makes_two_steps_in_each_trip(steps, trips):
    def f(u, k):
        return heat(u, k, steps)

    region = after_the_passes(ad.grad(f, (0, 1)), U, K)
    assert [node.attrs["bound"] for node in region.walk() if node.op is ops.loop] == [trips] * 2
    assert_right(f, U, K)


def test_a_loop_that_works_in_place_is_not_unrolled():
    @ad.trace
    def decay(u):
        for _ in range(8):
            u = np.sin(u)
        return u

    assert count("sine", decay, U) == 1


def test_a_stencil_stores_only_its_tape_and_the_array_between_two_steps():
    gradient = ad.grad(heat, (0, 1))
    assert count("dynamic_update_slice", gradient, U, K) == 2
    assert count("optimization_barrier", gradient, U, K) == 2  # one in each direction


def test_the_adjoint_of_a_roll_neither_writes_in_place_nor_stores():
    gradient = ad.grad(lambda u, k: np.sum(advect(advect(advect(u, k), k), k) ** 2))
    assert count("dynamic_update_slice", gradient, U, K) == 0
    assert count("optimization_barrier", gradient, U, K) == 0


def test_a_long_chain_of_stencils_is_still_cut():
    @ad.with_config(auto_trace=False)
    def f(u, k):
        for _ in range(12):
            u = advect(u, k)
        return u

    assert 4 <= count("optimization_barrier", f, U, K) <= 12


def test_a_fused_increment_keeps_negative_zeros_elsewhere():
    def f(u):
        v = -u
        v[3:5] += u[:2]
        return v

    zeros = np.zeros(24)
    (found,) = evaluate(after_the_passes(f, zeros), [zeros])
    assert count("dynamic_update_slice", f, zeros) == 0
    np.testing.assert_array_equal(np.signbit(found), np.signbit(f(zeros)))


def test_a_zero_factor_still_beats_an_infinite_one():
    gradient = ad.grad(lambda a, b, c: np.sum(a * b * c))
    args = np.ones(4), np.array([0, np.inf, np.nan, 2]), np.array([np.inf, 0, 0, 3])
    with np.errstate(invalid="ignore"):
        assert_same(evaluate(after_the_passes(gradient, *args), args), [np.array([0.0, 0, 0, 6])])
    assert count("or", gradient, *args) == 0


def test_only_a_read_that_is_needed_after_a_write_is_ordered():
    def sweep(u, k):
        for i in range(1, len(u)):
            u[i] = np.tanh(u[i - 1] * k[i] + u[i])
        return np.sum(u**2)

    def swaps(u):
        for i in range(1, len(u)):
            u[i], u[i - 1] = u[i - 1], u[i]
        return u

    assert count("optimization_barrier", sweep, U, K) == 0
    assert count("optimization_barrier", swaps, U) == 1
    assert count("optimization_barrier", swaps, U, can_set_options=False) == 0


def test_a_second_write_that_reads_the_first_version_is_still_stored():
    @ad.trace
    def f(u, k):
        for i in range(4):
            old = u[:3].copy()
            u[20:22] = k[i : i + 2]
            u[1:4] = old * u[20]
        return u

    legal = prepare(optimised(f, U, K), "cuda", can_set_options=False).legal
    updates = [n.operands[1] for n in legal.walk() if n.op is ops.dynamic_update_slice]
    assert [x.producer.op is ops.barrier for x in updates] == [False, True]
