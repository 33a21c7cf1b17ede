"""Concretisation: work out a traced value while tracing, from just the nodes that it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Constant, Node, Region, Value, closed, evaluate, evaluate_node
from tracer.recording.inputs import Inputs

Runner = Callable[[Region, Sequence[NDArray]], Sequence[NDArray]]
"""Runs a region that captures nothing."""

MOST_WORK_IN_NUMPY = 2000
"""With more ops to run than this, a loop is worth compiling."""
_PROBE = 400
"""How many ops to spend on finding out whether a loop stops early."""


class Equal(NamedTuple):
    """`value` was found by way of `other`."""

    value: Value
    other: Value


class Needed(NamedTuple):
    """Python went on with these contents of `value`."""

    value: Value
    array: NDArray


class Derived(NamedTuple):
    """Parameters of the trace that were given `function` of the contents of `operands`."""

    function: Callable[..., Sequence[NDArray]]
    operands: Sequence[Value]
    results: Sequence[Value]


Event = Node | Equal | Needed | Derived
"""A node stands for its evaluation."""


class KnownValues:
    def __init__(
        self,
        inputs: Inputs,
        bindings: Mapping[Value, Value],
        has_all_values: Callable[[], bool],
        run_compiled: Runner,
    ) -> None:
        self._inputs, self._bindings, self._has_all_values = inputs, bindings, has_all_values
        self._run_compiled = run_compiled
        self.requests = 0
        """How often a value has been asked for."""
        self.history: list[Event] = []
        """All that was worked out, in order. It shows what the trace assumes of its arguments."""
        self._arrays: dict[Value, NDArray] = {}
        self._slices: dict[Value, Value] = {}
        self._is_host_only: dict[Value, bool] = {}

    def find(self, goal: Value) -> NDArray | None:
        """None if it depends on a parameter that has no value, such as a loop's counter."""
        if (array := self._find(goal)) is not None:
            self.history.append(Needed(goal, array))
        return array

    def can_find(self, goal: Value) -> bool:
        return self._find(goal) is not None

    def derive(
        self, function: Callable[..., Sequence[NDArray]], operands: Sequence[Value]
    ) -> list[Value]:
        """New parameters for what `function`, which has no effects, gives for `operands`."""
        try:
            results = list(map(self._inputs.add, function(*map(self._find, operands))))
        except BaseException:
            self._note_failure(operands)
            raise
        self.history.append(Derived(function, operands, results))
        return results

    def _find(self, goal: Value) -> NDArray | None:
        self.requests += 1
        arrays, pending = self._arrays, [goal]
        while pending:
            value = pending[-1]
            if value in arrays:
                pending.pop()
            elif isinstance(value, Constant):
                arrays[value] = value.array
            elif (given := self._inputs.arrays.get(value)) is not None:
                # Reading the result of a failed run would abort.
                ready = given if type(given) is np.ndarray else given.block_until_ready()
                arrays[value] = np.asarray(ready)
            elif (equal := self._equal_value(value)) is not value:
                if equal in arrays:
                    arrays[value] = arrays[equal]
                    self.history.append(Equal(value, equal))
                else:
                    pending.append(equal)
            elif value.producer is None:
                return None
            elif missing := [x for x in value.producer.inputs if x not in arrays]:
                pending += missing
            else:
                ops.require_repeatable([value.producer], "Python's need of a value")
                self._evaluate(value.producer)
        return arrays[goal]

    def is_host_only(self, goal: Value) -> bool:
        """Whether it depends on no argument, so that plain Python had it, as a counter's value."""
        known, pending = self._is_host_only, [goal]
        while goal not in known:
            node = self._slice(value := pending[-1]).producer
            if node is None:
                known[pending.pop()] = self._inputs.is_host_constant(value)
            elif not all(known.get(x, True) for x in node.inputs):
                known[pending.pop()] = False
            elif missing := next(([x] for x in node.inputs if x not in known), None):
                pending += missing
            else:
                known[pending.pop()] = True
        return known[goal]

    def has_computed(self, value: Value) -> bool:
        return value in self._arrays

    def run(self, node: Node) -> bool:
        """Evaluate `node`, if its inputs can be found."""
        if can_run := all(map(self.can_find, node.inputs)):
            self._evaluate(node)
        return can_run

    def run_eagerly(self, node: Node) -> None:
        """The same, without a search. Inside `vmap` or a loop body it would find nothing."""
        if all(x in self._arrays or not x.producer for x in node.inputs):
            self.run(node)

    def _evaluate(self, node: Node) -> None:
        try:
            work_out(node, self._arrays, self._run_compiled)
        except BaseException:
            self._note_failure(node.inputs)
            raise
        self.history.append(node)

    def _note_failure(self, inputs: Sequence[Value]) -> None:
        """Python may catch the error and go on, which is right only for these very inputs."""
        self.history += (Needed(x, self._arrays[x]) for x in inputs if x in self._arrays)

    def _slice(self, value: Value) -> Value:
        """`value`, from a loop or a branch that computes nothing else."""
        if value.producer is None or value.producer.op not in (ops.loop, ops.case):
            return value
        if value not in self._slices:
            alone = self._slices[value] = ops.DropDeadState(keeps_effects=False).only(value)
            self._slices[alone] = alone
        return self._slices[value]

    def _equal_value(self, value: Value) -> Value:
        """One that may be easier to compute: a counter is known even if the rest is not."""
        if value.producer and value.producer.regions:
            wants_all = self._has_all_values() and not self.is_host_only(value)
            return value if wants_all else self._slice(value)
        bound = self._bindings.get(value, value)
        return bound if bound.type == value.type else value

    def clear(self) -> None:
        self._arrays.clear()
        self.history = []


def work_out(node: Node, known: dict[Value, NDArray], run_compiled: Runner) -> None:
    """Add the results of `node` to `known`, which has its inputs. Only a long loop is compiled."""
    if not node.regions or ops.work_in([node]) <= MOST_WORK_IN_NUMPY:
        return evaluate_node(node, known)
    region = Region((), [node], node.results)
    inputs = [known[x] for x in region.captures]
    results = _if_it_stops_soon(node, known) or run_compiled(closed(region), inputs)
    return known.update(zip(node.results, results, strict=True))


def _if_it_stops_soon(node: Node, known: dict[Value, NDArray]) -> list[NDArray] | None:
    if node.op is not ops.loop or not ops.may_stop_early(node.regions[0]):
        return None
    most, count = _PROBE // (1 + ops.work_in(node.regions[0].nodes)), node.operands[0]
    trips = count.array if type(count) is Constant else known[count]
    if trips < most or count in node.inputs[1:]:
        return None
    region = closed(Region([count], [node], node.results))
    others = (x for x in dict.fromkeys(node.inputs[1:]) if type(x) is not Constant)
    results = evaluate(region, [most, *map(known.get, others)])
    return results if results[0] < most else None
