"""The variables that a loop carries or a branch merges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.layout import Order
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.ir import Tensor, Value
from tracer.recording.journal import CannotRoll

UNBOUND: Any = type("Unbound", (), {})()


class UnstableState(CannotRoll):
    """The body changes the type or structure of a loop's state. Peeling a trip or two may help."""


class Variables(NamedTuple):
    """The variables that a block assigns, accessed through their closure cells."""

    cells: dict[str, CellType]
    live: Sequence[str]
    """The names of those that may be read after the block, or in the next iteration."""

    @classmethod
    def of(cls, assigned: Callable[[], Any], live: Callable[[], Any]) -> Variables:
        """Take the variables from the closures of two lambdas that capture them."""
        cells = zip(assigned.__code__.co_freevars, assigned.__closure__ or (), strict=True)
        return cls(dict(cells), live.__code__.co_freevars)

    def read(self) -> dict[str, Any]:
        return {name: _contents(cell) for name, cell in self.cells.items()}

    def write(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self.cells[name].cell_contents = value
            if value is UNBOUND:
                del self.cells[name].cell_contents


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def is_same(a: Any, b: Any) -> bool:
    is_plain = type(a) is type(b) and (
        type(a) in (*PYTHON_NUMBERS, str) or issubclass(type(a), np.generic)
    )
    return a is b or (is_plain and repr(a) == repr(b))


def aligned(name: str, a: Any, b: Any) -> tuple[list[Any], list[Any], trees.Structure]:
    """The leaves of two values of one variable. An unbound one takes the other's structure."""
    (left, first), (right, second) = trees.flatten(a), trees.flatten(b)
    if a is UNBOUND:
        return [UNBOUND] * len(right), right, second
    if b is UNBOUND:
        return left, [UNBOUND] * len(left), first
    if first != second:
        raise UnstableState(f"{shown(name)} changes its structure")
    return left, right, first


def is_mutable_container(x: Any) -> bool:
    return trees.flatten(x)[1] is not None and not isinstance(x, tuple)


def require_unshared(values: dict[str, Any]) -> None:
    """Abort if two variables hold one container: merging would give each a separate copy."""
    shared = [id(x) for x in values.values() if is_mutable_container(x)]
    if len(set(shared)) < len(shared):
        raise CannotRoll("two of its variables hold the same container")


def shown(name: str) -> str:
    return "the result" if name.startswith("_ad_") else f"`{name}`"


class CarriedType(NamedTuple):
    """The type of one leaf of a loop-carried or merged variable."""

    type: Tensor
    python_kind: PythonKind
    order: Order

    @classmethod
    def of(cls, name: str, leaf: Any) -> CarriedType:
        if type(leaf) not in PYTHON_NUMBERS and not isinstance(
            leaf, (ArrayLike, np.ndarray, np.generic)
        ):
            raise UnstableState(f"{shown(name)} is a `{type(leaf).__name__}` that varies")
        if isinstance(leaf, ArrayLike):
            return cls(leaf.type, leaf.python_kind, leaf.as_traced().order)
        array = as_array(leaf)
        python_kind = PythonKind.ARRAY if isinstance(leaf, np.ndarray) else PythonKind.SCALAR
        return cls(
            array.type,
            PythonKind.NUMBER if type(leaf) in PYTHON_NUMBERS else python_kind,
            array.order,
        )

    def joined(self, name: str, other: CarriedType) -> CarriedType:
        """The common type of both. Only a Python number may be promoted, as in NumPy."""
        types = self, other
        strong = {
            carried.type.dtype for carried in types if carried.python_kind is not PythonKind.NUMBER
        }
        samples = [
            k.type.dtype.type(0).item()
            if k.python_kind is PythonKind.NUMBER
            else k.type.dtype.type(0)
            for k in types
        ]
        dtype = result_type(*samples) if self.type.dtype != other.type.dtype else self.type.dtype
        if self.type.shape != other.type.shape or strong - {dtype}:
            raise UnstableState(f"{shown(name)} is both a {self.type} and a {other.type}")
        python_kind = (
            self.python_kind if self.python_kind is other.python_kind else PythonKind.SCALAR
        )
        return CarriedType(
            Tensor(self.type.shape, dtype),
            python_kind,
            self.order if self.order == other.order else None,
        )

    def value_of(self, leaf: Any) -> Value:
        if leaf is UNBOUND:
            return ops.full(self.type.shape, 0, self.type.dtype)
        return as_value(leaf, dtypes.supported(self.type.dtype))

    def holding(self, value: Value) -> Traced:
        return stand_in_for(value, self.python_kind, self.order)


def buffer_of(leaf: Any) -> Buffer | None:
    return (
        leaf.buffer if isinstance(leaf, Traced) and leaf.python_kind is PythonKind.ARRAY else None
    )


def _is_from_outside(leaf: Any) -> bool:
    buffer = buffer_of(leaf)
    return type(leaf) is np.ndarray or (buffer is not None and buffer.is_borrowed)


def note_aliases(results: Sequence[Traced], candidates: Sequence[Sequence[Any]]) -> None:
    """Note that each result may alias its candidates: in Python it is one of them, not a copy."""
    first_taker: dict[Buffer, Buffer] = {}
    for result, leaves in zip(results, candidates, strict=True):
        if any(map(_is_from_outside, leaves)):
            result.writeable = False  # a write would not reach the captured ndarray
        for buffer in filter(None, map(buffer_of, leaves)):
            buffer.may_alias(result.buffer)
            if first_taker.setdefault(buffer, result.buffer) is not result.buffer:
                first_taker[buffer].may_alias(result.buffer)
