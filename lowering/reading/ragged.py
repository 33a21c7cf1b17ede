"""`chlo.ragged_dot`: a product in which one axis is cut into groups of sizes that vary."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.reading.linear_algebra import in_result_type
from lowering.reading.reader import Use, reads
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value
from tracer.ops import Term

_GROUP = "group"


class _Axes(NamedTuple):
    """In the order of the composite that JAX serialises the op as."""

    lhs_batching: list[int]
    rhs_batching: list[int]
    lhs_contracting: list[int]
    rhs_contracting: list[int]
    lhs_ragged: list[int]
    rhs_group: list[int]

    @classmethod
    def of(cls, numbers: Any) -> _Axes:
        if isinstance(numbers, dict):
            numbers = [numbers[f"{name}_dimensions"] for name in cls._fields]
        return cls(*([int(axis) for axis in np.ravel(axes)] for axes in numbers))


def _membership(sizes: Value, outer: Sequence[Hashable], ragged: int, length: int) -> Term:
    """Whether each group holds each position. `sizes` may differ along the `outer` axes."""
    sizes, last = ops.cast(sizes, dtypes.int64), sizes.ndim
    ends, shape = ops.cumsum(sizes, dimension=last - 1, reverse=False), (*sizes.shape, length)
    start, end = (ops.spread(x, shape, (last,)) for x in (ends - sizes, ends))
    position = ops.positions(shape, last)
    return Term((start <= position) & (position < end), [*outer[: last - 1], _GROUP, ragged])


def _masked(x: Term, mask: Term) -> Term:
    """`x`, with an axis for the groups, and zero outside each one."""
    if _GROUP not in x.labels:
        shape = (mask.sizes[_GROUP], *x.value.shape)
        x = Term(ops.broadcast_to(x.value, shape), [_GROUP, *x.labels])
    order = [label for label in x.labels if label in mask.labels]
    inside = Term(mask.in_order(order), order).spread_like(x)
    return Term(ops.select(inside, x.value, ops.zeros_like(x.value)), x.labels)


@reads("chlo.ragged_dot")
def ragged_dot(
    use: Use,
    a: Value,
    b: Value,
    sizes: Value,
    *,
    ragged_dot_dimension_numbers: Any,
    precision_config: Sequence[str] = (),
) -> Value:
    """Shapes are static, so this takes the work of one whole product for each group."""
    axes = _Axes.of(ragged_dot_dimension_numbers)
    (ragged,), batch, summed = axes.lhs_ragged, axes.lhs_batching, axes.lhs_contracting
    named: dict[int, Hashable] = dict.fromkeys(axes.rhs_group, _GROUP)
    named.update(zip(axes.rhs_batching + axes.rhs_contracting, batch + summed, strict=True))
    left, right = range(a.ndim), [named.get(i, a.ndim + i) for i in range(b.ndim)]
    free = [i for i in left if i not in batch + summed]
    output: list[Hashable] = [*batch, *free, *(a.ndim + i for i in range(b.ndim) if i not in named)]

    def product(a: Value, b: Value) -> Value:
        lhs, rhs = Term(a, left), Term(b, right)
        if ragged in batch:  # the groups make no difference
            return ops.contracted(lhs, rhs, output).in_order(output)
        alike, grouped = summed if ragged in summed else free, [_GROUP, *output]
        mask = _membership(sizes, batch + alike[: alike.index(ragged)], ragged, a.shape[ragged])
        # Masks go where they keep an infinity in one group from spoiling the others.
        if ragged in summed:
            return ops.contracted(_masked(lhs, mask), _masked(rhs, mask), grouped).in_order(grouped)
        return _masked(ops.contracted(lhs, rhs, grouped), mask).summed_to(output).in_order(output)

    operation = use.operation._replace(attrs={"precision_config": precision_config})
    return in_result_type(use._replace(operation=operation), product, a, b)
