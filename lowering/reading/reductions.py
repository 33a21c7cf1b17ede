"""Reductions with any body, and the other ops that sum up."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.reading.bodies import COMBINE, combiner_of, elementwise, seems_associative
from lowering.reading.reader import Use, reads
from tracer import ops
from tracer.ir import Axes, Op, Region, Value


def promoted(body: Region, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The inputs and the initial values, in the types that `body` takes."""
    cast = [ops.cast(x, t.dtype) for x, t in zip(operands, body.parameter_types, strict=True)]
    return cast[: len(body.results)], cast[len(body.results) :]


def with_initial(reduction: Op, result: Value, initial: Value) -> Value:
    element = ops.uniform_element(initial)
    if element is not None and element == ops.IDENTITIES[reduction](result.dtype):
        return result
    return COMBINE[reduction](ops.broadcast_to(initial, result.shape), result)


def _as_a_tree(body: Region, rows: Sequence[Value]) -> Sequence[Value]:
    """A tree reduction that combines neighbours, so `body` need not be commutative."""
    while (length := rows[0].shape[0]) > 1:
        even = length - length % 2
        pairs = [
            ops.reshaped(ops.slice_axis(x, 0, 0, even), (even // 2, 2, *x.shape[1:])) for x in rows
        ]
        halves = (ops.slice_axis(x, 1, side, side + 1) for side in (0, 1) for x in pairs)
        merged = elementwise(body, *(ops.reshaped(x, (even // 2, *x.shape[2:])) for x in halves))
        rows = [
            ops.concatenate(new, ops.slice_axis(old, 0, even, None), dimension=0)
            for new, old in zip(merged, rows, strict=True)
        ]
    return [ops.reshaped(x, x.shape[1:]) for x in rows]


def reduced(
    body: Region, inputs: Sequence[Value], initial: Sequence[Value], axes: Axes
) -> Sequence[Value]:
    axes = tuple(sorted(axes))
    if reduction := combiner_of(body):
        return [with_initial(reduction, reduction(*inputs, dimensions=axes), *initial)]
    rows = [ops.merge_axes(x, axes) for x in inputs]
    length, *shape = rows[0].shape
    start = [ops.broadcast_to(x, tuple(shape)) for x in initial]
    if not rows[0].size:
        return start
    if seems_associative(body):
        return elementwise(body, *start, *_as_a_tree(body, rows))

    def step(i: Value, *so_far: Value) -> Sequence[Value]:
        return elementwise(body, *so_far, *(ops.item_of(x, i) for x in rows))

    return ops.repeat(ops.integer(length), start, step, length)


@reads("stablehlo.reduce")
def reduce(use: Use, *operands: Value, dimensions: Axes) -> Sequence[Value]:
    body = use.region(0)
    return reduced(body, *promoted(body, operands), dimensions)


reads("stablehlo.map")(lambda use, *operands: elementwise(use.region(0), *operands))


class _Features:
    """For batch normalisation: reduces an array to one number per feature, and broadcasts back."""

    def __init__(self, x: Value, axis: int) -> None:
        self._shape, self._axes = x.shape, ops.other_axes(x.ndim, (axis,))
        self._count = x.size // max(x.shape[axis], 1)

    def spread(self, each: Value) -> Value:
        return ops.spread(each, self._shape, self._axes)

    def sum(self, x: Value) -> Value:
        return ops.reduce_sum(x, dimensions=self._axes)

    def mean(self, x: Value) -> Value:
        return self.sum(x) / self._count


@reads("stablehlo.batch_norm_inference")
def normalise(use: Use, x: Value, *statistics: Value, epsilon: float, feature_index: int) -> Value:
    scale, offset, mean, variance = map(_Features(x, feature_index).spread, statistics)
    return (x - mean) / ops.sqrt(variance + epsilon) * scale + offset


@reads("stablehlo.batch_norm_training")
def normalise_by_the_batch(
    use: Use, x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    features = _Features(x, feature_index)
    mean = features.mean(x)
    variance = features.mean((x - features.spread(mean)) ** 2)
    y = normalise(
        use, x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index
    )
    return [y, mean, variance]


@reads("stablehlo.batch_norm_grad")
def gradients_of_normalising(
    use: Use, x: Value, *others: Value, epsilon: float, feature_index: int
) -> list[Value]:
    features, (*statistics, d) = _Features(x, feature_index), others
    scale, mean, variance = map(features.spread, statistics)
    deviation = ops.sqrt(variance + epsilon)
    normal = (x - mean) / deviation
    shift, stretch = (features.spread(features.mean(v)) for v in (d, d * normal))
    dx = (d - shift - normal * stretch) * scale / deviation
    return [dx, features.sum(d * normal), features.sum(d)]
