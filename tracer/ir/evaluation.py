"""Run the IR in NumPy: the reference for what each op means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.base.dtypes import NDArray
from tracer.ir.builder import Builder, Expander, replay, replay_node
from tracer.ir.graph import Attributes, Constant, Node, Region, Value
from tracer.ir.op import Op, require


def compute(
    op: Op, operands: Sequence[Value], attrs: Attributes, regions: Sequence[Region] = ()
) -> list[NDArray]:
    """The results of `op` on constant operands."""
    assert op.evaluate is not None, f"{op.name} has no NumPy evaluation"
    types = op.result_types(operands, attrs, regions)
    with np.errstate(all="ignore"):
        results: Any = op.evaluate(*map(_array, operands), *regions, **attrs)
        results = [results] if len(types) == 1 else results
        arrays = [np.asarray(r, type.dtype) for r, type in zip(results, types, strict=True)]
    require([a.shape for a in arrays] == [t.shape for t in types], f"{op.name} changed its shape")
    return arrays


def _array(value: Value) -> NDArray:
    assert isinstance(value, Constant)
    return value.array


class Evaluator(Builder):
    """A builder that computes each op at once, so that all of its values are constants."""

    def nested(self) -> Builder:
        return Expander(self)

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op.expand:
            return tuple(op.expand(*operands, *regions, **attrs))
        return tuple(map(Constant, compute(op, operands, attrs, regions)))


def evaluate(region: Region, arguments: Sequence[Any]) -> list[NDArray]:
    with Evaluator():
        results = replay(region, [Constant(np.asarray(argument)) for argument in arguments])
    return list(map(_array, results))


def evaluate_node(node: Node, known: dict[Value, Value]) -> None:
    """Add the results of `node` to `known`, which has a constant for each of its inputs."""
    with Evaluator():
        replay_node(node, known)
