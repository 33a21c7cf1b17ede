"""Run the IR in NumPy: the reference for what each op means.

Constant folding, the eager tape, the values that Python needs and the NumPy back end all use it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import asarray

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
    pairs = zip([results] if len(types) == 1 else results, types, strict=True)
    return [_as(type, result, op) for result, type in pairs]


def _as(type: Tensor, result: Any, op: Op) -> NDArray:
    array = asarray(result, type.dtype)
    if array.shape != type.shape:
        raise InvalidIR(f"{op.name} gave the shape {array.shape}, not {type.shape}")
    return array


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
    known: Arrays = dict(zip(region.parameters, map(asarray, arguments), strict=True))
    known.update(region.constants)
    array_of = known.__getitem__
    for node, dying in zip(region.nodes, region.last_uses, strict=True):
        function = node.op.evaluate
        if function is None or node.regions or len(node.results) != 1:
            _step(node, known)
        else:  # the same, without its lists, which cost more than a small op
            (y,) = node.results
            known[y] = _as(y.type, function(*map(array_of, node.operands), **node.attrs), node.op)
        for value in dying:
            known.pop(value, None)
    return _contents(region.results, known)
