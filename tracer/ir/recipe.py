"""Straight-line code that has been type-checked once, and can be emitted again at little cost."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir.builder import Builder
from tracer.ir.graph import Constant, Node, Origin, Value


class Recipe:
    """It refers to no value or builder, so a cache of recipes keeps no trace alive."""

    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node], result: Value) -> None:
        """The `nodes` have no regions, and use only the `inputs`, constants and each other."""
        used = dict.fromkeys([*(x for node in nodes for x in node.operands), result])
        constants = [x for x in used if isinstance(x, Constant) and x not in inputs]
        values = [*inputs, *constants, *(y for node in nodes for y in node.results)]
        number = {value: i for i, value in enumerate(values)}.__getitem__
        self._arrays = [x.array for x in constants]
        self._steps = [
            (node.op, list(map(number, node.operands)), node.attrs, [y.type for y in node.results])
            for node in nodes
        ]
        self._result = number(result)

    def emit(self, builder: Builder, origin: Origin, values: list[Value]) -> Value:
        """Append the nodes as they are. `values` has the types of the inputs, and is used up."""
        value_at = values.__getitem__
        if self._arrays:  # new constants, since a program's structure shows which ones are shared
            values += map(Constant, self._arrays)
        for op, uses, attrs, types in self._steps:
            node = Node(op, tuple(map(value_at, uses)), attrs, (), types, builder, origin)
            builder.append(node)
            values += node.results
        return values[self._result]
