"""Forward mode: from a region to one that carries tangents along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.engine.activity import active_values
from autodiff.engine.rules import rule_for
from autodiff.engine.sweeps import Sweep
from tracer import ops
from tracer.ir import Region, Value, current, op, replay, require


def carry_tangents(region: Region, tangents: dict[Value, Value]) -> list[Value]:
    """Emit the very nodes of `region`, each followed by its tangent; return the results'."""
    active, builder = active_values(region, tangents, region.results), current()
    for node in region.nodes:
        builder.nodes.append(node)
        wanted = [y in active for y in node.results]
        given = [tangents.get(x) for x in node.inputs]
        if not any(wanted) or all(t is None for t in given):
            continue
        builder.origin, start = node.origin, len(builder.nodes)
        found = rule_for(node).forward(node, given, wanted)
        if isinstance(builder, Sweep) and node in builder.replacements:
            builder.nodes.append(builder.nodes.pop(start - 1))  # after what its stand-in needs
        for y, tangent in zip(node.results, found, strict=True):
            if tangent is not None and y in active:
                tangents[y] = tangent
                if node.origin.settings.config.debug_nans:
                    ops.check_for_nan(tangent, node.op.name, "forward", node.source)
    return [tangents[y] if y in tangents else ops.zeros_like(y) for y in region.results]


def linearise(region: Region) -> Region:
    """A region that also takes a tangent for each parameter, and returns one for each result."""
    with Sweep(current()) as builder:
        builder.parameters += region.parameters
        tangents = {x: builder.parameter(x.type) for x in region.parameters}
        return builder.finish([*region.results, *carry_tangents(region, tangents)])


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
