"""Run the IR in NumPy: the reference for what each op means.

Constant folding, the eager tape, the values that Python needs and the NumPy back end all use it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.base.dtypes import NDArray
from tracer.ir.graph import Attributes, Constant, Node, Region, Tensor, Value
from tracer.ir.op import InvalidIR, Op
from tracer.ir.passes import ExpandTransforms

Arrays: TypeAlias = dict[Value, NDArray]


def _apply(
    op: Op, inputs: Sequence[Any], attrs: Attributes, types: Sequence[Tensor]
) -> list[NDArray]:
    assert op.evaluate is not None, f"{op.name} has no NumPy evaluation"
    results: Any = op.evaluate(*inputs, **attrs)
    arrays = []
    for result, type in zip([results] if len(types) == 1 else results, types, strict=True):
        arrays.append(np.asarray(result, type.dtype))
        if arrays[-1].shape != type.shape:
            raise InvalidIR(f"{op.name} gave the shape {arrays[-1].shape}, not {type.shape}")
    return arrays


def _contents(values: Sequence[Value], known: Arrays) -> list[NDArray]:
    return [x.array if type(x) is Constant else known[x] for x in values]


def _specialised(region: Region, known: Arrays) -> Region:
    """`region` with constants for what it captures, and with its transforms expanded."""
    return ExpandTransforms({x: Constant(known[x]) for x in region.captures}).run(region)


def _step(node: Node, known: Arrays) -> None:
    if node.op.expand:
        results = evaluate(_specialised(Region((), [node], node.results), known), ())
    else:
        inputs: list[Any] = _contents(node.operands, known)
        inputs += (_specialised(region, known) for region in node.regions)
        results = _apply(node.op, inputs, node.attrs, [y.type for y in node.results])
    known.update(zip(node.results, results, strict=True))


@np.errstate(all="ignore")
def evaluate_op(
    op: Op, operands: Sequence[NDArray], attrs: Attributes, types: Sequence[Tensor]
) -> list[NDArray]:
    """The results, which have these `types`, of an op without regions."""
    return _apply(op, operands, attrs, types)


@np.errstate(all="ignore")
def evaluate_node(node: Node, known: Arrays) -> None:
    """Add the results of `node` to `known`, which has its inputs."""
    _step(node, known)


@np.errstate(all="ignore")
def evaluate(region: Region, arguments: Sequence[Any]) -> list[NDArray]:
    """The results of a region that captures nothing. Each array is freed after its last use."""
    known: Arrays = dict(zip(region.parameters, map(np.asarray, arguments), strict=True))
    for node, dying in zip(region.nodes, region.last_uses, strict=True):
        _step(node, known)
        for value in dying:
            known.pop(value, None)
    return _contents(region.results, known)
