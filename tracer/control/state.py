"""The variables of a block, and the arrays and numbers that a loop carries or a branch merges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, PythonKind
from tracer.arrays.bounded import is_bounded, padded_of
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.integrality import is_integral
from tracer.arrays.layout import Order
from tracer.arrays.merged import MergedScalar, Variant, tag_among, variants_of
from tracer.arrays.traced import Traced, fresh_in_order
from tracer.arrays.twins import has_two_shapes
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.places import UNBOUND, Cell, Place
from tracer.control import resizing
from tracer.control.resizing import Room
from tracer.ir import Tensor, Value
from tracer.recording.journal import UnstableState
from tracer.recording.trace import active_trial

_TAG = Tensor((), dtypes.int32)
_CONDITION = Tensor((), dtypes.bool_)


class Variables(NamedTuple):
    """The variables that a block assigns. Unlike other places, these are known beforehand."""

    cells: Sequence[Cell]
    live: Sequence[Cell]
    """Those that may be read after the block, or in the next iteration."""
    promises_purity: bool = False
    """Whether the block is a function that was given to a combinator."""

    @classmethod
    def of(cls, assigned: Callable[[], Any], live: Callable[[], Any]) -> Variables:
        return cls(cells_of(assigned), cells_of(live))


def cells_of(function: Callable[[], Any]) -> list[Cell]:
    """The variables that a lambda captures."""
    return list(map(Cell, function.__closure__ or (), function.__code__.co_freevars))


class CarriedType(NamedTuple):
    """The type of an array or a number that a loop carries or a branch merges."""

    type: Tensor
    python_kind: PythonKind
    order: Order
    variants: tuple[Variant, ...]
    """For a number, what it may be in Python."""
    rooms: tuple[Room, ...] = ()
    """For each axis, if any varies in length. `type` is then that of the padded array."""
    may_be_integral: bool = False
    """Whether a condition goes with it, for `Buffer.is_integral_if`."""

    @classmethod
    def of(cls, leaf: Any) -> CarriedType:
        if has_two_shapes(leaf):
            raise UnstableState("it passes on an array that may have been given a new shape")
        if isinstance(leaf, ArrayLike):
            array, python_kind = leaf.as_traced(), leaf.python_kind
        else:
            array = as_array(leaf)
            python_kind = PythonKind.ARRAY if isinstance(leaf, np.ndarray) else PythonKind.SCALAR
            python_kind = PythonKind.NUMBER if type(leaf) in PYTHON_NUMBERS else python_kind
        variants = () if python_kind is PythonKind.ARRAY else tuple(variants_of(leaf))
        return cls(array.type, python_kind, array.order, variants)

    @classmethod
    def of_any_length(cls, leaf: Any) -> CarriedType:
        """The same, but a bounded array stays one, and floats that may be integers stay so."""
        if is_bounded(leaf):
            return cls.of(padded_of(leaf))._with_rooms(resizing.rooms_for(leaf))
        has_condition = isinstance(leaf, Traced) and leaf.buffer.is_integral_if is not None
        return cls.of(leaf)._replace(may_be_integral=has_condition)

    def _with_rooms(self, rooms: tuple[Room, ...]) -> CarriedType:
        shape = tuple(room.capacity for room in rooms)
        return self._replace(type=Tensor(shape, self.type.dtype), rooms=rooms)

    def resized_to_join(self, other: CarriedType, place: Place, most_trips: int) -> CarriedType:
        """Like `joined`, but lengths may differ."""
        is_same = self.type.shape == other.type.shape and not (self.rooms or other.rooms)
        if is_same or self.type.ndim != other.type.ndim:
            return self.joined(other, place)
        mine, theirs = (k.rooms or map(Room, k.type.shape) for k in (self, other))
        rooms = tuple(a.joined(b, most_trips, place) for a, b in zip(mine, theirs, strict=True))
        return self._with_rooms(rooms).joined(other._with_rooms(rooms), place)._with_rooms(rooms)

    def joined(self, other: CarriedType, place: Place) -> CarriedType:
        """The common type of both. Only a Python number may be promoted, as in NumPy."""
        types = self, other
        strong = {k.type.dtype for k in types if k.python_kind is not PythonKind.NUMBER}
        samples = [k.python_kind.given_to(np.zeros((), k.type.dtype)) for k in types]
        dtype = result_type(*samples) if self.type.dtype != other.type.dtype else self.type.dtype
        if self.type.shape != other.type.shape or strong - {dtype}:
            raise UnstableState(f"{place} is both a {self.type} and a {other.type}")
        variants = [k.variants or (Variant(np.ndarray),) for k in types]
        is_alike = self.python_kind is other.python_kind
        is_array = is_alike and self.python_kind is PythonKind.ARRAY
        return CarriedType(
            Tensor(self.type.shape, dtype),
            self.python_kind if is_alike else PythonKind.SCALAR,
            self.order if self.order == other.order else None,
            () if is_array else tuple(dict.fromkeys([*variants[0], *variants[1]])),
            may_be_integral=self.may_be_integral or other.may_be_integral,
        )

    @property
    def types(self) -> list[Tensor]:
        """Of the IR values that stand for one such leaf."""
        lengths = [ops.COUNTER for room in self.rooms if room.varies]
        own = [self.type, _TAG] if len(self.variants) > 1 else [self.type, *lengths]
        return [*own, _CONDITION] if self.may_be_integral else own

    def values_of(self, leaf: Any) -> list[Value]:
        if leaf is UNBOUND:
            return [ops.full(type.shape, 0, type.dtype) for type in self.types]
        own = self._own_values(leaf)
        return [*own, is_integral(leaf)] if self.may_be_integral else own

    def _own_values(self, leaf: Any) -> list[Value]:
        if self.rooms:
            return resizing.taken_apart(leaf, self.type, self.rooms)
        value = as_value(leaf, dtypes.supported(self.type.dtype))
        return [value, tag_among(self.variants, leaf)] if len(self.variants) > 1 else [value]

    def on_host(self, arrays: Iterator[NDArray]) -> Any:
        """The real object for the next of `arrays`, which are the contents of those values."""
        array = np.array(next(arrays))
        tag = int(next(arrays)) if len(self.variants) > 1 else 0
        return self.variants[tag].given(array) if self.variants else array

    def holding(self, values: Iterator[Value]) -> Traced:
        """A stand-in for the next of `values`."""
        leaf = self._holding_own(values)
        if self.may_be_integral:
            padded_of(leaf).buffer.is_integral_if = next(values)
        return leaf

    def _holding_own(self, values: Iterator[Value]) -> Traced:
        if self.python_kind is PythonKind.ARRAY:
            array = fresh_in_order(next(values), self.order)
            return resizing.put_together(array, self.rooms, values) if self.rooms else array
        value = next(values)
        tag = next(values) if len(self.variants) > 1 else ops.constant(0, _TAG.dtype)
        return MergedScalar(value, self.python_kind, self.variants, tag)


def buffer_of(leaf: Any) -> Buffer | None:
    return (
        leaf.buffer if isinstance(leaf, Traced) and leaf.python_kind is PythonKind.ARRAY else None
    )


def possible_buffers(x: Any) -> set[Buffer]:
    """Those that `x` may be in Python. The sets of two arrays are equal or disjoint."""
    return buffer.possible_aliases() if (buffer := buffer_of(x)) else set()


def note_aliases(
    results: Sequence[Traced],
    candidates: Sequence[Sequence[Any]],
    position: Value | None = None,
) -> None:
    """Note that each result may alias its candidates: in Python it is one of them, not a copy.

    `position` tells which, if that is known. The last one stands for all later positions.
    """
    for result, leaves in zip(results, candidates, strict=True):
        if result.python_kind is not PythonKind.ARRAY:
            continue
        buffers = [buffer for buffer in map(buffer_of, leaves) if buffer]
        for leaf, buffer in zip(leaves, map(buffer_of, leaves), strict=True):
            host = buffer.contents if buffer and buffer.is_borrowed else leaf
            if type(host) is np.ndarray:
                result.buffer.may_alias_host(host)
            if buffer:
                result.buffer.inherit_host_aliases(buffer)
        are_whole = 0 < len(buffers) == len(leaves) and all(
            not x.steps and x.type == result.buffer.type for x in leaves
        )
        is_copy = are_whole and not is_bounded(result)
        if position is not None and is_copy and not active_trial():
            result.buffer.is_one_of(position, buffers)
        else:
            for buffer in buffers:
                buffer.may_alias(result.buffer)
