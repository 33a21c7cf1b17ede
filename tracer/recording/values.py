"""Concretisation: work out a traced value in NumPy, from just the nodes that it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Constant, Node, Value, evaluate_node


class KnownValues:
    def __init__(
        self,
        inputs: Mapping[Value, Any],
        bindings: Mapping[Value, Value],
        has_all_values: Callable[[], bool],
    ) -> None:
        self._inputs, self._bindings, self._has_all_values = inputs, bindings, has_all_values
        self._arrays: dict[Value, NDArray] = {}
        self._from_minimal_loops: dict[Value, Value | None] = {}

    def find(self, goal: Value) -> NDArray | None:
        """None if it depends on a parameter that has no value, such as a loop's counter."""
        arrays, pending = self._arrays, [goal]
        while pending:
            value = pending[-1]
            if value in arrays:
                pending.pop()
            elif isinstance(value, Constant):
                arrays[value] = value.array
            elif value in self._inputs:
                given = self._inputs[value]  # reading the result of a failed run would abort
                ready = given if type(given) is np.ndarray else given.block_until_ready()
                arrays[value] = np.asarray(ready)
            elif (equal := self._equal_value(value)) is not None:
                if equal in arrays:
                    arrays[value] = arrays[equal]
                else:
                    pending.append(equal)
            elif value.producer is None:
                return None
            elif missing := [x for x in value.producer.inputs if x not in arrays]:
                pending += missing
            else:
                evaluate_node(value.producer, arrays)
        return arrays[goal]

    def has_computed(self, value: Value) -> bool:
        return value in self._arrays

    def run(self, node: Node) -> None:
        """Evaluate `node`, if its inputs can be found."""
        if all(self.find(x) is not None for x in node.inputs):
            evaluate_node(node, self._arrays)

    def run_eagerly(self, node: Node) -> None:
        """The same, without a search. Inside `vmap` or a loop body it would find nothing."""
        if all(x in self._arrays or not x.producer for x in node.inputs):
            self.run(node)

    def _equal_value(self, value: Value) -> Value | None:
        """Another value that is equal to this one, and may be easier to compute."""
        if value.producer and value.producer.op is ops.loop and not self._has_all_values():
            if value not in self._from_minimal_loops:  # a counter is known even if the rest is not
                minimal = ops.from_minimal_loop(value)
                self._from_minimal_loops |= {value: minimal, minimal: None}
            return self._from_minimal_loops[value]
        bound = self._bindings.get(value)
        return bound if bound is not None and bound.type == value.type else None

    def clear(self) -> None:
        self._arrays.clear()
