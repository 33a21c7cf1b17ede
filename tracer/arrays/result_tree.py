"""Take the arrays out of a function's result, and later put others in their places."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tracer.arrays.base import PYTHON_NUMBERS, PythonKind
from tracer.arrays.conversion import as_operand, python_kind_of
from tracer.arrays.layout import Order
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.ir import Value


class Unchanged:
    """Marks a leaf of a result that is returned as it is, even if it is an array."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf


class Slot(NamedTuple):
    """The place of an array in a result, and what kind of object it was."""

    python_kind: PythonKind
    order: Order


def _as_traced(value: Value, slot: Slot) -> Traced:
    return stand_in_for(value, *slot)


class ResultTree(NamedTuple):
    structure: trees.Structure
    leaves: list[Any]
    """A `Slot` in place of each array; other leaves are unchanged."""

    @classmethod
    def of(cls, tree: Any) -> tuple[ResultTree, list[Value]]:
        leaves, structure = trees.flatten(tree)
        values = []
        for i, leaf in enumerate(leaves):
            python_kind = python_kind_of(leaf)
            if python_kind is None:
                leaves[i] = leaf.leaf if type(leaf) is Unchanged else leaf
                continue
            operand = as_operand(leaf)
            if type(operand) not in PYTHON_NUMBERS:
                leaves[i] = Slot(python_kind, operand.order)
                values.append(operand.read())
        return cls(structure, leaves), values

    def unpack(self, arrays: Iterable[Any], wrap: Callable[[Any, Slot], Any] = _as_traced) -> Any:
        remaining = iter(arrays)
        if self.structure is None and type(only := self.leaves[0]) is Slot:
            return wrap(next(remaining), only)
        leaves = [wrap(next(remaining), x) if type(x) is Slot else x for x in self.leaves]
        return trees.unflatten(self.structure, leaves)

    def for_derivatives(self, values: Sequence[Value]) -> ResultTree:
        """The same containers, with a slot where `values` are floats, and None for all else."""
        remaining = iter(values)
        leaves: list[Any] = []
        for x in self.leaves:
            if type(x) is Slot and dtypes.is_inexact(next(remaining).dtype):
                leaves.append(
                    x._replace(python_kind=PythonKind.SCALAR)
                    if x.python_kind is PythonKind.NUMBER
                    else x
                )
            else:
                leaves.append(None)
        return ResultTree(self.structure, leaves)

    def unpack_derivatives(self, values: Sequence[Value]) -> Any:
        floats = [value for value in values if dtypes.is_inexact(value.dtype)]
        return self.for_derivatives(values).unpack(floats)
