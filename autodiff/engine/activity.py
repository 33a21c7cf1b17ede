"""Activity analysis: which values lie on a path from a variable to a differentiated result."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from autodiff.engine.rules import INACTIVE
from autodiff.engine.stabilisers import stabilisers
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Region, Value


def _sources(node: Node) -> Iterable[Value]:
    # The captures of a custom rule matter only once that rule has been emitted.
    return node.operands if node.op is ops.custom_adjoint else node.inputs


def _varied(
    region: Region, variables: Iterable[Value], inactive: Collection[Node] = ()
) -> set[Value]:
    varied = {value for value in variables if dtypes.is_inexact(value.dtype)}
    for node in region.nodes:
        if (
            node.op not in INACTIVE
            and node not in inactive
            and not varied.isdisjoint(_sources(node))
        ):
            results: Iterable[Value] = node.results
            if node.op is ops.loop:
                places = varied_state(node, varied.intersection(node.inputs))
                results = [node.results[i] for i in places]
            varied.update(value for value in results if dtypes.is_inexact(value.dtype))
    return varied


def _useful(region: Region, varied: set[Value], outputs: set[Value]) -> set[Value]:
    active = varied & outputs
    for node in reversed(region.nodes):
        if not active.isdisjoint(node.results):
            active.update(varied.intersection(_sources(node)))
    return active


def active_values(
    region: Region, variables: Iterable[Value], outputs: Iterable[Value]
) -> set[Value]:
    """The values that are both varied and useful. An op with no such result needs no rule."""
    variables, outputs = list(variables), set(outputs)
    active = _useful(region, _varied(region, variables), outputs)
    if cancelled := stabilisers(region, active, outputs):
        active = _useful(region, _varied(region, variables, cancelled), outputs)
    return active


def varied_state(loop: Node, varied: Collection[Value]) -> list[int]:
    """Which of a loop's operands come to depend on its `varied` inputs, in some iteration."""
    (body,) = loop.regions

    def one_trip(places: list[int]) -> Iterable[int]:
        reached = _varied(body, [*varied, *(body.parameters[i] for i in places)])
        return (i for i, y in enumerate(body.results) if y in reached)

    initial = (i for i, x in enumerate(loop.operands) if x in varied and dtypes.is_inexact(x.dtype))
    return ops.state_fixed_point(initial, one_trip)
