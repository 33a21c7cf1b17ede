"""A transform's arguments, seeds and tangents: from the caller's trees to IR values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.api.markers import Const
from lowering.runtime.device_array import is_on_device
from tracer import ops
from tracer.arrays.conversion import argument, as_array, python_kind_of
from tracer.arrays.layout import C_ORDER
from tracer.arrays.result_tree import ResultTree, Slot
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.base.errors import TracingTypeError, message_at
from tracer.ir import Value
from tracer.recording.trace import current_scope

Function = Callable[..., Any]


def any_on_device(tree: Any) -> bool:
    return any(map(is_on_device, trees.flatten(tree)[0]))


def is_float(leaf: Any) -> bool:
    """Whether a leaf, traced or not, can have a gradient."""
    return bool(python_kind_of(leaf)) and dtypes.is_inexact(
        dtypes.native(getattr(leaf, "dtype", dtypes.float64))
    )


def is_differentiable(leaf: Any) -> bool:
    return isinstance(leaf, Traced) and dtypes.is_inexact(leaf.dtype)


def private_copy(tree: Any) -> Any:
    """`tree` as run-time values that the function may write into, with every `Const` unwrapped."""
    leaves, structure = trees.flatten(tree, stop_at=Const)
    copies = (private_copy(x.val) if isinstance(x, Const) else argument(x) for x in leaves)
    return trees.unflatten(structure, copies)


def distinct(x: Value) -> Value:
    """A new value equal to `x`, which can be told from other uses of `x`."""
    return ops.reshape(x, shape=x.shape)


class Variables:
    """Private copies of a call's arguments, and which of their leaves are differentiated."""

    def __init__(self, args: tuple[Any, ...], *, may_be_empty: bool = False) -> None:
        leaves, self.structure = trees.flatten(args, stop_at=Const)
        self.leaves = [private_copy(x) if isinstance(x, Const) else argument(x) for x in leaves]
        self.places = [
            i
            for i, (given, copy) in enumerate(zip(leaves, self.leaves, strict=True))
            if not isinstance(given, Const) and is_differentiable(copy)
        ]
        if not self.places and not may_be_empty:
            raise TracingTypeError.at_line(
                "there is nothing to differentiate: no argument holds a float or a float array.",
                "Write `5.0` for `5`, `x.astype(float)`, or `x.to_numpy()` for labelled data; keep "
                "parameters in tuples, lists, dictionaries or dataclasses, and leave out `Const`.",
            )
        self.values = [self.leaves[i].read() for i in self.places]

    def arguments(self, values: Sequence[Value]) -> Any:
        """The arguments, with `values` for the variables."""
        leaves, shardings = list(self.leaves), current_scope().trace.inputs.shardings
        for old, new in zip(self.values, values, strict=True):
            if old in shardings and old.type == new.type:
                shardings[new] = shardings[old]
        for i, value in zip(self.places, values, strict=True):
            leaves[i] = stand_in_for(value, leaves[i].python_kind, leaves[i].order)
        return trees.unflatten(self.structure, leaves)

    def result_tree(self) -> ResultTree:
        """The arguments' containers, with a slot for each variable and None for all else."""
        leaves: list[Any] = [None] * len(self.leaves)
        for i in self.places:
            leaves[i] = Slot(self.leaves[i].python_kind, C_ORDER[self.leaves[i].ndim])
        return ResultTree(self.structure, leaves).for_derivatives(self.values)


def matched(
    given: Any,
    result_tree: ResultTree,
    like: Sequence[Value],
    what: str,
    *,
    real_part_suffices: bool = True,
) -> list[Value | None]:
    """What `given` holds for each slot of `result_tree`, in the type of its value in `like`."""
    try:
        leaves = trees.leaves_like(result_tree.structure, given)
    except ValueError as error:
        raise ValueError(message_at(f"{what} has the wrong structure: {error}.", "")) from None
    found = [d for d, place in zip(leaves, result_tree.leaves, strict=True) if type(place) is Slot]
    values: list[Value | None] = []
    for d, x in zip(found, like, strict=True):
        if d is None or not dtypes.is_inexact(x.dtype):
            values.append(None)
            continue
        value = as_array(argument(d)).read()
        if value.shape != x.shape:
            raise ValueError(message_at(f"{what} has the shape {value.shape}, not {x.shape}.", ""))
        if value.kind == "c" and x.kind != "c" and not real_part_suffices:
            raise ValueError(message_at(f"{what} is complex, but belongs to a real value.", ""))
        values.append(ops.cast(value, x.dtype))
    return values


def or_zeros(given: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    return [ops.zeros_like(x) if d is None else d for d, x in zip(given, like, strict=True)]
