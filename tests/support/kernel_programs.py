"""Random IR that tries to trip up bufferisation: views, masks and writes in nested regions."""

import random

import numpy as np

from tests.support.references import wave
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Tensor, build_region

Dims = ops.DotDimensions


class _Body:
    """A pool of values by their shapes. Each step adds one, or replaces an array by an update."""

    def __init__(self, draw, n, floats, integers, depth):
        self.draw, self.n, self.depth = draw, n, depth
        self.floats, self.integers, self.masks = list(floats), list(integers), []

    def of(self, *shape):
        found = [x for x in self.floats if x.shape == shape]
        return self.draw.choice(found[-2:] if self.draw.random() < 0.6 else found)

    def matrix(self):
        return self.of(self.n, self.n)

    def vector(self):
        return self.of(self.n)

    def array(self):
        return self.draw.choice([self.matrix, self.vector])()

    def integer(self):
        return self.draw.choice(self.integers) + self.draw.choice([0, 0, 0, 1, -1, 3])

    def mask(self, shape):
        draw = self.draw
        if not self.masks or draw.random() < 0.3:
            at, end = ops.positions((self.n,), 0), ops.broadcast_to(self.integer(), (self.n,))
            at = draw.choice([at, at, at + 2, 4 - at, ops.reverse(at, dimensions=(0,))])
            direction = draw.choice(["LT", "LE", "GT", "GE", "NE"])
            self.masks.append(
                ops.compare(*draw.sample([at, end], 2), comparison_direction=direction)
            )
        mask = draw.choice(self.masks)
        if len(shape) == 2:
            mask = ops.spread(mask, shape, (draw.randrange(2),))
        combine = draw.choice([None, None, None, ops.bit_and, ops.bit_and, ops.bit_or])
        return combine(mask, self.mask(shape)) if combine else mask

    def arithmetic(self):
        x = self.array()
        op = self.draw.choice(
            [ops.add, ops.subtract, ops.multiply, ops.strong_multiply, ops.maximum]
        )
        return op(x, self.of(*x.shape))

    def squashed(self):
        return ops.tanh(self.array())

    def masked(self):
        x = self.array()
        return ops.select(self.mask(x.shape), x, self.draw.choice([0, 0, self.of(*x.shape)]))

    def masked_update(self):
        x = self.array()
        return x - ops.select(self.mask(x.shape), ops.sin(self.of(*x.shape)), 0)

    def moved(self):
        x, n, cut = self.array(), self.n, self.draw.randrange(1, self.n)
        head, tail = ops.slice_axis(x, 0, 0, cut), ops.slice_axis(x, 0, cut, None)
        return self.draw.choice(
            [
                lambda: ops.transposed(x, range(x.ndim)[::-1]),
                lambda: ops.reverse(x, dimensions=(x.ndim - 1,)),
                lambda: ops.concatenate(tail, head, dimension=0),
                lambda: ops.pad_axis(tail, 0, 0, cut, filler=0.5),
                lambda: ops.spread(self.vector(), (n, n), (cut % 2,)),
                lambda: ops.reshaped(
                    ops.reverse(ops.reshaped(x, (x.size,)), dimensions=(0,)), x.shape
                ),
                lambda: ops.cumsum(x, dimension=x.ndim - 1, reverse=cut % 2 == 0) * 0.2,
            ]
        )()

    def _line(self):
        at, zero = self.integer(), ops.integer(0)
        return self.draw.choice([((at, zero), (1, self.n)), ((zero, at), (self.n, 1))])

    def line(self):
        corner, shape = self._line()
        return ops.reshaped(ops.dynamic_slice(self.matrix(), *corner, slice_sizes=shape), (self.n,))

    def line_update(self):
        (corner, shape), x = self._line(), self.matrix()
        old = ops.dynamic_slice(self.draw.choice([x, x, self.matrix()]), *corner, slice_sizes=shape)
        old, new, mask = ops.reshaped(old, (self.n,)), self.vector(), self.mask((self.n,))
        new = self.draw.choice([new, ops.select(mask, new, old), old + ops.select(mask, new, 0)])
        return ops.dynamic_update_slice(x, ops.reshaped(new, shape), *corner)

    def window_update(self):
        x = self.array()
        shape = tuple(self.draw.choice([1, 2, self.n - 1]) for _ in x.shape)
        source = self.draw.choice([x, self.of(*x.shape)])
        part = ops.dynamic_slice(source, *(self.integer() for _ in shape), slice_sizes=shape)
        return ops.dynamic_update_slice(x, part * 0.9, *(self.integer() for _ in shape))

    def product(self):
        a, b = self.array(), self.array()
        if a.ndim == b.ndim == 1:
            dims = Dims((), ())
        else:
            dims = Dims((self.draw.randrange(a.ndim),), (self.draw.randrange(b.ndim),))
        op = self.draw.choice([ops.dot_general, ops.strong_dot, ops.masked_dot])
        mask = [self.mask(a.shape)] * (op is ops.masked_dot)
        return op(a, b, *mask, dot_dimension_numbers=dims) * 0.2

    def reduced(self):
        op = self.draw.choice([ops.reduce_sum, ops.reduce_sum, ops.reduce_max])
        x = self.array()
        if op is ops.reduce_max:
            x = ops.select(self.mask(x.shape), x, -np.inf)
        y = ops.maximum(op(x, dimensions=(self.draw.randrange(x.ndim),)) * 0.2, -9)
        return y if y.ndim else ops.broadcast_to(y, x.shape)

    def indexed(self):
        x, shift = self.array(), ops.broadcast_to(self.integer(), (self.n,))
        index = ops.positions((self.n,), 0) * self.draw.choice([-1, 1, 2]) + shift
        op = self.draw.choice([None, ops.scatter_add, ops.scatter_set, ops.scatter_min])
        axes = (self.draw.randrange(x.ndim),)
        return op(x, self.of(*x.shape), index, axes=axes) if op else ops.gather(x, index, axes=axes)

    def _inner(self, like, *parameters):
        integers = [*self.integers, *parameters[:1]]
        inner = _Body(self.draw, self.n, [*self.floats, *parameters[1:]], integers, self.depth + 1)
        return inner.results(like)

    def loop(self):
        state = [self.array() for _ in range(self.draw.randint(1, 3))]
        count = ops.minimum(ops.maximum(self.integer(), 1), 3)
        return ops.repeat(count, state, lambda *xs: self._inner(state, *xs), 3)

    def branch(self):
        like = [self.array() for _ in range(self.draw.randint(1, 3))]
        arms = tuple(build_region([], lambda: self._inner(like)) for _ in range(2))
        return ops.case.emit(ops.cast(self.integer() & 1, dtypes.int32), regions=arms)

    def results(self, like):
        steps = [self.arithmetic, self.squashed, self.moved, self.line, self.product, self.reduced]
        steps += [self.masked, self.masked_update, self.line_update] * 2
        steps += self.window_update, self.indexed, *[self.loop, self.branch] * (self.depth < 2)
        if not self.depth:
            self.floats += self.loop()
        for _ in range(self.draw.randint(0, 8) if self.depth else 2):
            made = self.draw.choice(steps)()
            self.floats += made if isinstance(made, tuple) else [made]
        return [self.of(*x.shape) for x in like] if self.depth else self.floats[-5:]


def random_program(seed):
    """A region and its arguments. Short vectors lie in registers, and longer ones in memory."""
    draw = random.Random(seed)
    n = draw.choice([4, 5, 17, 17, 19])
    floats = [wave(*shape, phase=i) for i, shape in enumerate([(n, n), (n,)] * 2)]
    inputs = [*floats, np.array(draw.randrange(n)), np.array(draw.choice([-7, 2, n, 10**12]))]

    def body(*xs):
        return _Body(draw, n, xs[:4], xs[4:], 0).results(xs[:4])

    return Builder().build([Tensor(x.shape, x.dtype) for x in inputs], body), inputs
