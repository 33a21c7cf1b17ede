"""Random nests of loops with affine indices, as IR. Many have dependences, and some clamp."""

import random

from tracer import ops
from tracer.base import dtypes
from tracer.base.source import UNKNOWN
from tracer.ir import Builder, Tensor

SIZE = 6
SHAPES = (SIZE, SIZE), (SIZE, SIZE), (SIZE,), (), (SIZE, SIZE)
"""The last array is never written."""


class _Nest:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def loop(self, arrays, around, depth):
        """`for i in range(low, high)`, or the same backwards."""
        rng, outer = self.rng, self.rng.choice(around or [ops.integer(0)])
        low, high = rng.choice(
            [
                (ops.integer(rng.randrange(2)), ops.integer(SIZE - rng.randrange(2))),
                (outer + rng.randrange(3), ops.integer(SIZE - rng.randrange(2))),
                (ops.integer(rng.randrange(2)), outer + rng.randrange(-1, 2)),
                (outer, outer + 2),
            ][: 4 if around else 1]
        )
        is_backwards = rng.random() < 0.2

        def step(t, *state):
            indices = [*around, high - 1 - t if is_backwards else low + t]
            state = [*state, arrays[-1]]
            own = rng.randrange(2)
            for _ in range(rng.randint(0 if depth else 1, 2)):
                state = self.statement(state, indices, own)
            return (self.loop(state, indices, depth - 1) if depth else state)[:-1]

        count = ops.maximum(high - low, 0)
        return [*ops.repeat(count, arrays[:-1], step, SIZE + 1), arrays[-1]]

    def index(self, indices, is_own):
        rng, (*around, i) = self.rng, indices
        if rng.random() < 0.12:
            other = rng.choice(indices)
            return rng.choice([i + 1, i - 1, SIZE - 1 - i, i - other, i + other, i * 2, i / 2])
        return i if is_own else rng.choice([*around, *around, ops.integer(rng.randrange(SIZE))])

    def window(self, x, indices, own, length):
        """The corner and the sizes of `length` elements, mostly in the trip's own row or column."""
        own = own if self.rng.random() < 0.7 else self.rng.randrange(3)
        starts = [self.index(indices, axis == own) for axis in range(x.ndim)]
        along = 1 - own % 2 if x.ndim == 2 else 0
        return starts, ops.replaced((1,) * x.ndim, along, length)

    def mask(self, indices, shape, axis):
        positions = ops.positions(shape[axis : axis + 1], 0)
        edge = ops.broadcast_to(self.rng.choice(indices), positions.shape)
        flags = positions < edge if self.rng.random() < 0.5 else positions > edge
        return ops.broadcast_in_dim(flags, shape=shape, broadcast_dimensions=(axis,))

    def value(self, arrays, indices, own, length, depth):
        rng = self.rng

        def operand(size=length):
            return self.value(arrays, indices, own, size, depth - 1)

        def cleaned(x):
            return ops.select(self.mask(indices, x.shape, rng.randrange(x.ndim)), x, 0)

        def read():
            x = rng.choice([*arrays[:3], arrays[-1], arrays[-1]])
            starts, sizes = self.window(x, indices, own, length)
            return ops.reshaped(ops.dynamic_slice(x, *starts, slice_sizes=sizes), (length,))

        def inner_product():
            dims = ops.DotDimensions((0,), (0,))
            a, b = (cleaned(operand(SIZE)) for _ in range(2))
            return ops.broadcast_to(ops.dot_general(a, b, dot_dimension_numbers=dims), (length,))

        def sum_of_products():
            terms = operand(SIZE) * operand(SIZE)
            total = ops.reduce_sum(rng.choice([terms, cleaned(terms)]), dimensions=(0,))
            return ops.broadcast_to(total, (length,))

        def matrix_product():
            dims = ops.DotDimensions((rng.randrange(2),), (0,))
            matrix = cleaned(ops.slice_axis(arrays[-1], 1 - dims[0][0], 0, length))
            return ops.dot_general(matrix, operand(SIZE), dot_dimension_numbers=dims)

        choices = [
            read,
            lambda: operand() * operand(),
            lambda: operand() * ops.broadcast_to(ops.reshaped(operand(1), ()), (length,)),
            lambda: operand() + operand(),
            lambda: ops.sin(operand()),
            lambda: cleaned(operand()),
            inner_product,
            sum_of_products,
            matrix_product,
        ]
        return rng.choice(choices)() if depth else read()

    def statement(self, arrays, indices, own):
        rng, place = self.rng, self.rng.randrange(4)
        x, length = arrays[place], rng.choice([1, 1, SIZE - 1, SIZE]) if place < 3 else 1
        new = self.value(arrays, indices, own, length, rng.randrange(3))
        if rng.random() < 0.04:
            failure = ops.Failure(IndexError, "{}", UNKNOWN)
            ops.check.emit(
                indices[-1] > indices[0] + rng.randrange(3), indices[-1], failure=failure
            )
        if not x.ndim:
            return ops.replaced(tuple(arrays), place, x + ops.reshaped(ops.sin(new), ()))
        starts, sizes = self.window(x, indices, own, length)
        old, new = ops.dynamic_slice(x, *starts, slice_sizes=sizes), ops.reshaped(new, sizes)
        new = rng.choice([new, old + new, old - new, old * ops.cos(new)])
        x = ops.dynamic_update_slice(x, new, *starts)
        if sizes == (1, 1) and rng.random() < 0.3:
            x = ops.dynamic_update_slice(x, new, *reversed(starts))
        return ops.replaced(tuple(arrays), place, x)


def random_nest(seed):
    nest, types = _Nest(seed), [Tensor(shape, dtypes.float64) for shape in SHAPES]
    return Builder().build(
        types, lambda *xs: nest.loop(xs, [], nest.rng.choice([0, 1, 1, 1, 2]))[:-1]
    )
