"""Loops whose trips are independent become batched ops, and their padding never shows."""

import contextlib
import sys

import numpy as np
import pytest

import autodiff as ad
from autodiff.engine.forward import jvp_region
from autodiff.engine.reverse import vjp_region
from lowering.passes.optimiser import optimise
from lowering.passes.rewrites import loops, masks, reductions
from lowering.runtime.inspection import traced_region
from tests.support.loop_nests import SHAPES, random_nest
from tests.support.modules import plain_xla
from tests.support.references import assert_same, wave
from tracer import ops
from tracer.ir import Builder, evaluate, verify


@contextlib.contextmanager
def at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "_FEWEST_ELEMENTS", 0)
        patch.setattr(masks, "_FEWEST_ELEMENTS", 0)
        patch.setattr(reductions, "_SHORTEST_SIDE", 2)
        yield


def outcome(region, arrays):
    try:
        return evaluate(region, arrays)
    except IndexError:
        return None


def pulled(region):
    with Builder():
        return vjp_region(region, range(len(region.results)))


def pushed(region):
    with Builder():
        return jvp_region(region)


def assert_nest_is_unchanged(seed):
    """With NaN in a few elements. A strong zero may give a derivative where the loop has none."""
    rng, plain = np.random.default_rng(seed), random_nest(seed)
    arrays = [rng.uniform(-0.5, 0.5, shape) for shape in SHAPES]
    for x in arrays[:3] + arrays[4:]:
        x[rng.random(x.shape) < rng.choice([0, 0.03, 0.2])] = np.nan
    with at_any_size():
        fast = optimise(plain)
    verify(fast)
    got, expected = outcome(fast, arrays), outcome(plain, arrays)
    assert_same(got, expected, 1e-9)
    orders = [pulled], [pushed], [pulled, pushed], [pulled], [pulled, pulled]
    for mode in orders[seed % len(orders)] if expected else ():
        with at_any_size():
            fast = optimise(mode(fast))
        plain = mode(plain)
        arrays += [rng.uniform(-1, 1, x.shape) for x in plain.parameters[len(arrays) :]]
        for a, b in zip(evaluate(fast, arrays), evaluate(plain, arrays), strict=True):
            np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], rtol=1e-8, atol=1e-10)


def test_random_nests(pytestconfig):
    first, count = map(pytestconfig.getoption, ("--first-seed", "--programs"))
    for seed in range(first, first + count):
        assert_nest_is_unchanged(seed)
