"""Keep a mask off the matrix in a product with a vector.

Clearing the padding of a matrix takes several times as long as the product does. And in a loop it
makes a new matrix for each trip, so that the trips could not join in one matrix product.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowering.passes.rewrites.products import Product, untransposed
from lowering.passes.rewrites.registry import is_all, may_mask_products, may_reassociate, rewrite
from lowering.passes.vectorising.lanes import NEARLY_ALL
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Node, Trait, Value
from tracer.ops import DotDimensions, Labels, Term

_FEWEST_ELEMENTS = 1024


class _MatrixVector(NamedTuple):
    vector: Term
    mask: Value
    """The elements of the vector that take part."""
    matrix: Term
    labels: Labels

    def emit(self) -> Value:
        return ops.masked_product(self.vector, self.matrix, self.mask, self.labels).in_order(
            self.labels
        )

    def times_zeros(self, where: Value) -> Value:
        """What the padding contributes: zero, unless the vector is not finite there."""
        x = self.vector.value
        total = ops.reduce_sum(ops.select(where, x * 0, 0), dimensions=tuple(range(x.ndim)))
        return ops.broadcast_to(total, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.matrix.sizes[label] for label in self.labels)


class _Masked(NamedTuple):
    """A matrix that is zero outside some of its rows and columns."""

    matrix: Term
    summed: list[Term]
    """The masks along the axes that a product sums."""
    kept: list[Term]
    """Those along its other axes."""

    @classmethod
    def of(cls, term: Term, labels: Labels) -> _Masked | None:
        """`labels` are those of the product. None if `term` has no mask that could move."""
        (x, axes), found = term, cls(term, [], [])
        while (node := x.producer) and node.op is ops.select and is_all(node.operands[2], 0):
            masks = [Term(flags, axes).unbroadcast() for flags in _conjuncts(node.operands[0])]
            kept = [mask for mask in masks if not mask.without(labels)]
            summed = [mask for mask in masks if mask.labels and {*mask.labels}.isdisjoint(labels)]
            if len(kept) + len(summed) < len(masks):
                break
            x = node.operands[1]
            found = cls(Term(x, axes), found.summed + summed, found.kept + kept)
        return None if x is term.value else found


def _conjuncts(flags: Value) -> Sequence[Value]:
    node = flags.producer
    return node.operands if node and node.op is ops.bit_and else [flags]


def _all_of(masks: Sequence[Term], like: Term) -> Value:
    """Where all of `masks` hold, in the shape of `like`."""
    everywhere = ops.full(like.value.shape, True, dtypes.bool_)
    return functools.reduce(ops.bit_and, (mask.spread_like(like) for mask in masks), everywhere)


def _is_zero_outside(x: Value, flags: Value) -> bool:
    match x.producer:
        case Node(ops.select, [condition, _, zero]):
            return condition is flags and is_all(zero, 0)
    return False


def _without_the_mask(product: _MatrixVector) -> Value | None:
    """Move the masks of the matrix's summed axes to the vector, and the others to the result."""
    vector, mask, matrix, labels = product
    if (masked := _Masked.of(matrix, labels)) is None:
        return None
    is_summed = _all_of(masked.summed, vector)
    found = product._replace(mask=mask & is_summed, matrix=masked.matrix).emit()
    if masked.summed and not _is_zero_outside(vector.value, is_summed):
        found += product.times_zeros(mask & ~is_summed)
    return ops.select(_all_of(masked.kept, Term(found, labels)), found, product.times_zeros(mask))


def _without_the_slice(product: _MatrixVector) -> Value | None:
    """Multiply by all of a matrix, sooner than copy most of it."""
    vector, mask, (matrix, axes), labels = product
    match matrix.producer:
        case Node(ops.static_slice, [x], {"start_indices": starts, "limit_indices": limits}):
            if matrix.size < NEARLY_ALL * x.size or set(matrix.producer.attrs["strides"]) != {1}:
                return None
        case _:
            return None
    low = dict(zip(axes, starts, strict=True))
    high = {label: n - limit for label, n, limit in zip(axes, x.shape, limits, strict=True)}
    before, after = ([edge[label] for label in vector.labels] for edge in (low, high))
    longer = Term(ops.padded(vector.value, before, after), vector.labels)
    found = _MatrixVector(longer, ops.padded(mask, before, after), Term(x, axes), labels).emit()
    return ops.window(found, [low[label] for label in labels], product.shape)


def _as_matrix_vector(product: Product, mask: Value | None) -> _MatrixVector | None:
    """A `mask` is on the left operand."""
    sides = itertools.permutations((product.left, product.right))
    for vector, matrix in itertools.islice(sides, 2 if mask is None else 1):
        is_vector = {*vector.labels}.isdisjoint(product.labels)
        if is_vector and product.labels and matrix.value.size >= _FEWEST_ELEMENTS:
            flags = ops.full(vector.value.shape, True, dtypes.bool_) if mask is None else mask
            return _MatrixVector(vector, flags, untransposed(matrix), product.labels)
    return None


@rewrite(ops.dot_general)
def mask_the_smaller_side(
    lhs: Value, rhs: Value, *, dot_dimension_numbers: DotDimensions, algorithm: Any = None
) -> Value | None:
    if algorithm or not may_mask_products(lhs):
        return None
    product = _as_matrix_vector(Product.of(lhs, rhs, dot_dimension_numbers), None)
    return product and _without_the_mask(product)


@rewrite(ops.masked_dot)
def read_the_matrix_in_place(
    lhs: Value, rhs: Value, mask: Value, *, dot_dimension_numbers: DotDimensions
) -> Value | None:
    whole = Product.of(lhs, rhs, dot_dimension_numbers)
    product = _as_matrix_vector(whole, None if is_all(mask, True) else mask)
    if product is None:
        return None
    found = _without_the_mask(product)
    found = _without_the_slice(product) if found is None else found
    if found is None and product.matrix.value not in (lhs, rhs):  # it was transposed
        return product.emit()
    return found


@rewrite(ops.reduce_sum)
def sum_by_a_strong_product(x: Value, *, dimensions: Axes) -> Value | None:
    """The adjoint of a masked rank-one update, as a product that reads the seed in place."""
    match x.producer:
        case Node(ops.strong_multiply, [a, b]) if x.size >= _FEWEST_ELEMENTS and may_reassociate():
            axes, labels = range(x.ndim), ops.other_axes(x.ndim, dimensions)
        case _:
            return None
    vector, masked = Term(b, axes).unbroadcast(), _Masked.of(Term(a, axes), labels)
    if not (masked and labels and {*vector.labels} == {*dimensions}):
        return None
    factor, matrix = vector.value, masked.matrix.value
    if matrix.producer and matrix.producer.op is ops.negate:
        factor, matrix = -factor, matrix.producer.operands[0]
    if matrix.producer and matrix.producer.op.has(Trait.ELEMENTWISE):
        return None  # the masks fuse with it
    dims = DotDimensions(tuple(range(factor.ndim)), masked.matrix.axes(vector.labels))
    factor = ops.select(_all_of(masked.summed, vector), factor, 0)
    found = ops.strong_dot(factor, matrix, dot_dimension_numbers=dims)
    return ops.select(_all_of(masked.kept, Term(found, labels)), found, 0)
