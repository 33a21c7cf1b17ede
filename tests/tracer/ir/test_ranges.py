import itertools
import random

import numpy as np
import pytest

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Ranges, Tensor, evaluate

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: -a,
    lambda a, b: a / ops.maximum(b, 1),
    lambda a, b: ops.remainder(a, ops.maximum(b, 1)),
    ops.minimum,
    ops.maximum,
    lambda a, b: ops.select(a < b, a, b),
    lambda a, b: ops.cast(ops.cast(a, np.dtype("uint8")), a.dtype),
]


@pytest.mark.parametrize("dtype", [np.dtype("int8"), dtypes.int64])
def test_every_value_lies_in_its_range(dtype):
    """In int8 the arithmetic often wraps."""
    for seed in range(150):
        draw, ranges = random.Random(seed), Ranges()
        spans = [sorted(draw.choices(range(-20, 20), k=2)) for _ in range(2)]
        points = np.array(list(itertools.product(*(range(a, b + 1) for a, b in spans))), dtype).T
        with Builder() as builder:
            values = [builder.parameter(Tensor(row.shape, dtype)) for row in points]
            for x, span in zip(values, spans, strict=True):
                ranges.assume(x, *span)
            values.append(ops.full(points[0].shape, draw.randint(-9, 9), dtype))
            for _ in range(12):
                values.append(draw.choice(STEPS)(*draw.choices(values, k=2)))
        for x, array in zip(values, evaluate(builder.finish(values), points), strict=True):
            low, high = ranges.of(x)
            assert low <= array.min() and array.max() <= high, seed


def test_what_cancels_is_known_exactly():
    with Builder() as builder:
        i, ranges = builder.parameter(ops.COUNTER), Ranges()
        assert ranges.of((i + 3) - i) == (3, 3)
        assert not ranges.is_tight(i / 2)


def test_the_index_of_a_triangular_loop_stays_in_the_square():
    with Builder() as builder:
        i, k, ranges = builder.parameter(ops.COUNTER), builder.parameter(ops.COUNTER), Ranges()
        ranges.assume_counter(i, ops.integer(10), 10)
        ranges.assume_counter(k, 10 - i, 10)
        assert ranges.of(i + k) == (0, 9) and ranges.is_tight(i + k)
