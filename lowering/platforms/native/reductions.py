"""The code for reductions and products. Sums skip what masks have made zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from lowering.platforms.native import arithmetic, arrays, blas
from lowering.platforms.native.arithmetic import both, convert, either, equal, less, select, unequal
from lowering.platforms.native.arrays import Array, Axis, View
from lowering.platforms.native.assembly import Scalar, Variable, literal
from lowering.platforms.native.boxes import FEW, ORIGIN, Box, Index, meet, points, whole
from lowering.platforms.native.frames import Frame
from lowering.platforms.native.operations import emits, pointwise
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.ir import Axes, Node, Op, Tensor, Value

_MOST_UNROLLED_TERMS, _LONGEST_NARROW_PRODUCT = 64, 512
_COMBINERS = {
    ops.reduce_sum: ops.add,
    ops.reduce_prod: ops.multiply,
    ops.reduce_max: ops.maximum,
    ops.reduce_min: ops.minimum,
}


def _lines(frame: Frame, y: Value, line: Callable[[Index], Scalar], work: int, box: Box) -> Array:
    """The array whose elements `line` emits, each from so much `work`."""
    lazy = Array(y.type, line)
    if y.size == 1 or (y.size <= FEW and y.size * work <= _MOST_UNROLLED_TERMS):
        return arrays.in_registers(lazy)
    view = View.of(frame.new_buffer(y.type, y), y.shape)
    for index in points(y.shape, box, unrolls=False):
        view.store(index, line(index))
    return arrays.in_memory(view, y.shape)


def _reduced(frame: Frame, op: Op, y: Value, terms: Array, box: Box, innermost: int) -> Array:
    """Combine `terms` along the axes after those of `y`. Outside the `box` they change nothing, and
    along the axis `innermost` they lie side by side."""
    assert y.producer
    length, combine = math.prod(terms.shape[y.ndim :]), arithmetic.emitter(_COMBINERS[op])
    is_long = length > (FEW if y.producer.op is op else _LONGEST_NARROW_PRODUCT)
    wide = _widened(y.dtype) if is_long and op is ops.reduce_sum else y.dtype
    start = literal(ops.IDENTITIES[op](y.dtype), wide)
    support = box[: y.ndim] if op is ops.reduce_sum else whole(y.ndim)
    kept, summed = meet(support, frame.needed(y)), box[y.ndim :]

    def line(index: Index) -> Scalar:
        total = Variable(start)
        for rest in points(terms.shape[y.ndim :], summed):
            total.set(step(total.get(), convert(terms.at((*index, *rest)), wide)))
        return convert(total.get(), y.dtype)

    if innermost >= y.ndim or terms.type.size <= _MOST_UNROLLED_TERMS or y.size == 1:
        may_vectorise = op is ops.reduce_sum and y.kind == "f" and length > FEW
        may_vectorise &= y.producer.origin.settings.config.reassociate
        step = arithmetic.instruction("fadd reassoc") if may_vectorise else combine
        return arrays.within(support, _lines(frame, y, line, length, kept))
    view = View.of(frame.new_buffer(Tensor(y.shape, wide), y if wide == y.dtype else None), y.shape)
    for index in points(y.shape, kept):
        view.store(index, start)
    order = [*ops.other_axes(terms.type.ndim, (innermost,)), innermost]
    for index in points(terms.shape, (*kept, *summed), order):
        term = convert(terms.at(index), wide)
        view.store(index[: y.ndim], combine(view.load(index[: y.ndim]), term))
    return arrays.within(support, _narrowed(view, y))


def _widened(dtype: DType) -> DType:
    """A running total in single precision is off by a percent after a million terms."""
    return np.promote_types(dtype, dtypes.float64) if dtypes.is_inexact(dtype) else dtype


def _narrowed(view: View, y: Value) -> Array:
    array = arrays.in_memory(view, y.shape)
    return array if array.type == y.type else pointwise(ops.convert, y.dtype, array, dtype=y.dtype)


def _last_long_axis(x: Value) -> int | None:
    return max(ops.long_axes(x.shape), default=None)


def _reduce(op: Op, frame: Frame, y: Value, x: Value, *, dimensions: Axes) -> Array:
    order = [*ops.other_axes(x.ndim, dimensions), *sorted(dimensions)]
    innermost = order.index(_last_long_axis(x) or 0) if order else 0
    terms, identity = frame.use(x), ops.IDENTITIES[op](x.dtype)
    box = terms.support if identity == 0 else whole(x.ndim)
    match x.producer:
        case Node(ops.select, [mask, _, padding]) if ops.uniform_element(padding) == identity:
            box = meet(box, frame.support_of(mask))
    return _reduced(frame, op, y, terms.transposed(order), tuple(box[i] for i in order), innermost)


for _op in _COMBINERS:
    emits(_op)(functools.partial(_reduce, _op))


def _product(
    multiply: Op, frame: Frame, y: Value, *operands: Value, dot_dimension_numbers: ops.DotDimensions
) -> Array:
    dims, (lhs, rhs, *mask) = dot_dimension_numbers, operands
    if multiply is ops.multiply and not mask and blas.suits(lhs, rhs, dims):
        return blas.product(frame, y, lhs, rhs, dims)
    shape = (*y.shape, *(lhs.shape[i] for i in dims.lhs_contracting))
    summed, right_free = range(y.ndim, len(shape)), dims.rhs_free(rhs.ndim)
    left_own = range(y.ndim - len(right_free))
    right_own = [*range(len(dims.rhs_batching)), *range(len(left_own), y.ndim)]
    left = _placed(
        [*dims.lhs_batching, *dims.lhs_free(lhs.ndim), *dims.lhs_contracting], [*left_own, *summed]
    )
    right = _placed([*dims.rhs_batching, *right_free, *dims.rhs_contracting], [*right_own, *summed])
    for x in operands:
        if x.size < math.prod(shape):
            (frame.cheapen if summed else frame.detach)(x)
    a, b, *flags = (
        frame.use(x).rearranged(shape, axes)
        for x, axes in zip(operands, (left, right, left), strict=False)
    )
    terms = pointwise(multiply, y.dtype, a, b)
    if flags:
        terms = pointwise(
            ops.select, y.dtype, *flags, terms, arrays.filled(literal(0, y.dtype), shape)
        )
    if not summed:
        return terms
    largest, axes = (lhs, left) if lhs.size > rhs.size else (rhs, right)
    innermost = axes[_last_long_axis(largest) or 0].source
    return _reduced(frame, ops.reduce_sum, y, terms, terms.support, innermost or 0)


def _placed(axes: Sequence[int], places: Sequence[int]) -> list[Axis]:
    return [Axis(place) for _, place in sorted(zip(axes, places, strict=True))]


emits(ops.dot_general, ops.masked_dot)(functools.partial(_product, ops.multiply))
emits(ops.strong_dot)(functools.partial(_product, ops.strong_multiply))


@emits(ops.argmax)
def _argmax(frame: Frame, y: Value, x: Value, *, dimension: int) -> Array:
    lines = frame.use(x).transposed([*ops.other_axes(x.ndim, (dimension,)), dimension])

    def line(index: Index) -> Scalar:
        best, place = Variable(literal(ops.lowest(x.dtype), x.dtype)), Variable(ORIGIN.scalar())
        for (at,) in points(lines.shape[-1:]):
            old, new = best.get(), lines.at((*index, at))
            wins = either(less(old, new), both(unequal(new, new), equal(old, old)))
            best.set(select(wins, new, old))
            place.set(select(wins, at.scalar(), place.get()))
        return place.get()

    return _lines(frame, y, line, x.shape[dimension], frame.needed(y))


@emits(ops.cumsum)
def _cumsum(frame: Frame, y: Value, x: Value, *, dimension: int, reverse: bool) -> Array:
    others, length = ops.other_axes(x.ndim, (dimension,)), x.shape[dimension]
    shape, axes = [x.shape[i] for i in others], _placed([*others, dimension], range(x.ndim))
    if reverse:
        axes[dimension] = Axis(x.ndim - 1, ORIGIN._replace(offset=length - 1), -1)
    view = View.of(frame.new_buffer(y.type, y), y.shape)
    source = frame.use(x).rearranged((*shape, length), axes)
    target = view.rearranged((*shape, length), axes)
    for index in points(tuple(shape), unrolls=False):
        total = Variable(literal(0, wide := _widened(x.dtype)))
        for (at,) in points((length,)):
            total.set(
                running := arithmetic.add(total.get(), convert(source.at((*index, at)), wide))
            )
            target.store((*index, at), convert(running, x.dtype))
    return arrays.in_memory(view, y.shape)
