import numpy as np
import pytest

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, InvalidIR, Node, Region, Tensor, build_region, evaluate, verify

VECTOR = Tensor((3,), dtypes.float64)


def test_the_builder_checks_types():
    with pytest.raises(InvalidIR, match=r"stablehlo.add\(float64\[3\], float64\[\]\)"):
        Builder().build([VECTOR, Tensor((), dtypes.float64)], lambda a, b: [a + b])


def test_the_verifier_finds_a_use_before_its_definition():
    region = Builder().build([VECTOR], lambda x: [ops.sin(ops.cos(x))])
    verify(region)
    with pytest.raises(InvalidIR, match="cannot see"):
        verify(Region(region.parameters, region.nodes[::-1], region.results))
    with pytest.raises(InvalidIR, match="twice"):
        verify(Region(region.parameters, region.nodes * 2, region.results))


def test_the_verifier_finds_a_wrong_type():
    with Builder() as builder:
        x = builder.parameter(VECTOR)
        node = Node(ops.sin, (x,), {}, (), [Tensor((2,), dtypes.float64)], builder, builder.origin)
    with pytest.raises(InvalidIR, match="wrong type"):
        verify(Region([x], [node], node.results))


def test_a_region_sees_outwards_but_is_not_seen_into():
    with Builder() as builder:
        x = builder.parameter(VECTOR)
        inner = build_region([VECTOR], lambda y: [x * y])
    assert inner.captures == (x,)
    with pytest.raises(InvalidIR, match="cannot see"):
        verify(builder.finish(inner.results))


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(5000):
            x = -x
        return [x]

    region = Builder().build([VECTOR], chain).without_dead_code()
    verify(region)
    np.testing.assert_array_equal(evaluate(region, [np.arange(3.0)])[0], np.arange(3.0))
