"""Reverse mode: from a region to its adjoint region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.activity import active_values
from autodiff.adjoints import Adjoints
from autodiff.rules import rule_for
from tracer import ops
from tracer.ir import Builder, Region, Value, current, op, replay, require


def differentiate(region: Region, seeded: Sequence[int]) -> Region:
    """A region that also takes a seed for each `seeded` result, and also returns the gradients.

    Inside the sweep a complex adjoint is the conjugate of the gradient, so that every rule is a
    plain transpose and one table of partials serves real and complex numbers alike.
    """
    outputs = [region.results[i] for i in seeded]
    adjoints = Adjoints(active_values(region, region.parameters, outputs))
    with Builder(current()) as builder:
        # The sweep follows the primal nodes themselves, so that rules can use their values.
        builder.parameters += region.parameters
        builder.nodes += region.nodes
        for output in outputs:
            adjoints.add(output, ops.conjugate(builder.parameter(output.type)))
        for node in reversed(region.nodes):
            seeds = [adjoints.take(result) for result in node.results]
            if any(seed is not None for seed in seeds):
                builder.source = node.source
                rule_for(node).reverse(adjoints, node, seeds)
        sums = [(x, adjoints.take(x)) for x in region.parameters]
        gradients = [ops.zeros_like(x) if d is None else ops.conjugate(d) for x, d in sums]
        return builder.finish([*region.results, *gradients])


def _expand(*inputs: Any, seeded: tuple[int, ...]) -> list[Value]:
    *operands, body = inputs
    return replay(differentiate(body, seeded), operands)


@op("ad.reverse", expand=_expand)
def reverse(*inputs: Any, seeded: tuple[int, ...]) -> list[Any]:
    """`differentiate(body, seeded)`, applied to the operands.

    It stays one node in the trace, so a call whose executable is cached never differentiates.
    What the body captures is constant to it, which keeps nested derivatives apart.
    """
    *operands, body = inputs
    expected = body.parameter_types + [body.results[i].type for i in seeded]
    require(operands == expected, "the body's arguments, then the seeds")
    return [*body.result_types, *body.parameter_types]
