"""Arrays with a label on each axis, which are multiplied and summed as in `einsum`."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from tracer.ir import Axes, Node, Value
from tracer.ops.contraction import DotDimensions, dot_general, masked_dot
from tracer.ops.idioms.arranging import transposed
from tracer.ops.reductions import reduce_sum
from tracer.ops.shapes import broadcast_in_dim

Labels = Sequence[Hashable]


class Term(NamedTuple):
    value: Value
    labels: Labels

    def axes(self, labels: Labels) -> Axes:
        return tuple([self.labels.index(label) for label in labels])

    def without(self, labels: Collection[Hashable]) -> list[Hashable]:
        return [label for label in self.labels if label not in labels]

    def summed_to(self, needed: Collection[Hashable]) -> Term:
        dropped = self.without(needed)
        if not dropped:
            return self
        return Term(reduce_sum(self.value, dimensions=self.axes(dropped)), self.without(dropped))

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def in_order(self, labels: Sequence[Hashable]) -> Value:
        return transposed(self.value, self.axes(labels))

    def spread_like(self, other: Term) -> Value:
        axes = other.axes(self.labels)
        return broadcast_in_dim(self.value, shape=other.value.shape, broadcast_dimensions=axes)

    def unbroadcast(self) -> Term:
        """Without the axes that a broadcast added."""
        match self.value.producer:
            case Node(op, [source], {"broadcast_dimensions": axes}) if op is broadcast_in_dim:
                if source.shape == tuple(self.value.shape[axis] for axis in axes):
                    return Term(source, [self.labels[axis] for axis in axes])
        return self


def _pairing(a: Term, b: Term, needed: Collection[Hashable]) -> tuple[DotDimensions, Labels]:
    """How the shared labels pair up in a product, and the labels of its result."""
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    dims = DotDimensions(a.axes(inner), b.axes(inner), a.axes(batch), b.axes(batch))
    return dims, [*batch, *a.without(shared), *b.without(shared)]


def contracted(a: Term, b: Term, needed: Collection[Hashable]) -> Term:
    """The product, summed over every label that is not `needed`."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    dims, labels = _pairing(a, b, needed)
    return Term(dot_general(a.value, b.value, dot_dimension_numbers=dims), labels)


def masked_product(a: Term, b: Term, mask: Value, needed: Collection[Hashable]) -> Term:
    """The product of `b` and the part of `a` in `mask`, summed over shared labels not `needed`."""
    dims, labels = _pairing(a, b, needed)
    return Term(masked_dot(a.value, b.value, mask, dot_dimension_numbers=dims), labels)
