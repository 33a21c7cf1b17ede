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
            is_sum_of_gradients = node.op is ops.add
            yield from (y.size for y in node.results if y.kind in "fc" and not is_sum_of_gradients)


def largest_computed(f, *args):
    return max(computed_sizes(optimise(traced_region(f, args))))


def assert_optimising_changes_nothing(f, *args):
    """The value against NumPy, the gradient against finite differences along one direction, and
    two derivatives against the program as it is written."""

    def loss(*xs):
        return weighted(np.sin(f(*xs)))

    def slope(*xs):
        return sum(weighted(g) for g in ad.gradient(loss, *xs) if g is not None)

    def everything(*xs):
        gradients = (*ad.gradient(loss, *xs), *ad.gradient(slope, *xs))
        return [f(*xs), slope(*xs), *(g for g in gradients if g is not None)]

    def moved(step):
        return loss(*(x + step * wave(*x.shape, phase=0.5) if is_float(x) else x for x in args))

    got = in_the_evaluator(everything, args, optimise)
    assert_same(got[0], np.asarray(f(*args)))
    np.testing.assert_allclose(got[1], (moved(1e-7) - moved(-1e-7)) / 2e-7, rtol=1e-4, atol=1e-5)
    with ad.with_config(reassociate=False):
        assert_same(got, in_the_evaluator(everything, args, optimise), 1e-8)
