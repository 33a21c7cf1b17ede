"""What has no closed form: quantiles by bisection, and sums over a discrete support."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tracer import ops
from tracer.arrays.alignment import elementwise
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held
from tracer.frontend.scipy.stats.numerics import double
from tracer.ir import Value


def _rank(x: Value) -> Value:
    """An integer that sorts as the double `x` does."""
    bits = ops.bitcast(ops.absolute(x), dtype=dtypes.int64)
    return ops.select(x < 0, -bits, bits)


def _with_rank(rank: Value) -> Value:
    size = ops.bitcast(ops.absolute(rank), dtype=dtypes.float64)
    return ops.select(rank < 0, -size, size)


def first_where(holds: Callable[..., Array], low: Array, high: Array, *operands: Array) -> Array:
    """The least double in `(low, high]` from which on `holds(x, *operands)`. It has no derivative.

    Halving the number of doubles in the bracket takes 64 steps at any scale.
    """

    def search(low: Value, high: Value, *values: Value) -> Value:
        def halve(_: Value, below: Value, above: Value) -> Sequence[Value]:
            halves = ops.shift_right_arithmetic(below, 1) + ops.shift_right_arithmetic(above, 1)
            middle = halves + ops.bit_and(below | above, 1)
            is_past = as_value(holds(fresh(_with_rank(middle)), *map(fresh, values)))
            return ops.select(is_past, below, middle), ops.select(is_past, middle, above)

        bracket = ops.repeat(ops.integer(64), [_rank(low), _rank(high)], halve, bound=64)
        return _with_rank(bracket[1])

    return elementwise(search, *(held(double(x)) for x in (low, high, *operands)))


def summed(term: Callable[..., Array], first: Array, last: Array, *operands: Array) -> Array:
    """The sum of `term(k, *operands)` over the integers from `first` to `last`."""
    lengths = np.floor(last - first) + 1
    count = as_array(np.max(np.where(np.isfinite(lengths), lengths, 0), initial=0))
    bound = max(int(count.known()), 1) if count.is_known else None

    def total(*values: Value) -> Value:
        def add(i: Value, so_far: Value) -> Sequence[Value]:
            start, end, *others = (double(fresh(x)) for x in values)
            k = np.floor(start) + fresh(i)
            return [so_far + as_value(np.where(k <= end, term(k, *others), 0.0))]

        trips = as_value(count, dtypes.int64)
        return ops.repeat(trips, [ops.zeros_like(values[0])], add, bound=bound)[0]

    return elementwise(total, *map(double, (first, last, *operands)))
