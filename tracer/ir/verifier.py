"""Check that a region is well formed."""

from __future__ import annotations

from collections.abc import Iterable

from tracer.ir.graph import Constant, Region, Value
from tracer.ir.op import InvalidIR, require


def verify(region: Region, outer: Iterable[Value] = ()) -> None:
    """Raise `InvalidIR` unless each value is defined once, before its uses, with its type.

    The `outer` values count as defined already.
    """
    _verify(region, set(outer))


def _verify(region: Region, visible: set[Value]) -> None:
    defined_here: list[Value] = []

    def define(values: Iterable[Value]) -> None:
        for value in values:
            if value in visible:
                raise InvalidIR(f"{value} is defined twice")
            visible.add(value)
            defined_here.append(value)

    def use(values: Iterable[Value], user: str) -> None:
        for value in values:
            if value not in visible and not isinstance(value, Constant):
                raise InvalidIR(f"{user} cannot see {value}")

    define(region.parameters)
    for node in region.nodes:
        name = f"{node.op.name} at {node.source}"
        use(node.operands, name)
        for inner in node.regions:
            _verify(inner, visible)
        types = node.op.result_types(node.operands, node.attrs, node.regions)
        require(list(types) == [value.type for value in node.results], f"{name} has a wrong type")
        define(node.results)
    use(region.results, "a region's result")
    visible.difference_update(defined_here)
