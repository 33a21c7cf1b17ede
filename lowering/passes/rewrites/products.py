"""The algebra of matrix products, worked on labelled axes as in `einsum`.

A rewrite cannot see the other uses of a product. So it fires only if the work that it adds is
small compared with the old product, in case that has to stay.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from lowering.passes.costs import PRODUCTS_PER_ELEMENT
from lowering.passes.rewrites.registry import may_reassociate, rewrite
from tracer import ops
from tracer.ir import Axes, Node, Value, current
from tracer.ops import DotDimensions, Labels, Term

_SMALL = 8
"""Added work counts as small if it is this many times less than the existing work."""

_new_label = itertools.count().__next__


class Product(NamedTuple):
    left: Term
    right: Term
    labels: Labels
    """The labels of the result."""

    @classmethod
    def of(cls, lhs: Value, rhs: Value, dims: DotDimensions) -> Product:
        left, right = ([_new_label() for _ in x.shape] for x in (lhs, rhs))
        for i, j in zip(dims[0] + dims[2], dims[1] + dims[3], strict=True):
            right[j] = left[i]
        labels = [left[i] for i in dims.lhs_batching + dims.lhs_free(lhs.ndim)]
        labels += (right[j] for j in dims.rhs_free(rhs.ndim))
        return cls(Term(lhs, left), Term(rhs, right), labels)

    @classmethod
    def producing(cls, term: Term) -> Product | None:
        """The product that computes `term`, if it is in this scope and has the same settings."""
        x, labels = untransposed(term)
        match x.producer:
            case Node(ops.dot_general, [lhs, rhs], attrs) as node if "algorithm" not in attrs:
                builder = current()
                if x.scope is builder and node.origin.settings == builder.origin.settings:
                    product = cls.of(lhs, rhs, attrs["dot_dimension_numbers"])
                    return product.renamed(dict(zip(product.labels, labels, strict=True)))
        return None

    def renamed(self, names: dict[Hashable, Hashable]) -> Product:
        left, right = (Term(x, [names.get(k, k) for k in labels]) for x, labels in self[:2])
        return Product(left, right, [names.get(k, k) for k in self.labels])

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {**self.left.sizes, **self.right.sizes}

    @property
    def work(self) -> int:
        return math.prod(self.sizes.values())

    def emit(self) -> Value:
        return ops.contracted(self.left, self.right, self.labels).in_order(self.labels)


def _labelled(x: Value) -> Term:
    return Term(x, [_new_label() for _ in x.shape])


def untransposed(term: Term) -> Term:
    match term.value.producer:
        case Node(ops.transpose, [source], {"permutation": order}):
            return Term(source, [term.labels[axis] for axis in ops.inverse_permutation(order)])
    return term


def _unbroadcast(term: Term) -> Term:
    """`term` without the axes that a broadcast added, or that a reshape added with length 1."""
    match term.value.producer:
        case Node(ops.reshape, [source]):
            kept = [label for label, size in term.sizes.items() if size != 1]
            if source.shape == tuple(term.sizes[label] for label in kept):
                return Term(source, kept)
    return term.unbroadcast()


def _unreversed(left: Term, right: Term, kept: Labels) -> tuple[Term, Term]:
    """Drop reversals of both operands along a summed axis, as a reverse loop's stacks have."""
    match left.value.producer, right.value.producer:
        case Node(ops.reverse, [a], {"dimensions": [i]}), Node(
            ops.reverse, [b], {"dimensions": [j]}
        ):
            if left.labels[i] == right.labels[j] and left.labels[i] not in kept:
                return Term(a, left.labels), Term(b, right.labels)
    return left, right


def _rewrites_products(simplify: Callable[[Product], Value | None]) -> None:
    @rewrite(ops.dot_general)
    def on_labels(
        lhs: Value, rhs: Value, *, dot_dimension_numbers: DotDimensions, algorithm: Any = None
    ) -> Value | None:
        return None if algorithm else simplify(Product.of(lhs, rhs, dot_dimension_numbers))


def _is_identity(x: Value) -> bool:
    """Match the identity matrix that seeds a Jacobian. Its zeros are strong: 0 * inf is 0."""
    match x.producer:
        case Node(ops.convert, [Value(producer=Node(ops.compare, [a, b], attrs))]):
            axes = {ops.counted_axis(side) for side in (a, b)}
            is_square = x.ndim == 2 and x.shape[0] == x.shape[1]
            return is_square and axes == {0, 1} and attrs["comparison_direction"] == "EQ"
    return False


@_rewrites_products
def times_identity(product: Product) -> Value | None:
    for one, other in itertools.permutations((product.left, product.right)):
        summed = one.without(product.labels)
        if len(summed) == len({*one.labels} & {*other.labels}) == 1 and _is_identity(one.value):
            (free,) = one.without(summed)
            labels = [free if label in summed else label for label in other.labels]
            return Term(other.value, labels).in_order(product.labels)
    return None


@_rewrites_products
def without_copies(product: Product) -> Value | None:
    """Take transposes and broadcasts off the operands."""
    left, right = map(untransposed, (product.left, product.right))
    if may_reassociate():
        left, right = _unreversed(_unbroadcast(left), _unbroadcast(right), product.labels)
    if left.value is product.left.value and right.value is product.right.value:
        return None
    result, sizes = ops.contracted(left, right, product.labels), product.sizes
    x = ops.broadcast_in_dim(
        result.value,
        shape=tuple(sizes[label] for label in product.labels),
        broadcast_dimensions=tuple(map(product.labels.index, result.labels)),
    )
    gone = sizes.keys() - {*left.labels, *right.labels, *product.labels}
    return x * np.array(math.prod(sizes[label] for label in gone)).astype(x.dtype)  # ints wrap


@_rewrites_products
def reassociated(product: Product) -> Value | None:
    """`(a @ b) @ v` as `a @ (b @ v)`, and the like."""
    if not may_reassociate():
        return None
    for made, other in itertools.permutations((product.left, product.right)):
        if (inner := Product.producing(made)) is None:
            continue
        sizes = {**inner.sizes, **other.sizes}
        for near, far in itertools.permutations((inner.left, inner.right)):
            both, needed = {*near.labels, *other.labels}, {*far.labels, *product.labels}
            work = sum(
                math.prod(sizes[label] for label in labels)
                for labels in (both, both & needed | {*far.labels})
            )
            if work < (product.work + inner.work) / 2 and work - product.work < inner.work / _SMALL:
                order = 1 if made is product.left else -1  # so that no operand changes sides
                left, right = (near, other)[::order]
                left, right = (far, ops.contracted(left, right, needed))[::order]
                return Product(left, right, product.labels).emit()
    return None


@rewrite(ops.transpose)
def transpose_by_swapping(x: Value, *, permutation: Axes) -> Value | None:
    """Absorb the transpose of a product by swapping its operands, which saves a copy."""
    whole = _labelled(x)
    product = Product.producing(whole) if x.producer and x.producer.op is ops.dot_general else None
    if product is None or isinstance(current().origin.settings.config.dot_general_precision, tuple):
        return None
    left, right, labels = product
    batch = [label for label in labels if label in left.labels and label in right.labels]
    swapped = [*batch, *right.without(left.labels), *left.without(right.labels)]
    is_in_order = swapped == [labels[axis] for axis in permutation]
    if not is_in_order or batch != [label for label in right.labels if label in batch]:
        return None
    is_large = x.size >= max(left.value.size, right.value.size)
    return Product(right, left, swapped).emit() if is_large else None


@rewrite(ops.reduce_sum)
def sum_before_multiplying(x: Value, *, dimensions: Axes) -> Value | None:
    whole = _labelled(x)
    if not may_reassociate() or (product := Product.producing(whole)) is None:
        return None
    left, right, labels = product
    summed = {labels[axis] for axis in dimensions} if labels == whole.labels else set()
    read = sum(
        t.value.size for t, u in ((left, right), (right, left)) if summed & {*t.without(u.labels)}
    )
    if summed & {*left.labels} & {*right.labels}:  # the sum joins the contraction
        is_worth_it = x.size > left.value.size + right.value.size
    else:
        is_worth_it = 0 < read <= max(x.size, product.work / PRODUCTS_PER_ELEMENT / _SMALL)
    return Product(left, right, whole.without(summed)).emit() if is_worth_it else None


@rewrite(ops.gather)
def diagonal_of_a_product(x: Value, *indices: Value, axes: Axes) -> Value | None:
    """Only the elements on the diagonal are computed, as for `trace(a @ b)`."""
    if len(indices) != 2 or indices[0] is not indices[1] or indices[0].shape != (x.shape[axes[0]],):
        return None
    whole, is_diagonal = _labelled(x), ops.counted_axis(indices[0]) == 0
    if not (may_reassociate() and is_diagonal and (product := Product.producing(whole))):
        return None
    row, column = (whole.labels[axis] for axis in axes)
    if whole.sizes[row] != whole.sizes[column] or any(
        {row, column} <= {*t.labels} for t in (product.left, product.right)
    ):
        return None
    left, right, _ = product.renamed({column: row})
    return Product(left, right, [row, *whole.without([row, column])]).emit()
