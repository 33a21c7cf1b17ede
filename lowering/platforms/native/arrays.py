"""An array in a kernel is a function from an index to a scalar, so chains of ops fuse for free."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowering.platforms.native import assembly
from lowering.platforms.native.arithmetic import add, convert, multiply, select
from lowering.platforms.native.assembly import Scalar, code, literal
from lowering.platforms.native.boxes import (
    ORIGIN,
    WHOLE,
    Box,
    Index,
    Position,
    holds,
    whole,
)
from tracer.base.dtypes import DType, NDArray, int64
from tracer.ir import Shape, Tensor


@dataclass(frozen=True, eq=False)
class Buffer:
    pointer: str
    dtype: DType
    size: int


class Axis(NamedTuple):
    """How an array reads one axis of another: at `start + step * index[source]`."""

    source: int | None = None
    start: Position = ORIGIN
    step: int = 1

    def at(self, index: Index) -> Position:
        return self.start if self.source is None else self.start.plus(index[self.source], self.step)


class View(NamedTuple):
    """Where the elements of an array lie in a buffer. An axis of length 1 has the stride 0."""

    buffer: Buffer
    offset: Position = ORIGIN
    strides: tuple[int, ...] | None = None
    """None for reads that may fall anywhere, as those of a gather do."""

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> View:
        """In C's order."""
        strides = (math.prod(shape[i + 1 :]) * (size > 1) for i, size in enumerate(shape))
        return cls(buffer, ORIGIN, tuple(strides))

    def address(self, index: Index) -> str:
        assert self.strides is not None
        offset = self.offset
        for at, stride in zip(index, self.strides, strict=True):
            offset = offset.plus(at, stride)
        return assembly.address(self.buffer.pointer, self.buffer.dtype, offset.scalar())

    def load(self, index: Index) -> Scalar:
        return assembly.load(self.address(index), self.buffer.dtype)

    def store(self, index: Index, x: Scalar) -> None:
        assembly.store(self.address(index), x)

    def rearranged(self, shape: Shape, axes: Sequence[Axis]) -> View:
        if self.strides is None:
            return self
        offset, strides = self.offset, [0] * len(shape)
        for axis, stride in zip(axes, self.strides, strict=True):
            offset = offset.plus(axis.start, stride)
            if axis.source is not None and shape[axis.source] > 1:
                strides[axis.source] += axis.step * stride
        return View(self.buffer, offset, tuple(strides))


class Sparsity(NamedTuple):
    """Outside `box`, an array equals its background. No box means that it does so everywhere."""

    box: Box | None
    background: View | None = None
    """None for zeros."""
    has_signed_zeros: bool = False
    """Whether some of those may be negative, which `1 / x` or an angle would show."""


class Ramp(NamedTuple):
    """Each element is `first + step * index[axis]`."""

    first: Scalar
    step: int = 0
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Array:
    type: Tensor
    at: Callable[[Index], Scalar]
    """Emits the code for one element. That is valid while the `reads` are not overwritten."""
    reads: frozenset[View] = frozenset()
    cost: int = 0
    """About how many instructions that is."""
    sparsity: Sparsity | None = None
    ramp: Ramp | None = None
    is_blank: bool = False
    """Whether any contents will do."""

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def view(self) -> View | None:
        """Where it is, if it is in memory."""
        return self.sparsity.background if self.sparsity and self.sparsity.box is None else None

    @property
    def is_contiguous(self) -> bool:
        """Whether it is in memory, in C's order."""
        return bool(
            self.view and self.view.strides == View.of(self.view.buffer, self.shape).strides
        )

    @property
    def support(self) -> Box:
        """A box outside which it is zero."""
        box, background, _ = self.sparsity or Sparsity(None)
        return whole(self.type.ndim) if box is None or background else box

    @property
    def scattered_reads(self) -> frozenset[View]:
        return frozenset(View(view.buffer) for view in self.reads)

    def depends_on(self, buffer: Buffer) -> bool:
        return any(view.buffer is buffer for view in self.reads)

    def rearranged(self, shape: Shape, axes: Sequence[Axis]) -> Array:
        """A slice, transpose, broadcast or reversal. `axes` has an entry for each of our own."""
        if self.ramp and not self.ramp.step:
            return filled(self.ramp.first, shape)
        axes = [axis if size > 1 else Axis() for axis, size in zip(axes, self.shape, strict=True)]
        if self.view:
            return in_memory(self.view.rearranged(shape, axes), shape)
        return Array(
            Tensor(shape, self.type.dtype),
            lambda index: self.at(tuple([axis.at(index) for axis in axes])),
            frozenset(view.rearranged(shape, axes) for view in self.reads),
            self.cost + 1,
            self.sparsity and _rearranged_sparsity(self.sparsity, shape, axes),
            self.ramp and _rearranged_ramp(self.ramp, axes),
        )

    def transposed(self, permutation: Sequence[int]) -> Array:
        axes = [Axis(permutation.index(i)) for i in range(len(permutation))]
        return self.rearranged(tuple(self.shape[i] for i in permutation), axes)


def _rearranged_sparsity(sparsity: Sparsity, shape: Shape, axes: Sequence[Axis]) -> Sparsity:
    box, background, _ = sparsity
    if box is not None:
        pairs = zip(axes, box, strict=True)
        spans = {axis.source: span.seen_from(axis.start) for axis, span in pairs if axis.step == 1}
        box = tuple(spans.get(i, WHOLE) for i in range(len(shape)))
    return sparsity._replace(box=box, background=background and background.rearranged(shape, axes))


def _rearranged_ramp(ramp: Ramp, axes: Sequence[Axis]) -> Ramp:
    if not ramp.step:
        return ramp
    source, start, step = axes[ramp.axis]
    first = add(ramp.first, ORIGIN.plus(start, ramp.step).scalar())
    return Ramp(first) if source is None else Ramp(first, ramp.step * step, source)


def in_memory(view: View, shape: Shape) -> Array:
    type = Tensor(shape, view.buffer.dtype)
    return Array(type, view.load, frozenset([view]), 1, Sparsity(None, view))


def in_buffer(buffer: Buffer, shape: Shape) -> Array:
    return in_memory(View.of(buffer, shape), shape)


def within(box: Box, x: Array) -> Array:
    """`x` inside the box, and zero outside it, whatever `x` holds there."""
    if box == whole(len(box)):
        return x
    at = lambda index: select(holds(box, index), x.at(index), 0)  # noqa: E731
    return Array(x.type, at, x.reads, x.cost, Sparsity(box))


def filled(x: Scalar, shape: Shape = ()) -> Array:
    zero, negative_zero = (literal(z, x.dtype).text for z in (0, -0.0))
    sparsity = Sparsity(None, None, x.text != zero) if x.text in (zero, negative_zero) else None
    return Array(Tensor(shape, x.dtype), lambda _: x, sparsity=sparsity, ramp=Ramp(x))


def of_ramp(ramp: Ramp, type: Tensor) -> Array:
    def at(index: Index) -> Scalar:
        return convert(add(ramp.first, multiply(index[ramp.axis].scalar(), ramp.step)), type.dtype)

    return Array(type, at, cost=1, ramp=ramp if type.dtype == int64 else None)


def in_registers(x: Array) -> Array:
    """Compute all of `x` now. It is also put on the stack if a run-time index ever reads it."""
    if x.ramp and not x.ramp.step:
        return x if x.is_blank else filled(x.ramp.first, x.shape)
    elements = {index: x.at(index) for index in _all_of(x.shape)}
    if len(elements) == 1:
        return filled(elements[(ORIGIN,) * x.type.ndim], x.shape)
    here = code().gap()

    @functools.cache
    def spilled() -> View:
        buffer = Buffer(code().allocate(x.type.dtype, x.type.size), x.type.dtype, x.type.size)
        with here():
            for index, element in elements.items():
                View.of(buffer, x.shape).store(index, element)
        return View.of(buffer, x.shape)

    return Array(x.type, lambda index: elements.get(index) or spilled().load(index))


def _all_of(shape: Shape) -> list[Index]:
    return [tuple(map(Position, index)) for index in np.ndindex(shape)]


def of_constant(array: NDArray) -> Array:
    type, flat = Tensor(array.shape, array.dtype), array.reshape(-1)
    if flat.size and flat.tobytes() == flat[:1].tobytes() * flat.size:
        return filled(literal(flat[0], array.dtype), array.shape)
    stored = in_buffer(Buffer(code().constant(array), array.dtype, array.size), array.shape)
    if array.dtype == int64 and array.size:
        for axis, step in itertools.product(range(array.ndim), (1, -1)):
            if (array == flat[0] + step * np.indices(array.shape, sparse=True)[axis]).all():
                return of_ramp(Ramp(literal(flat[0], int64), step, axis), type)

    def at(index: Index) -> Scalar:
        if any(position.factors for position in index):
            return stored.at(index)
        return literal(array[tuple(position.offset for position in index)], array.dtype)

    return replace(stored, at=at)
