"""How much an optimised program computes, and whether it still computes the same. No XLA."""

import numpy as np

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.programs import in_the_evaluator
from tests.support.references import assert_same, is_float, wave, weighted
from tracer import ops
from tracer.ir import Trait


def computed_sizes(region):
    """Of the results of products and arithmetic. Of a branch, only the last arm counts."""
    for node in region.nodes:
        if node.regions:
            yield from computed_sizes(node.regions[-1])
        elif node.op.has(Trait.COSTLY) or node.op.has(Trait.ELEMENTWISE):
            counts = node.op not in (ops.add, ops.stop_gradient)  # whole gradients are added up
            yield from (y.size for y in node.results if y.kind in "fc" and counts)


def largest_computed(f, *args):
    return max(computed_sizes(optimise(traced_region(f, args))))


def assert_as_written(f, *args):
    """Against the same program with none of the rewrites that change rounding."""
    got = in_the_evaluator(f, args, optimise)
    with ad.with_config(reassociate=False):
        assert_same(got, in_the_evaluator(f, args, optimise), 1e-9)


def assert_value_and_slope(f, *args):
    """The value against NumPy, and the gradient against finite differences along one direction."""

    def loss(*xs):
        result = f(*xs)
        return weighted(np.sin(result)), result

    def both(*xs):
        (_, result), gradients = ad.withgradient(loss, *xs)
        return result, sum(weighted(g) for g in gradients if g is not None)

    def moved(step):
        return loss(*(x + step * wave(*x.shape, phase=0.5) if is_float(x) else x for x in args))[0]

    result, slope = in_the_evaluator(both, args, optimise)
    assert_same(result, np.asarray(f(*args)))
    np.testing.assert_allclose(slope, (moved(1e-7) - moved(-1e-7)) / 2e-7, rtol=1e-4, atol=1e-5)
