"""Forward mode: from a region to one that carries tangents along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.activity import active_values
from autodiff.rules import rule_for
from tracer import ops
from tracer.ir import Builder, Region, Value, current, op, replay, require


def linearise(region: Region) -> Region:
    """A region that also takes a tangent for each parameter, and returns one for each result."""
    active = active_values(region, region.parameters, region.results)
    with Builder(current()) as builder:
        builder.parameters += region.parameters
        tangents = {x: builder.parameter(x.type) for x in region.parameters}
        for node in region.nodes:
            builder.nodes.append(node)  # each tangent follows its value, which can then be freed
            wanted = [y in active for y in node.results]
            given = [tangents.get(x) for x in node.operands]
            if not any(wanted) or all(t is None for t in given):
                continue
            builder.origin = node.origin
            found = rule_for(node).forward(node, given, wanted)
            for y, tangent in zip(node.results, found, strict=True):
                if tangent is not None and y in active:
                    tangents[y] = tangent
                    if node.origin.settings.config.debug_nans:
                        ops.check_for_nan(tangent, node.op.name, "forward", node.source)
        results = [tangents[y] if y in tangents else ops.zeros_like(y) for y in region.results]
        return builder.finish([*region.results, *results])


def _expand(*inputs: Any) -> list[Value]:
    *operands, body = inputs
    return replay(linearise(body), operands)


@op("ad.forward", expand=_expand)
def forward(*inputs: Any) -> list[Any]:
    """`linearise(body)`, applied to the operands."""
    *operands, body = inputs
    require(operands == body.parameter_types * 2, "the body's arguments, then their tangents")
    return [*body.result_types, *body.result_types]


def with_tangents(
    body: Region, arguments: Sequence[Value], tangents: Sequence[Value]
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The results of `body`, and their tangents."""
    results = forward.emit(*arguments, *tangents, regions=(body,))
    return results[: len(body.results)], results[len(body.results) :]
