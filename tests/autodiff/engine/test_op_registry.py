"""Every op, through every pass, against its NumPy evaluation and finite differences."""

import itertools

import numpy as np
import pytest

from autodiff.engine.forward import jvp_region
from autodiff.engine.reverse import vjp_region
from autodiff.engine.rules import INACTIVE, RULES
from lowering import xla
from lowering.passes.batching import BATCHING_RULES, CONTROL_RULES, mapped
from lowering.passes.optimiser import optimise
from lowering.platforms import legalise, portable_text
from lowering.reading import load
from lowering.runtime.back_ends import Executable
from lowering.writing.writer import write
from tests.support.op_samples import SAMPLES
from tests.support.references import assert_gradients, assert_same, is_float, wave
from tracer import ops
from tracer.base.errors import DifferentiationError
from tracer.ir import REGISTRY, Builder, Tensor, Trait, evaluate, replay, verify

DIFFERENTIABLE = [s for s in SAMPLES if s.op in RULES and any(map(is_float, s.arrays))]
DIFFERENTIABLE = [s for s in DIFFERENTIABLE if any(map(is_float, s.region().results))]
DIFFERENTIABLE = [s for s in DIFFERENTIABLE if s.op is not ops.reduce_precision]  # a staircase


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=str)


def test_every_op_has_a_sample_and_a_rule_or_a_mark():
    assert {s.op for s in SAMPLES} == {
        op for op in REGISTRY.values() if not (op.expand or op.has(Trait.HOST))
    }  # those are tested with the functions that use them
    for sample in SAMPLES:
        assert BATCHING_RULES[sample.op] or sample.op in CONTROL_RULES or not sample.arrays, (
            sample.op
        )
        if any(map(is_float, sample.arrays)) and any(map(is_float, sample.region().results)):
            assert (sample.op in RULES) != (sample.op in INACTIVE), sample.op


@each(SAMPLES)
def test_xla_computes_what_numpy_does(sample):
    region = sample.region()
    verify(region)
    verify(legalise(region))
    outputs, _ = Executable(region, [None] * len(sample.arrays)).run(sample.arrays, ())
    assert_same([np.asarray(y) for y in outputs], evaluate(region, sample.arrays))


@each(SAMPLES)
def test_lowers_for_cuda(sample):
    text = xla.pretty(write(legalise(sample.region()), "cuda"))  # which verifies it
    assert "lapack" not in text and '"ad.' not in text


def seeds_for(region):
    results = enumerate(region.results)
    return {i: wave(*y.shape, phase=i + 2, dtype=y.dtype) for i, y in results if is_float(y)}


def adjoint_of(region, arrays):
    """The region that returns the gradients, and its arguments."""
    seeds = seeds_for(region)
    with Builder():
        adjoint = vjp_region(region, list(seeds))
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
    adjoint, arrays = adjoint_of(sample.region(), sample.arrays)
    assert_reverse_mode_is_right(adjoint, arrays)
    assert_modes_agree(adjoint, arrays)


def assert_modes_agree(region, arrays):
    """<seed, J t> = <J* seed, t>, and reverse mode is held to finite differences above."""
    tangents = [
        wave(*x.shape, phase=i + 7, dtype=x.dtype) if is_float(x) else x
        for i, x in enumerate(arrays)
    ]
    with Builder():
        linear = jvp_region(region)
    verify(linear)
    pushed = evaluate(linear, [*arrays, *tangents])[len(region.results) :]
    pulled = evaluate(*adjoint_of(region, arrays))[len(region.results) :]
    forward = sum(np.vdot(seed, pushed[i]).real for i, seed in seeds_for(region).items())
    reverse = sum(np.vdot(g, t).real for g, t in zip(pulled, tangents, strict=True) if is_float(t))
    assert forward == pytest.approx(reverse, rel=1e-10, abs=1e-12)


@each(DIFFERENTIABLE)
def test_forward_mode(sample):
    assert_modes_agree(sample.region(), sample.arrays)


def another(x):
    """A different operand that is just as valid."""
    return x * 0.97 + 0.01 if is_float(x) else x if x.dtype == bool else np.maximum(x - 1, 0)


def assert_batches(region, arrays, which):
    items = [arrays, [another(x) if i in which else x for i, x in enumerate(arrays)], arrays]
    stacks = [np.stack([item[i] for item in items]) for i in which]

    def body(*parameters):
        def one(*batched):
            given = dict(zip(which, batched, strict=True))
            return replay(region, [given.get(i, parameters[i]) for i in range(len(arrays))])

        return mapped(one, *parameters[len(arrays) :])

    inputs = [*arrays, *stacks]
    batched = optimise(Builder().build([Tensor(x.shape, x.dtype) for x in inputs], body))
    verify(batched)
    expected = zip(*(evaluate(region, item) for item in items), strict=True)
    assert_same(evaluate(batched, inputs), [np.stack(ys) for ys in expected])


@each([s for s in SAMPLES if s.arrays])
def test_batching_any_subset_of_the_operands(sample):
    places = range(len(sample.arrays))
    for count in places:
        for which in itertools.combinations(places, count + 1):
            assert_batches(sample.region(), sample.arrays, which)


@pytest.mark.breadth
@each(DIFFERENTIABLE)
def test_batching_the_adjoint(sample):
    adjoint, arrays = adjoint_of(sample.region(), sample.arrays)
    for which in (range(len(sample.arrays)), range(len(sample.arrays), len(arrays))):
        assert_batches(adjoint, arrays, which)


@each(SAMPLES)
def test_writing_reading_and_writing_again_is_a_fixed_point(sample):
    texts = {platform: portable_text(sample.region(), platform) for platform in ("cpu", "cuda")}
    for text, platform in {text: platform for platform, text in texts.items()}.items():
        read = load(xla.artifact(text))
        verify(read)
        assert xla.artifact(portable_text(read, platform)) == xla.artifact(text)
        assert_same(evaluate(read, sample.arrays), evaluate(sample.region(), sample.arrays))


@pytest.mark.breadth
@each(DIFFERENTIABLE)
def test_first_and_second_derivatives_survive_the_round_trip(sample):
    def derivatives(region):
        first, arrays = adjoint_of(region, sample.arrays)
        return evaluate(*adjoint_of(first, arrays))

    read = load(xla.artifact(portable_text(sample.region(), "cpu")))
    if sample.op is ops.root:  # no composite holds its equation
        with pytest.raises(DifferentiationError, match="exported implicit solution"):
            derivatives(read)
    else:
        assert_same(derivatives(read), derivatives(sample.region()))
