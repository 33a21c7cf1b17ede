"""The two ops by which the items of a batch exchange values. Every collective is made of them.

Each takes the item's own index last, which tells one batch from another that is around it: a
batch removes the ops whose index it varies. So they never reach a back end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.passes.batching.transform import CONTROL_RULES, SHARING, Batcher, Operand, batches
from tracer import ops
from tracer.ir import Node, Op, Tensor, Trait, Value, build_region


def _with_axis(x: Tensor, index: Tensor, *, dimension: int, size: int) -> Tensor:
    return Tensor((*x.shape[:dimension], size, *x.shape[dimension:]), x.dtype)


def _without_axis(x: Tensor, index: Tensor, *, dimension: int) -> Tensor:
    return Tensor((*x.shape[:dimension], *x.shape[dimension + 1 :]), x.dtype)


collect = Op("ad.collect", _with_axis)
"""The `x` of all items, along a new `dimension`."""
distribute = Op("ad.distribute", _without_axis)
"""The item's own part of `x` along `dimension`. It costs nothing if all items share `x`."""
placed = Op("ad.placed", lambda x, **_: x, lambda x, **_: x, [Trait.OPAQUE])
"""`x`, with the hint that its `dimension` is best split over the `axis` of a mesh.

It is opaque, or the devices' numbers would be folded into constants that all of them hold whole.
"""


@batches(placed)
def _placed(x: Operand, *, dimension: int, axis: str) -> Value:
    return placed(x.value, dimension=dimension + 1, axis=axis)


def _passed_by(node: Node, x: Operand, index: Operand) -> Sequence[Operand]:
    attrs = {**node.attrs, "dimension": node.attrs["dimension"] + x.is_batched}
    return [x._replace(value=node.op(x.value, index.value, **attrs))]


def _collect(batcher: Batcher, node: Node) -> Sequence[Operand]:
    x, index = map(batcher.operand, node.operands)
    if not index.is_batched:
        return _passed_by(node, x, index)
    return [Operand(ops.moved_axis(x.stacked, 0, node.attrs["dimension"]), False, x.size)]


def _distribute(batcher: Batcher, node: Node) -> Sequence[Operand]:
    x, index = map(batcher.operand, node.operands)
    if not index.is_batched:
        return _passed_by(node, x, index)
    if not x.is_batched:
        return batcher.stacks([ops.moved_axis(x.value, node.attrs["dimension"], 0)])
    own = ops.positions((x.size,), 0)
    return batcher.stacks([ops.gather(x.value, own, own, axes=(0, node.attrs["dimension"] + 1))])


CONTROL_RULES.update({collect: _collect, distribute: _distribute})
SHARING.add(collect)


def in_step(size: int, function: Callable[[Value], Sequence[Value]]) -> list[Operand]:
    """`function(index)` for each of `size` items, which may exchange values by that index."""
    batcher, body = Batcher(size), build_region([ops.COUNTER], function)
    return batcher.apply(body, batcher.stacks([ops.positions((size,), 0)]))
