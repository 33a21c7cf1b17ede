"""The code for the ops that compute, move, read and write elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lowering.platforms.native import arithmetic, arrays, masks
from lowering.platforms.native.arrays import Array, Axis, Ramp, View
from lowering.platforms.native.assembly import Scalar, literal
from lowering.platforms.native.boxes import Index, Position, clamped, points
from lowering.platforms.native.frames import Frame
from tracer import ops
from tracer.base.dtypes import DType, int64
from tracer.ir import Node, Op, Shape, Tensor, Value

Rule = Callable[..., Any]
"""Takes `(frame, *results, *operands, **attributes)`, and gives an array for each result. It uses
each operand once, and only after any write that could change it."""

RULES: dict[Op, Rule] = {}
_TRANSCENDENTAL_COST = 10


def emits(*handled: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(handled, rule))
        return rule

    return register


def pointwise(op: Op, result: DType, *operands: Array, **attrs: Any) -> Array:
    latest: tuple[Index, Scalar] | None = None

    def at(index: Index) -> Scalar:
        nonlocal latest  # several readers in one loop body share the element
        if latest is None or latest[0] is not index:
            latest = index, arithmetic.apply(op, *[x.at(index) for x in operands], **attrs)
        return latest[1]

    sparsity = masks.SPARSITY.get(op)
    return Array(
        Tensor(operands[0].shape, result),
        at,
        frozenset().union(*(x.reads for x in operands)),
        sum(x.cost for x in operands)
        + (_TRANSCENDENTAL_COST if op in arithmetic.TRANSCENDENTAL else 1),
        sparsity(*(x.sparsity for x in operands)) if sparsity else None,
        masks.ramp_of(op, operands),
    )


def elementwise(frame: Frame, node: Node) -> Array:
    operands = list(map(frame.use, node.operands))
    if node.op is ops.strong_multiply and not node.results[0].ndim:
        return arrays.filled(arithmetic.lone_strong_product(*(x.at(()) for x in operands)))
    box = masks.as_box(node, operands, frame.ranges) if node.op is ops.compare else None
    return box or pointwise(node.op, node.results[0].dtype, *operands, **node.attrs)


emits(ops.barrier)(lambda frame, *values: [frame.use(x) for x in values[len(values) // 2 :]])


@emits(ops.no_rule, ops.as_determinant, ops.as_log_determinant, ops.as_pseudoinverse)
def _annotated(frame: Frame, y: Value, *operands: Value, **attrs: Any) -> Array:
    return [frame.use(x) for x in operands][0 if attrs else -1]


@emits(ops.empty)
def _empty(frame: Frame, y: Value, **_: Any) -> Array:
    return replace(arrays.filled(literal(0, y.dtype), y.shape), is_blank=True)


@emits(ops.iota)
def _iota(frame: Frame, y: Value, *, iota_dimension: int, **_: Any) -> Array:
    return arrays.of_ramp(Ramp(literal(0, int64), 1, iota_dimension), y.type)


@emits(ops.broadcast_in_dim)
def _broadcast(frame: Frame, y: Value, x: Value, *, shape: Shape, **attrs: Any) -> Array:
    if y.size > x.size:
        frame.detach(x)
    return frame.use(x).rearranged(shape, list(map(Axis, attrs["broadcast_dimensions"])))


@emits(ops.transpose)
def _transpose(frame: Frame, y: Value, x: Value, *, permutation: Sequence[int]) -> Array:
    return frame.use(x).transposed(permutation)


@emits(ops.reshape)
def _reshape(frame: Frame, y: Value, x: Value, *, shape: Shape) -> Array:
    if len(axes := masks.kept_axes(y)) == len(ops.long_axes(x.shape)):
        return frame.use(x).rearranged(shape, [Axis(axes.get(i)) for i in range(x.ndim)])
    view = frame.contiguous(frame.use(x))
    return arrays.in_memory(View.of(view.buffer, shape)._replace(offset=view.offset), shape)


@emits(ops.reverse)
def _reverse(frame: Frame, y: Value, x: Value, *, dimensions: Sequence[int]) -> Array:
    axes = [
        Axis(i, Position(n - 1), -1) if i in dimensions else Axis(i) for i, n in enumerate(x.shape)
    ]
    return frame.use(x).rearranged(x.shape, axes)


def _window(corner: Sequence[int], steps: Sequence[int]) -> list[Axis]:
    return list(map(Axis, range(len(corner)), map(Position, corner), steps))


@emits(ops.static_slice)
def _slice(frame: Frame, y: Value, x: Value, **attrs: Any) -> Array:
    return frame.use(x).rearranged(y.shape, _window(attrs["start_indices"], attrs["strides"]))


def _dynamic_window(frame: Frame, x: Value, starts: Sequence[Value], sizes: Shape) -> list[Axis]:
    axes = []
    for i, start in enumerate(starts):
        at, last = frame.scalar(start), x.shape[i] - sizes[i]
        is_inside = last and frame.ranges.of(start).lies_within(0, last)
        axes.append(Axis(i, Position.of(at) if is_inside else clamped(at, last)))
    return axes


@emits(ops.dynamic_slice)
def _dynamic_slice(frame: Frame, y: Value, x: Value, *starts: Value, slice_sizes: Shape) -> Array:
    axes = _dynamic_window(frame, x, starts, slice_sizes)
    return frame.use(x).rearranged(slice_sizes, axes)


@emits(ops.dynamic_update_slice)
def _update_slice(frame: Frame, y: Value, x: Value, update: Value, *starts: Value) -> Array:
    axes = _dynamic_window(frame, x, starts, update.shape)
    whole = View.of(frame.take(x, y), x.shape)
    frame.write(whole.rearranged(update.shape, axes), frame.use(update))
    return arrays.in_memory(whole, x.shape)


@emits(ops.concatenate)
def _concatenate(frame: Frame, y: Value, *parts: Value, dimension: int) -> Array:
    whole, corner = View.of(frame.new_buffer(y.type, y), y.shape), [0] * y.ndim
    for part in parts:
        frame.write(whole.rearranged(part.shape, _window(corner, [1] * y.ndim)), frame.use(part))
        corner[dimension] += part.shape[dimension]
    return arrays.in_memory(whole, y.shape)


@emits(ops.pad)
def _pad(frame: Frame, y: Value, x: Value, filler: Value, **attrs: Any) -> Array:
    whole = View.of(frame.new_buffer(y.type, y), y.shape)
    frame.write(whole, arrays.filled(frame.scalar(filler), y.shape))
    axes = _window(attrs["edge_padding_low"], [gap + 1 for gap in attrs["interior_padding"]])
    frame.write(whole.rearranged(x.shape, axes), frame.use(x))
    return arrays.in_memory(whole, y.shape)


def _target(shape: Shape, indices: Sequence[Array], axes: Sequence[int], index: Index) -> Index:
    """Where an element of a gather or a scatter lies. An index is clamped whatever is known of it,
    since padding may hold anything."""
    point, rest = index[: indices[0].type.ndim], iter(index[indices[0].type.ndim :])
    chosen = {i: clamped(x.at(point), shape[i] - 1) for i, x in zip(axes, indices, strict=True)}
    return tuple([chosen[i] if i in chosen else next(rest) for i in range(len(shape))])


@emits(ops.gather)
def _gather(frame: Frame, y: Value, x: Value, *indices: Value, axes: Sequence[int]) -> Array:
    if y.size > x.size:
        frame.cheapen(x)
    source, *lists = operands = list(map(frame.use, (x, *indices)))
    return Array(
        y.type,
        lambda index: source.at(_target(x.shape, lists, axes, index)),
        frozenset().union(*(array.scattered_reads for array in operands)),
        sum(array.cost + 2 for array in operands),
    )


def _scatter(
    combine: Op | None, frame: Frame, y: Value, x: Value, *operands: Value, axes: Sequence[int]
) -> Array:
    whole = View.of(frame.own(x, y), x.shape)
    updates, *lists = map(frame.use, operands)
    for index in points(updates.shape, updates.support if combine is ops.add else None):
        at, new = _target(x.shape, lists, axes, index), updates.at(index)
        whole.store(at, arithmetic.apply(combine, whole.load(at), new) if combine else new)
    return arrays.in_memory(whole, x.shape)


for _op, _combine in {
    ops.scatter_set: None,
    ops.scatter_add: ops.add,
    ops.scatter_max: ops.maximum,
    ops.scatter_min: ops.minimum,
}.items():
    emits(_op)(functools.partial(_scatter, _combine))
