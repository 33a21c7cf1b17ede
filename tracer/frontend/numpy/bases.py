"""The bases of `numpy.polynomial`. All their arithmetic follows from a three-term recurrence."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base.dtypes import NDArray
from tracer.frontend.registry import Array
from tracer.ir import Value

_LONGEST_UNROLLED = 12


def _folded(count: int, state: list[Value], step: Callable[..., list[Value]]) -> Value:
    """The first item of the state after `count` steps."""
    if count > _LONGEST_UNROLLED:
        return ops.repeat(ops.integer(count), state, step, bound=count)[0]
    for i in range(count):
        state = step(ops.integer(i), *state)
    return state[0]


def _row(table: Value, i: Value, like: Value) -> Value:
    return ops.broadcast_to(ops.gather(table, i, axes=(0,)), like.shape)


def _times(matrix: Array) -> Callable[[Value], Value]:
    """The product of rows with `matrix`."""
    right = as_value(matrix)
    return lambda rows: ops.matmul(rows, right)


class Basis(NamedTuple):
    prefix: str
    module: ModuleType
    factors: Callable[[NDArray], tuple[Any, Any, Any]]
    """`a`, `b` and `c` in `P[k + 1] = (a x + b) P[k] + c P[k - 1]`. `P[0]` is 1."""

    def function(self, name: str) -> Any:
        return getattr(self.module, self.prefix + name)

    def _table(self, count: int) -> list[NDArray]:
        return [np.broadcast_to(x, count) for x in self.factors(np.arange(float(count)))]

    def times_x(self, count: int, dtype: Any) -> NDArray:
        """Row `k` is `x P[k]`, cut to `count` terms."""
        a, b, c = self._table(count)
        rows = np.eye(count, k=1) - np.diag(b) - np.diag(c[1:], -1)
        scaled: NDArray = (rows / a[:, None]).astype(dtype)
        return scaled

    def _clenshaw(self, terms: Array, unit: Value, times_x: Callable[[Value], Value]) -> Array:
        """The sum of `terms[k] P[k](x) unit`, where `x` is any linear map."""
        count, (a, b, c) = len(terms), self._table(len(terms) + 1)
        given = as_value(terms[::-1], unit.dtype)
        a_k, b_k, c_k = (ops.constant(x[::-1], unit.dtype) for x in (a[:-1], b[:-1], c[1:]))

        def step(i: Value, last: Value, before: Value) -> list[Value]:
            k = i + 1
            total = _row(given, k, unit) * unit + _row(a_k, k, unit) * times_x(last)
            total = total + _row(b_k, k, unit) * last if b.any() else total
            return [total + _row(c_k, k, unit) * before if c.any() else total, last]

        first = _row(given, ops.integer(0), unit) * unit
        return fresh(_folded(count - 1, [first, ops.zeros_like(unit)], step))

    def value(self, c: Array, x: Array) -> Array:
        """Each `c[k]` broadcasts against `x`. Both have one dtype."""
        points = ops.broadcast_to(as_value(x), np.broadcast_shapes(c.shape[1:], x.shape))
        return self._clenshaw(c, ops.full_like(points, 1), lambda y: y * points)

    def multiples(self, factors: Array, c: Array, length: int) -> Array:
        """The first `length` terms of the product of `c` with each column of `factors`."""
        unit = np.broadcast_to(
            np.pad(as_array(c), (0, length - len(c))), (factors.shape[1], length)
        )
        return self._clenshaw(
            factors[..., None], as_value(unit), _times(self.times_x(length, c.dtype))
        )

    def product(self, c1: Array, c2: Array) -> Array:
        short, long = sorted((c1, c2), key=len)
        if self.module is polynomial:
            return np.convolve(short, long)
        return self.multiples(short[:, None], long, len(c1) + len(c2) - 1)[0]

    def quotient(self, c1: Array, c2: Array) -> tuple[Array, Array]:
        """With the remainder. `c2` is no longer than `c1`."""
        degree = len(c2) - 1
        columns = self.multiples(np.eye(len(c1) - degree), c2, len(c1)).T
        whole = np.linalg.solve(columns[degree:], c1[degree:])
        return whole, c1[:degree] - columns[:degree] @ whole

    def composed(self, c: Array, other: Basis, inner: Array) -> Array:
        """The series `c` at the series `inner`, in the `other` basis, which is that of `inner`."""
        length = (len(c) - 1) * (len(inner) - 1) + 1
        if length == 1:
            return self.value(c, inner) if len(inner) == 1 else c
        if len(inner) == 2:
            a, b, _ = (x[0].item() for x in other._table(1))
            line = a * other.times_x(length, c.dtype) + b * np.eye(length, dtype=c.dtype)
            times_inner = inner[0] * np.eye(length, dtype=c.dtype) + inner[1] * line
        else:
            rows = other.multiples(np.eye(length - len(inner) + 1), inner, length)
            times_inner = np.pad(rows, ((0, len(inner) - 1), (0, 0)))
        return self._clenshaw(c, ops.constant(np.eye(1, length), c.dtype), _times(times_inner))[0]

    def with_roots(self, roots: Array) -> Array:
        length, given = len(roots) + 1, as_value(roots)
        times_x = _times(self.times_x(length, roots.dtype))

        def step(i: Value, c: Value) -> list[Value]:
            return [times_x(c) - _row(given, i, c) * c]

        return fresh(_folded(len(roots), [ops.constant(np.eye(1, length), roots.dtype)], step))[0]


POWERS = Basis("poly", polynomial, lambda k: (1.0, 0.0, 0.0))
BASES = [
    POWERS,
    Basis("cheb", chebyshev, lambda k: (np.minimum(k + 1, 2), 0.0, -1.0)),
    Basis("leg", legendre, lambda k: ((2 * k + 1) / (k + 1), 0.0, -k / (k + 1))),
    Basis("lag", laguerre, lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), -k / (k + 1))),
    Basis("herm", hermite, lambda k: (2.0, 0.0, -2 * k)),
    Basis("herme", hermite_e, lambda k: (1.0, 0.0, -k)),
]
