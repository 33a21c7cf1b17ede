"""The steps that lead from a buffer to a view of it.

Each step can read its part of a value, write that part back, and take the same view in NumPy.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.base.errors import TracingError
from tracer.ir import Axes, Builder, Recipe, Shape, Tensor, Value, current


class Step(Protocol):
    def read(self, base: Value) -> Value: ...

    def write(self, base: Value, part: Value) -> Value:
        """`base`, with `part` in the place that `read` reads."""

    def view(self, base: NDArray) -> NDArray: ...


class Span(NamedTuple):
    """`size` positions along one axis."""

    start: int | Value
    size: int
    step: int = 1

    @classmethod
    def of(cls, chosen: range) -> Span:
        return cls(chosen.start, len(chosen), chosen.step) if chosen else cls(0, 0)

    def narrowed(self, inner: Span) -> Span:
        return Span(self.position(inner.start), inner.size, self.step * inner.step)

    def position(self, index: int | Value) -> int | Value:
        return self.start + (index if self.step == 1 else self.step * index)

    def lowest(self) -> Value:
        start = self.start if self.step > 0 else self.position(max(self.size - 1, 0))
        return start if isinstance(start, Value) else ops.integer(start)

    def as_slice(self) -> slice:
        start = 0 if isinstance(self.start, Value) else self.start  # any start has these strides
        if self.step < 0:
            start = max(start, ops.extent(self.size, -self.step) - 1)
        stop = start + self.size * self.step
        return slice(start, stop if stop >= 0 else None, self.step)


_type_of = operator.attrgetter("type")
_Geometry = tuple[tuple[tuple[Any, ...], ...], tuple[int | None, ...]]
"""A window without its starts: the size and step of each span, and the axes."""


@dataclass(frozen=True)
class Window:
    """Basic indexing. Even a constant start is an operand, so changing it needs no recompile."""

    spans: tuple[Span, ...]
    axes: tuple[int | None, ...]
    """For each axis of the view, the axis of the base; None for a new one."""

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple([1 if axis is None else self.spans[axis].size for axis in self.axes])

    @property
    def is_static(self) -> bool:
        return not any(isinstance(span.start, Value) for span in self.spans)

    def then(self, inner: Window) -> Window:
        """Compose this window with `inner`, so that `a[i][j] = v` is one small update."""
        spans = list(self.spans)
        for axis, span in zip(self.axes, inner.spans, strict=True):
            if axis is not None:
                spans[axis] = spans[axis].narrowed(span)
        return Window(tuple(spans), tuple(a if a is None else self.axes[a] for a in inner.axes))

    def read(self, base: Value) -> Value:
        return self._emit(Window._read_at, base)

    def write(self, base: Value, part: Value) -> Value:
        return self._emit(Window._write_at, base, part)

    def _emit(self, access: Callable[..., Value], *arrays: Value) -> Value:
        """The ops are the same wherever the window starts, so they come from a recipe."""
        recipe, builder = _recipe(access, self._geometry, *map(_type_of, arrays)), current()
        return recipe.emit(builder, builder.locate(3), [*arrays, *map(Span.lowest, self.spans)])

    @functools.cached_property
    def _geometry(self) -> _Geometry:
        return tuple([span[1:] for span in self.spans]), self.axes

    def _read_at(self, base: Value, *corner: Value) -> Value:
        sizes, strides = self._sizes(), self._strides()
        part = self._box(base, corner)
        if part.shape != sizes:
            part = ops.window(part, (0,) * part.ndim, sizes, strides)
        return ops.reshaped(self._flipped(part), self.shape)

    def _write_at(self, base: Value, part: Value, *corner: Value) -> Value:
        sizes = self._sizes()
        part = self._flipped(ops.reshaped(part, sizes))
        if sizes != self._extents():
            edges, gaps = (0,) * base.ndim, [stride - 1 for stride in self._strides()]
            written = ops.padded(ops.full(sizes, True, dtypes.bool_), edges, edges, gaps)
            part = ops.select(
                written, ops.padded(part, edges, edges, gaps), self._box(base, corner)
            )
        return ops.dynamic_update_slice(base, part, *corner)

    def view(self, base: NDArray) -> NDArray:
        box = ops.box(base, (span.as_slice() for span in self.spans))
        dropped = tuple(axis for axis in range(base.ndim) if axis not in self.axes)
        new = tuple(i for i, axis in enumerate(self.axes) if axis is None)
        return np.expand_dims(box.squeeze(dropped), new) if new else box.squeeze(dropped)

    def _sizes(self) -> Shape:
        return tuple([span.size for span in self.spans])

    def _strides(self) -> Axes:
        return tuple([abs(span.step) for span in self.spans])

    def _extents(self) -> Shape:
        return tuple([ops.extent(span.size, abs(span.step)) for span in self.spans])

    def _box(self, base: Value, corner: Sequence[Value]) -> Value:
        extents = self._extents()
        if extents == base.shape:
            return base
        return ops.dynamic_slice(base, *corner, slice_sizes=extents)

    def _flipped(self, part: Value) -> Value:
        backwards = tuple([axis for axis, span in enumerate(self.spans) if span.step < 0])
        return ops.reverse(part, dimensions=backwards) if backwards else part


@functools.lru_cache(maxsize=1024)
def _recipe(access: Callable[..., Value], geometry: _Geometry, *arrays: Tensor) -> Recipe:
    window = Window(tuple(Span(0, *rest) for rest in geometry[0]), geometry[1])
    types = [*arrays, *[Tensor((), dtypes.int64)] * len(window.spans)]
    region = Builder().build(types, lambda *inputs: [access(window, *inputs)])
    return Recipe(region.parameters, region.nodes, *region.results)


@dataclass(frozen=True)
class Transpose:
    permutation: Axes

    def read(self, base: Value) -> Value:
        return ops.transposed(base, self.permutation)

    def write(self, base: Value, part: Value) -> Value:
        return ops.transposed(part, ops.inverse_permutation(self.permutation))

    def view(self, base: NDArray) -> NDArray:
        return base.transpose(self.permutation)


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def read(self, base: Value) -> Value:
        return ops.reshaped(base, self.shape)

    def write(self, base: Value, part: Value) -> Value:
        return ops.reshaped(part, base.shape)

    def view(self, base: NDArray) -> NDArray:
        return base.reshape(self.shape)


@dataclass(frozen=True)
class ComplexPart:
    imaginary: bool

    def read(self, base: Value) -> Value:
        return ops.imag(base) if self.imaginary else ops.real(base)

    def write(self, base: Value, part: Value) -> Value:
        if self.imaginary:
            return ops.make_complex(ops.real(base), part)
        return ops.make_complex(part, ops.imag(base))

    def view(self, base: NDArray) -> NDArray:
        return base.imag if self.imaginary else base.real


@dataclass(frozen=True)
class Interleaved:
    """Complex numbers as pairs of real ones along the last axis, or the other way round."""

    dtype: DType

    def read(self, base: Value) -> Value:
        if base.kind != "c":
            return ops.make_complex(
                *(ops.slice_axis(base, base.ndim - 1, i, None, 2) for i in (0, 1))
            )
        parts = (ops.reshaped(part(base), (*base.shape, 1)) for part in (ops.real, ops.imag))
        pairs = ops.concatenate(*parts, dimension=base.ndim)
        return ops.reshaped(pairs, (*base.shape[:-1], 2 * base.shape[-1]))

    def write(self, base: Value, part: Value) -> Value:
        return self.read(part)

    def view(self, base: NDArray) -> NDArray:
        return base.view(self.dtype)


@dataclass(frozen=True)
class Diagonal:
    """The diagonal of the last two axes, which are equally long."""

    def read(self, base: Value) -> Value:
        return ops.diagonal_of(base)

    def write(self, base: Value, part: Value) -> Value:
        index, axes = ops.positions(base.shape[-1:], 0), (base.ndim - 2, base.ndim - 1)
        return ops.scatter_set(base, ops.moved_axis(part, -1, 0), index, index, axes=axes)

    def view(self, base: NDArray) -> NDArray:
        diagonal: NDArray = np.einsum("...ii->...i", base)  # unlike np.diagonal, writable
        return diagonal


@dataclass(frozen=True)
class Strided:
    """Any view of a flat array, as NumPy describes one, but counted in elements."""

    start: int
    shape: Shape
    strides: Axes

    def read(self, base: Value) -> Value:
        return ops.gather(base, self._positions(), axes=(0,))

    def write(self, base: Value, part: Value) -> Value:
        if self._may_overlap():
            raise _written_with_overlap()
        return ops.scatter_set(base, part, self._positions(), axes=(0,))

    def _may_overlap(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return True
            reach += stride * (size - 1)
        return False

    def view(self, base: NDArray) -> NDArray:
        return as_strided(base[self.start :], self.shape, [s * base.itemsize for s in self.strides])

    def _positions(self) -> Value:
        terms = (ops.positions(self.shape, i) * stride for i, stride in enumerate(self.strides))
        return sum(terms, ops.full(self.shape, self.start, dtypes.int64))


@dataclass(frozen=True, eq=False)
class Take:
    """Distinct positions along one axis. NumPy has no such view, so `view` makes a copy."""

    axis: int
    positions: NDArray
    index: Value
    """The same, as an input of the trace."""

    def read(self, base: Value) -> Value:
        return ops.take(base, self.index, self.axis)

    def write(self, base: Value, part: Value) -> Value:
        updates = ops.moved_axis(part, self.axis, 0)
        return ops.scatter_set(base, updates, self.index, axes=(self.axis,))

    def view(self, base: NDArray) -> NDArray:
        return base.take(self.positions, self.axis)


def steps_between(memory: NDArray, array: NDArray) -> tuple[Step, ...]:
    """From an array with no gaps to one of its views."""
    start = (array.ctypes.data - memory.ctypes.data) // memory.itemsize
    if (start, array.shape, array.strides) == (0, memory.shape, memory.strides):
        return ()
    order = sorted(range(memory.ndim), key=lambda axis: -memory.strides[axis])
    flat = Transpose(tuple(order)), Reshape((memory.size,))
    if array.flags.c_contiguous:
        return *flat, Window((Span(start, array.size),), (0,)), Reshape(array.shape)
    return *flat, Strided(start, array.shape, tuple(s // array.itemsize for s in array.strides))


def _written_with_overlap() -> TracingError:
    return TracingError.at_line(
        "this writes through a view whose elements may overlap.", "Write into the array itself."
    )


class _Overlapping:
    def write(self, base: Value, part: Value) -> Value:
        raise _written_with_overlap()


@dataclass(frozen=True)
class Broadcast(_Overlapping):
    shape: Shape

    def read(self, base: Value) -> Value:
        return ops.broadcast_to(base, self.shape)

    def view(self, base: NDArray) -> NDArray:
        return np.broadcast_to(base, self.shape)


@dataclass(frozen=True)
class Sliding(_Overlapping):
    """Every run of `width` elements along `axis`, on a new last axis."""

    axis: int
    width: int

    def read(self, base: Value) -> Value:
        grid = (base.shape[self.axis] - self.width + 1, self.width)
        runs = ops.gather(base, ops.positions(grid, 0) + ops.positions(grid, 1), axes=(self.axis,))
        return ops.moved_axis(ops.moved_axis(runs, 1, -1), 0, self.axis)

    def view(self, base: NDArray) -> NDArray:
        return sliding_window_view(base, self.width, self.axis)


def extended(steps: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    last = steps[-1] if steps else None
    # An empty window may slice a new axis to length 0, which a composed window cannot express.
    if isinstance(last, Window) and isinstance(step, Window) and 0 not in step.shape:
        return (*steps[:-1], last.then(step))
    return (*steps, step)


def with_starts(step: Step, copies: Mapping[Any, Value]) -> Step:
    """`step`, with `copies` in place of its traced positions."""
    if not isinstance(step, Window):
        return step
    spans = (span._replace(start=copies.get(span.start, span.start)) for span in step.spans)
    return Window(tuple(spans), step.axes)


def read(steps: Sequence[Step], base: Value) -> Value:
    for step in steps:
        base = step.read(base)
    return base


def write(steps: Sequence[Step], base: Value, part: Value) -> Value:
    bases = [base]
    for step in steps[:-1]:
        bases.append(step.read(bases[-1]))
    for step in reversed(steps):
        part = step.write(bases.pop(), part)
    return part


def view(steps: Sequence[Step], base: NDArray) -> NDArray:
    return functools.reduce(lambda array, step: step.view(array), steps, base)
