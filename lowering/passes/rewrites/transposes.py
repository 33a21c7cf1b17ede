"""Move transposes towards the results, where they merge, cancel or act on less data."""

from __future__ import annotations

from lowering.passes.rewrites.registry import rewrite
from tracer import ops
from tracer.ir import Axes, Node, Op, Trait, Value


@rewrite(Trait.ELEMENTWISE)
def transpose_after_computing(op: Op, *operands: Value, **attrs: object) -> Value | None:
    """Sink a transpose below the op, if each operand has it or is a broadcast, which absorbs it."""
    orders = set()
    for x in operands:
        match x.producer:
            case Node(ops.transpose, _, {"permutation": order}):
                orders.add(order)
            case Node(ops.broadcast_in_dim):
                pass
            case _:
                return None
    if len(orders) != 1:
        return None
    (order,) = orders
    sources = (ops.transposed(x, ops.inverse_permutation(order)) for x in operands)
    return ops.transposed(op(*sources, **attrs), order)


@rewrite(Trait.REDUCTION)
def transpose_after_reducing(op: Op, x: Value, *, dimensions: Axes) -> Value | None:
    match x.producer:
        case Node(ops.transpose, [source], {"permutation": order}):
            kept = [order[axis] for axis in ops.other_axes(x.ndim, dimensions)]
            reduced = op(source, dimensions=tuple(sorted(order[axis] for axis in dimensions)))
            return ops.transposed(reduced, list(map(sorted(kept).index, kept)))
    return None


@rewrite(ops.transpose)
def merge_transposes(x: Value, *, permutation: Axes) -> Value | None:
    match x.producer:
        case Node(ops.transpose, [source], {"permutation": inner}):
            return ops.transposed(source, [inner[axis] for axis in permutation])
        case Node(ops.broadcast_in_dim, [source], {"broadcast_dimensions": axes}):
            shape = tuple(x.shape[axis] for axis in permutation)
            moved = tuple(map(permutation.index, axes))
            return ops.broadcast_in_dim(source, shape=shape, broadcast_dimensions=moved)
    return None


@rewrite(ops.transpose)
def transpose_of_unit_axes(x: Value, *, permutation: Axes) -> Value | None:
    moved = [axis for axis in permutation if x.shape[axis] != 1]
    return ops.reshaped(x, [x.shape[a] for a in permutation]) if moved == sorted(moved) else None
