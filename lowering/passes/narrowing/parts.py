"""The part of an array that a slice or a gather reads, described axis by axis."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tracer import ops
from tracer.ir import Axes, Node, Shape, Value
from tracer.ops import Labels, Term


class Span(NamedTuple):
    start: int | Value
    size: int
    stride: int = 1


class Index(NamedTuple):
    value: Value | None
    """None if it counts through the whole axis."""
    along: Axes
    """The axes of the points along which it varies."""


class Part(NamedTuple):
    """Laid out as a gather's result is: the points' axes, and then the axes with no `Index`."""

    shape: Shape
    """Of the whole array."""
    picks: tuple[Span | Index | None, ...]
    """None for an axis that is read whole. Spans and indices are never mixed."""
    points: Shape = ()

    @classmethod
    def whole(cls, x: Value) -> Part:
        return cls(x.shape, (None,) * x.ndim)

    @classmethod
    def read_by(cls, node: Node, operands: Sequence[Value]) -> Part:
        """`operands` are those of `node`, or their copies."""
        (x, *places), attrs = operands, node.attrs
        if node.op is ops.gather:
            return cls._at_points(x.shape, dict(zip(attrs["axes"], places, strict=True)))
        starts, strides = attrs.get("start_indices", places), attrs.get("strides", (1,) * x.ndim)
        spans = zip(map(Span, starts, node.results[0].shape, strides), x.shape, strict=True)
        return cls(x.shape, tuple(span if span.size < n else None for span, n in spans))

    @classmethod
    def _at_points(cls, shape: Shape, indices: dict[int, Value]) -> Part:
        points = next(iter(indices.values())).shape
        every, picks = tuple(range(len(points))), {}
        for axis, index in indices.items():
            own, (source, along) = ops.counted_axis(index), Term(index, every).unbroadcast()
            if own is not None and points[own] == shape[axis]:
                picks[axis] = Index(None, (own,))
            else:
                picks[axis] = Index(source, Term(index, every).axes(along))
        if len({i for pick in picks.values() for i in pick.along}) < len(points):
            picks = {axis: Index(index, every) for axis, index in indices.items()}
        return cls(shape, tuple(map(picks.get, range(len(shape)))), points)

    @property
    def is_whole(self) -> bool:
        return not any(self.picks)

    def labelled_sizes(self, axes: Labels = ()) -> dict[Hashable, int]:
        """In the order of the layout. `axes` label the array's; axis `i` of the points is `~i`."""
        used = {i for pick in self.picks if isinstance(pick, Index) for i in pick.along}
        sizes: dict[Hashable, int] = {~i: self.points[i] for i in sorted(used)}
        labels = axes or range(len(self.shape))
        for label, pick, n in zip(labels, self.picks, self.shape, strict=True):
            if not isinstance(pick, Index):
                sizes[label] = pick.size if pick else n
        return sizes

    @property
    def size(self) -> int:
        return math.prod(self.labelled_sizes().values())

    def of_operand(self, x: Value, axes: Labels) -> Part:
        """The same picks from `x`, whose `axes` are labelled by those of this array, or not."""
        own: dict[Hashable, Span | Index | None] = dict(enumerate(self.picks))
        picks = tuple(map(own.get, axes))
        return Part(x.shape, picks, self.points if any(picks) else ())

    def read(self, x: Value) -> Value:
        if self.is_whole:
            return x
        indices = {axis: pick for axis, pick in enumerate(self.picks) if isinstance(pick, Index)}
        return self._gather(x, indices) if indices else self._slice(x)

    def _slice(self, x: Value) -> Value:
        pairs = zip(self.picks, self.shape, strict=True)
        spans = [pick if isinstance(pick, Span) else Span(0, n) for pick, n in pairs]
        starts, sizes, strides = zip(*spans, strict=True)
        if not any(isinstance(start, Value) for start in starts):
            return ops.window(x, starts, sizes, strides)
        corner = (start if isinstance(start, Value) else ops.integer(start) for start in starts)
        return ops.dynamic_slice(x, *corner, slice_sizes=sizes)

    def _gather(self, x: Value, indices: dict[int, Index]) -> Value:
        uses, labels = [i for index in indices.values() for i in index.along], [*range(x.ndim)]
        for axis, (value, along) in list(indices.items()):
            if value is None and uses.count(along[0]) == 1:  # it is the axis itself
                labels[axis] = ~along[0]
                del indices[axis]
        if indices:
            used = sorted({i for index in indices.values() for i in index.along})
            shape, arrays = tuple(self.points[i] for i in used), []
            for value, along in indices.values():
                axes = tuple(map(used.index, along))
                arrays.append(
                    ops.positions(shape, *axes)
                    if value is None
                    else ops.broadcast_in_dim(value, shape=shape, broadcast_dimensions=axes)
                )
            labels = [~i for i in used] + [labels[i] for i in range(x.ndim) if i not in indices]
            x = ops.gather(x, *arrays, axes=tuple(indices))
        return Term(x, labels).in_order(list(self.labelled_sizes()))
