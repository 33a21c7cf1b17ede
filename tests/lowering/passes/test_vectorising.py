"""Loops whose trips are independent become batched ops, and their padding never shows."""

import numpy as np
import pytest

from autodiff.engine.forward import jvp_region
from autodiff.engine.reverse import vjp_region
from lowering.passes.optimiser import optimise
from lowering.passes.rewrites import loops, masks
from tests.support.loop_nests import SHAPES, random_nest
from tracer.ir import Builder, evaluate, verify


@pytest.fixture
def at_any_size(monkeypatch):
    for module in (loops, masks):
        monkeypatch.setattr(module, "_FEWEST_ELEMENTS", 0)


def outcome(region, arrays):
    try:
        return evaluate(region, arrays)
    except IndexError as error:
        return type(error)


def reversed_(region):
    with Builder():
        return vjp_region(region, range(len(region.results)))


def pushed(region):
    with Builder():
        return jvp_region(region)


def assert_nest_is_unchanged(seed, modes):
    """With NaN in a few elements. A strong zero may give a derivative where the loop has none."""
    rng, plain = np.random.default_rng(seed), random_nest(seed)
    arrays = [rng.uniform(-0.5, 0.5, shape) for shape in SHAPES]
    for x in arrays[:3] + arrays[4:]:
        x[rng.random(x.shape) < rng.choice([0, 0.03, 0.2])] = np.nan
    fast = optimise(plain)
    verify(fast)
    got, expected = outcome(fast, arrays), outcome(plain, arrays)
    if expected is IndexError or got is IndexError:
        assert got is expected
        return
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)
    for mode in modes:
        fast, plain = optimise(mode(fast)), mode(plain)
        arrays += [rng.uniform(-1, 1, x.shape) for x in plain.parameters[len(arrays) :]]
        for a, b in zip(evaluate(fast, arrays), evaluate(plain, arrays), strict=True):
            np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], rtol=1e-8, atol=1e-10)
