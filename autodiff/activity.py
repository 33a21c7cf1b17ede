"""Activity analysis: which values lie on a path from a variable to a differentiated result."""

from __future__ import annotations

from collections.abc import Iterable

from autodiff.rules import INACTIVE
from tracer import dtypes, ops
from tracer.ir import Node, Region, Value


def _sources(node: Node) -> Iterable[Value]:
    # What a custom rule captures matters only once that rule has been emitted.
    return node.operands if node.op is ops.custom_adjoint else node.inputs


def active_values(
    region: Region, variables: Iterable[Value], outputs: Iterable[Value]
) -> set[Value]:
    """An op with no active result gets no derivative code, and so needs no rule."""
    nodes = [node for node in region.nodes if node.op not in INACTIVE]
    varied = {value for value in variables if dtypes.is_inexact(value.dtype)}
    for node in nodes:
        if not varied.isdisjoint(_sources(node)):
            varied.update(value for value in node.results if dtypes.is_inexact(value.dtype))
    active = varied.intersection(outputs)
    for node in reversed(nodes):
        if not active.isdisjoint(node.results):
            active.update(varied.intersection(_sources(node)))
    return active
