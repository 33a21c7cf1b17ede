"""Every op, through every pass, against its NumPy evaluation and finite differences."""

import numpy as np
import pytest

from autodiff.reverse import differentiate
from autodiff.rules import INACTIVE, RULES
from lowering import xla
from lowering.executable import Executable
from lowering.legaliser import legalise
from lowering.optimiser import optimise
from lowering.writer import write
from tests.op_samples import SAMPLES
from tests.references import assert_gradients, assert_same, is_float, wave
from tracer.ir import REGISTRY, Builder, evaluate, verify

DIFFERENTIABLE = [s for s in SAMPLES if s.op in RULES and any(map(is_float, s.arrays))]
DIFFERENTIABLE = [s for s in DIFFERENTIABLE if any(map(is_float, s.region().results))]


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=str)


def test_every_op_has_a_sample_and_a_rule_or_a_mark():
    assert {s.op for s in SAMPLES} == {op for op in REGISTRY.values() if not op.expand}
    for sample in SAMPLES:
        if any(map(is_float, sample.arrays)) and any(map(is_float, sample.region().results)):
            assert (sample.op in RULES) != (sample.op in INACTIVE), sample.op


@each(SAMPLES)
def test_xla_computes_what_numpy_does(sample):
    region = sample.region()
    verify(region)
    verify(legalise(region).region)
    outputs, _ = Executable(region, [None] * len(sample.arrays))(sample.arrays, ())
    assert_same([np.asarray(y) for y in outputs], evaluate(region, sample.arrays))


@each(SAMPLES)
def test_lowers_for_cuda(sample):
    text = xla.pretty(write(legalise(sample.region()).region, "cuda"))  # which verifies it
    assert "lapack" not in text and '"ad.' not in text


def seeds_for(region):
    results = enumerate(region.results)
    return {i: wave(*y.shape, phase=i + 2, dtype=y.dtype) for i, y in results if is_float(y)}


def adjoint_of(region, arrays):
    """The region that returns the gradients, and its arguments."""
    seeds = seeds_for(region)
    with Builder():
        adjoint = differentiate(region, list(seeds))
    verify(adjoint)
    return optimise(adjoint), [*arrays, *seeds.values()]


def assert_reverse_mode_is_right(region, arrays):
    def loss(*xs):
        results = evaluate(region, xs)
        return sum(np.vdot(seed, results[i]).real for i, seed in seeds_for(region).items())

    gradients = evaluate(*adjoint_of(region, arrays))[len(region.results) :]
    pairs = zip(gradients, arrays, strict=True)
    assert_gradients([g if is_float(x) else None for g, x in pairs], loss, arrays)


@each(DIFFERENTIABLE)
def test_reverse_mode(sample):
    assert_reverse_mode_is_right(sample.region(), sample.arrays)


@pytest.mark.breadth
@each(DIFFERENTIABLE)
def test_second_order(sample):
    assert_reverse_mode_is_right(*adjoint_of(sample.region(), sample.arrays))
