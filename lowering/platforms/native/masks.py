"""Recover exact trip counts from masks.

A slice whose length varies is a padded array under a mask such as `iota < n`. Forwards, such a mask
is a box, outside which a result is zero or unchanged. Backwards, it says which elements are needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lowering.platforms.native.arithmetic import apply
from lowering.platforms.native.arrays import Array, Ramp, Sparsity, filled, within
from lowering.platforms.native.assembly import TRUE, Scalar, code, literal
from lowering.platforms.native.boxes import WHOLE, Box, Span, clamped, hull, meet
from tracer import ops
from tracer.base.dtypes import int64
from tracer.ir import Node, Op, Ranges, Region, Trait, Value

_FAR = 2**62
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}


def ramp_of(op: Op, operands: Sequence[Array]) -> Ramp | None:
    if op not in (ops.add, ops.subtract) or operands[0].type.dtype != int64:
        return None
    a, b = (x.ramp for x in operands)
    if not (a and b) or (a.step and b.step and a.axis != b.axis):
        return None
    step = a.step + (b.step if op is ops.add else -b.step)
    return Ramp(apply(op, a.first, b.first), step, a.axis if a.step else b.axis)


def _saturating(name: str, a: Scalar, b: Scalar) -> Scalar:
    return code().call(int64, f"llvm.s{name}.sat.i64", a, b)


def as_box(node: Node, operands: Sequence[Array], ranges: Ranges) -> Array | None:
    """The comparison of a ramp with a number, as a mask that holds in just a box."""
    direction, (a, b) = node.attrs["comparison_direction"], (x.ramp for x in operands)
    if direction not in _MIRRORED or not (a and b) or {abs(a.step), abs(b.step)} != {0, 1}:
        return None
    if not ranges.of(node.operands[0 if a.step else 1]).lies_within(-_FAR, _FAR):
        return None  # it may wrap around
    if b.step:
        a, b, direction = b, a, _MIRRORED[direction]
    end = _saturating("sub", *((b.first, a.first) if a.step > 0 else (a.first, b.first)))
    direction = direction if a.step > 0 else _MIRRORED[direction]
    if direction in ("LE", "GT"):
        end = _saturating("add", end, literal(1, int64))
    shape = operands[0].shape
    ends = frozenset([clamped(end, shape[a.axis])])
    span = Span(stops=ends) if direction in ("LT", "LE") else Span(starts=ends)
    box = tuple(span if axis == a.axis else WHOLE for axis in range(len(shape)))
    return within(box, filled(TRUE, shape))


def _if_zeros(x: Sparsity | None) -> Sparsity | None:
    return x if x and not x.background else None


def _union(a: Box | None, b: Box | None) -> Box | None:
    return a if b is None else b if a is None else hull(a, b)


def _of_product(*factors: Sparsity | None) -> Sparsity | None:
    """For an op that gives a positive zero where any of its operands is zero."""
    boxes = [x.box for x in map(_if_zeros, factors) if x]
    if not boxes:
        return None
    first, last = boxes[0], boxes[-1]
    return Sparsity(None if first is None or last is None else meet(first, last))


def _of_difference(a: Sparsity | None, b: Sparsity | None) -> Sparsity | None:
    return a._replace(box=_union(a.box, b.box)) if a and b and not b.background else None


def _of_zeros(*operands: Sparsity | None) -> Sparsity | None:
    """For an op that gives a zero of some sign where all of its operands are zero."""
    found = _of_difference(_if_zeros(operands[0]), operands[-1])
    return found and found._replace(has_signed_zeros=True)


def _of_choice(mask: Sparsity | None, a: Sparsity | None, b: Sparsity | None) -> Sparsity | None:
    if b is None:
        return None
    differs = Sparsity(_union(a.box, b.box)) if a and a[1:] == b[1:] else None
    chosen = _of_product(mask, differs)
    return chosen and b._replace(box=_union(chosen.box, b.box))


SPARSITY: dict[Op, Callable[..., Sparsity | None]] = {
    ops.add: lambda a, b: _of_difference(a, b) or _of_difference(b, a),
    ops.subtract: _of_difference,
    ops.select: _of_choice,
    ops.strong_divide: lambda a, b: _of_product(a),
    **dict.fromkeys((ops.strong_multiply, ops.bit_and), _of_product),
    **dict.fromkeys((ops.multiply, ops.bit_or, ops.negate, ops.absolute, ops.convert), _of_zeros),
}
"""From that of each operand, what is known of the result."""


class Limit(NamedTuple):
    """Along `axis`, only those elements matter that `mask` leaves along its `mask_axis`."""

    axis: int
    mask: Value
    mask_axis: int


Limits: TypeAlias = frozenset[Limit]


def kept_axes(y: Value) -> dict[int, int]:
    """If its op moves no element along an axis: where each long axis of the operand is in `y`."""
    node = y.producer
    assert node is not None
    x = node.operands[0]
    before, after = ops.long_axes(x.shape), ops.long_axes(y.shape)
    if node.op is ops.broadcast_in_dim:
        return {i: node.attrs["broadcast_dimensions"][i] for i in before}
    if node.op is ops.transpose:
        return {i: node.attrs["permutation"].index(i) for i in before}
    is_kept = node.op is ops.reshape or node.op.has(Trait.ELEMENTWISE)
    if is_kept and [x.shape[i] for i in before] == [y.shape[i] for i in after]:
        return dict(zip(before, after, strict=True))
    return {}


def _limits_of(mask: Value) -> Limits:
    """By the mask and by what it is made of, since only some of those may be computed in time."""
    found: set[Limit] = set()
    pending = [Limit(axis, mask, axis) for axis in ops.long_axes(mask.shape)]
    while pending:
        limit = pending.pop()
        node = limit.mask.producer
        if limit not in found and node and (node.op is ops.bit_and or node.op.has(Trait.RELAYOUT)):
            axes = [i for i, j in kept_axes(limit.mask).items() if j == limit.mask_axis]
            pending += (Limit(limit.axis, x, i) for x in node.operands for i in axes)
        found.add(limit)
    return frozenset(found)


def _through(limits: Limits, axes: dict[int, int]) -> Limits:
    return frozenset(x._replace(axis=i) for x in limits for i, j in axes.items() if j == x.axis)


def _demands(node: Node, limits: Limits) -> Iterator[tuple[Value, Limits]]:
    """What the node needs of each input, to give what `limits` leave of its result."""
    found: dict[int, Limits] = {}
    if node.op.has(Trait.ELEMENTWISE):
        found = dict.fromkeys(range(len(node.operands)), limits)
        if node.op is ops.select:
            found[1] |= _limits_of(node.operands[0])
    elif node.op.has(Trait.RELAYOUT):
        found[0] = _through(limits, kept_axes(node.results[0]))
    elif node.op is ops.gather:
        own = frozenset(x for x in limits if x.axis < node.operands[1].ndim)
        found = dict.fromkeys(range(1, len(node.operands)), own)
    elif node.op is ops.masked_dot:
        found[0] = _limits_of(node.operands[2])
    return ((x, found.get(i, frozenset())) for i, x in enumerate(node.inputs))


def demanded(region: Region) -> dict[Value, Limits]:
    """For each value, the limits that all of its uses agree on."""
    found: dict[Value, Limits] = dict.fromkeys(region.results, frozenset())
    for node in reversed(region.nodes):
        own = found.get(node.results[0], frozenset()) if node.results else frozenset()
        for x, limits in _demands(node, own):
            found[x] = found.get(x, limits) & limits
    return found
