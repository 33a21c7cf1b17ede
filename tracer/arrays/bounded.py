"""Arrays whose shape is known only at run time, as those of `a[i, :j]` and `x[mask]` are.

The IR stays static: such an array is a padded one, with an extent for each axis. Code that knows
nothing of this asks for its type, and so *settles* it: the lengths are computed, and it becomes a
plain traced array. Where they cannot be computed, that is refused like any other needed value.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays import lengths, views
from tracer.arrays.base import PythonKind
from tracer.arrays.extents import Extent, Extents, Run, Selection, fixed, is_fixed, with_padding
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.lengths import Index
from tracer.arrays.traced import (
    Traced,
    TracedArray,
    adopted,
    array_or_scalar,
    fresh_in_order,
    scalar,
)
from tracer.arrays.views import Span, Step, Window
from tracer.base.dtypes import DType, NDArray
from tracer.base.source import treatment_of, user_line
from tracer.ir import Shape, Tensor, Value
from tracer.recording.journal import Restart, next_serial
from tracer.recording.trace import active_scope, current_scope, lacks_values

_PURPOSE = "the length of a slice, or of what a boolean mask selects,"
_MADE_ELSEWHERE = "the length of the slice or selection from {}"
_set_class = vars(object)["__class__"].__set__


class Bounded(TracedArray):
    def __init__(self, padded: Traced, extents: Extents) -> None:
        self.padded, self.extents = padded, extents
        self.buffer, self.writeable = padded.buffer, padded.writeable
        self.python_kind = PythonKind.ARRAY
        self.is_alone = False
        """Whether NumPy would have made a new array for it, of which there is no view yet."""
        self.scope, self.serial = current_scope(), next_serial()
        self._source = user_line()
        self.scope.trace.stand_ins.append(weakref.ref(self))

    @property
    def type(self) -> Tensor:  # type: ignore[override]
        return self.settled().type

    @property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        return self.settled().steps

    @property
    def dtype(self) -> DType:
        return self.padded.dtype

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def is_known(self) -> bool:
        return False

    @property
    def carries_derivative(self) -> bool:
        return self.padded.carries_derivative

    @property
    def is_c_ordered(self) -> bool:
        return self.padded.is_c_ordered

    @property
    def order(self) -> Order:
        return C_ORDER[self.ndim] if self.is_c_ordered else None

    @property
    def shape(self) -> Shape:
        """Only the user's code is ready for traced lengths."""
        return self.traced_shape() if _is_asked_by_the_user() else self.type.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.settled().shape = shape  # type: ignore[misc]

    @property
    def size(self) -> int:
        return self.traced_size() if _is_asked_by_the_user() else self.type.size

    def __len__(self) -> int:
        return self.extents[0].bound if is_fixed(self.extents[0]) else self.type.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return Traced.__array__(self if self.carries_derivative else self.settled(), dtype, copy)

    def __getattr__(self, name: str) -> Any:
        is_of_numpy = not name.startswith("_") and hasattr(np.ndarray, name)
        return Traced.__getattr__(self.settled() if is_of_numpy else self, name)

    def blank(self) -> NDArray | None:
        return self.settled().blank()

    def traced_shape(self) -> tuple[Any, ...]:
        return tuple([for_the_user(extent.length) for extent in self.extents])

    def traced_size(self) -> Any:
        return for_the_user(lengths.product(x.length for x in self.extents))

    def viewed(self, view: Traced, extents: Sequence[Extent]) -> Traced:
        """For a view of the padded array."""
        self._share()
        return with_extents(view, extents)

    def _share(self) -> None:
        if self.is_alone and not all(map(is_fixed, self.extents[1:])):
            self.buffer.order = None  # NumPy's array has no gaps between its rows
        self.is_alone = False

    def settled(self) -> Traced:
        """Become a plain traced array."""
        if active_scope() is None:
            self.padded.read_or_refuse()
        scope = current_scope()
        trace = scope.trace
        if trace.trials and self.serial < trace.constructs[0].serial and self._can_settle():
            raise Restart(trace.constructs[0], self.settled)
        is_here = self._source == user_line()
        plain, purpose = self.padded, _PURPOSE if is_here else _MADE_ELSEWHERE.format(self._source)
        for axis, extent in enumerate(self.extents):
            if not is_fixed(extent):
                plain = _compacted(plain, axis, extent, purpose)
        if self.is_alone and scope is self.scope and not self.buffer.has_possible_aliases:
            plain = _owning(plain, self.order, purpose)
        else:
            self._share()
        _set_class(self, TracedArray)
        vars(self).clear()
        vars(self).update(vars(plain))
        return self

    def _can_settle(self) -> bool:
        values = (x for extent in self.extents for x in _defining(extent) if isinstance(x, Value))
        return all(map(current_scope().trace.can_compute, values))

    def _shown(self, show: Callable[[Any], str]) -> str:
        if active_scope() and (current_scope().trace.trials or self._can_settle()):
            return self.settled()._shown(show)
        sizes = (f"{'' if is_fixed(x) else 'up to '}{x.bound}" for x in self.extents)
        return f"Traced<{self.dtype}[{', '.join(sizes)}]>"


def _is_asked_by_the_user() -> bool:
    return active_scope() is not None and treatment_of(sys._getframe(2).f_globals).is_intercepted


def _defining(extent: Extent) -> list[Index]:
    if isinstance(extent, Selection):
        return [extent.mask]
    return [extent.offset, extent.length, extent.step]


def _computed(x: Index, purpose: str) -> NDArray:
    return current_scope().trace.compute(x, purpose) if isinstance(x, Value) else np.array(x)


def _compacted(padded: Traced, axis: int, extent: Extent, purpose: str) -> Traced:
    """The view of `padded` without the padding along `axis`."""
    found = [_computed(x, purpose) for x in _defining(extent)]
    if isinstance(extent, Run):
        offset, length, step = map(int, found)
        return window_of(padded, {axis: Span(offset, length, step) if length else Span(0, 0)})
    positions = np.flatnonzero(found[0])
    shape = ops.replaced(padded.shape, axis, len(positions))
    index = current_scope().trace.inputs.capture(positions)
    return padded.through(views.Take(axis, positions, index), shape)


def _owning(view: Traced, order: Order, purpose: str) -> Traced:
    """A copy. One that has no derivative becomes known, so that any library can take it."""
    if not view.is_known and (lacks_values() or view.carries_derivative):
        return fresh_in_order(view.read(), order)
    copy: Traced = adopted(np.array(view.concrete(purpose), order="C"))
    copy.buffer.order = order
    return copy


def window_of(a: Traced, spans: dict[int, Span]) -> Traced:
    every = tuple([spans.get(axis) or Span(0, size) for axis, size in enumerate(a.shape)])
    window = Window(every, C_ORDER[a.ndim])
    return a.through(window, window.shape)


def as_number(length: Index) -> Any:
    """Equal lengths are one object, so that `a.shape == b.shape` needs no value."""
    if not isinstance(length, Value):
        return length
    trace = current_scope().trace
    known = trace.lengths.get(key := trace.numbering.leader(length))
    if known is None or not known.buffer.is_in_scope:
        known = trace.lengths[key] = scalar(length, PythonKind.NUMBER)
    return known


def for_the_user(length: Index) -> Any:
    """A real `int` wherever it can be computed, since any library or cache may get it."""
    if isinstance(length, Value) and not lacks_values():
        return int(current_scope().trace.compute(length, _PURPOSE, may_warn=False))
    return as_number(length)


def is_bounded(x: object) -> bool:
    return type(x) is Bounded


def may_vary(x: Value) -> bool:
    """Whether a shape that depends on `x` is better left open than computed now."""
    trace = current_scope().trace
    if trace.is_eager and not lacks_values():
        return False
    return not (trace.values.is_host_only(x) and trace.can_compute(x))


def extents_of(x: Any) -> Extents:
    """Of a stand-in, or a Python number."""
    if isinstance(x, Bounded):
        return x.extents
    return tuple(map(fixed, x.shape)) if isinstance(x, Traced) else ()


def padded_of(x: Any) -> Any:
    return x.padded if isinstance(x, Bounded) else x


def with_extents(padded: Traced, extents: Sequence[Extent]) -> Traced:
    """The part of `padded` that `extents` describe, which shares its memory."""
    extents = [extent if extent.bound else fixed(0) for extent in extents]
    return padded if all(map(is_fixed, extents)) else Bounded(padded, tuple(extents))


def view_of(a: Traced, view: Traced, extents: Sequence[Extent]) -> Traced:
    return a.viewed(view, extents) if isinstance(a, Bounded) else with_extents(view, extents)


def new_array(value: Value, extents: Sequence[Extent], order: Order) -> Traced:
    """A new result, as `array_or_scalar` makes one."""
    return as_new(array_or_scalar(value, order), extents)


def as_new(padded: Any, extents: Sequence[Extent]) -> Traced:
    """For a padded array that nothing else holds."""
    result = with_extents(padded, extents)
    if isinstance(result, Bounded):
        result.is_alone = True
    return result


def like(a: Traced, value: Value) -> Traced:
    """A new array with the shape and the memory order of `a`."""
    return new_array(value, extents_of(a), a.order)


def filled(a: Traced, filler: Any) -> Value:
    """The padded contents of `a`, with `filler` for padding."""
    return with_padding(padded_of(a).read(), extents_of(a), filler)
