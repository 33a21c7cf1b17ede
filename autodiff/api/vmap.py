"""`vmap`: a function over a batch axis of its arguments."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from autodiff.api.arguments import Function, private_copy
from lowering.passes.batching import batch
from lowering.runtime.staging import run_transform
from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS
from tracer.arrays.conversion import as_array, python_kind_of
from tracer.arrays.layout import C_ORDER
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import array_or_scalar, fresh
from tracer.base import trees
from tracer.base.errors import message_at
from tracer.base.transformed import result_of
from tracer.frontend.interception import run_traced
from tracer.ir import Tensor, Value
from tracer.recording.trace import current_scope


def _axes_of_leaves(in_axes: Any, structure: trees.Structure) -> list[int | None]:
    """`in_axes` may stop short of the leaves: an axis stands for all that is below it."""
    if in_axes is None or hasattr(in_axes, "__index__"):
        return [in_axes] * len(trees.leaves_like(structure, None))
    if structure is None:
        raise ValueError(f"expected an axis or None for an array, not {in_axes!r}")
    shallow = structure._replace(children=(None,) * len(structure.children))
    pairs = zip(trees.leaves_like(shallow, in_axes), structure.children, strict=True)
    return [axis for pair in pairs for axis in _axes_of_leaves(*pair)]


def _stacks(leaves: list[Any], structure: trees.Structure, in_axes: Any) -> dict[int, Value]:
    """The mapped leaves, with their batch axes first."""
    try:
        axes = _axes_of_leaves(in_axes, structure)
    except ValueError as error:
        raise ValueError(
            message_at(f"`in_axes` does not fit the arguments: {error}.", "")
        ) from None
    stacks = {}
    for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is None or not python_kind_of(leaf):
            continue
        if not leaf.ndim:
            raise ValueError(
                message_at("a scalar cannot be mapped over.", "Give None in `in_axes`.")
            )
        stacks[i] = ops.moved_axis(leaf.read(), normalize_axis_index(axis, leaf.ndim), 0)
    sizes = sorted({x.shape[0] for x in stacks.values()})
    if len(sizes) != 1:
        cause = f"`vmap` needs mapped axes of one size, but their sizes are {sizes}."
        raise ValueError(
            message_at(cause, "Give None in `in_axes` for an argument that is shared.")
        )
    return stacks


def vmap(f: Function, in_axes: Any = 0) -> Function:
    """`f` over a batch axis of its arguments. The results are stacked on their first axis.

    `in_axes` is an axis, None for an argument that is shared, or a tree of those that follows
    the positional arguments. Keyword arguments are shared. `f` sees private copies.
    """

    @result_of(vmap, f, in_axes)
    def batched(*args: Any, **kwargs: Any) -> Any:
        def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            leaves, structure = trees.flatten(private_copy(args))
            stacks = _stacks(leaves, structure, in_axes)
            with current_scope().nested() as scope:
                for i, stack in stacks.items():
                    item = scope.stand_in(stack, Tensor(stack.shape[1:], stack.dtype))
                    leaves[i] = array_or_scalar(item, C_ORDER[item.ndim])
                result = run_traced(f, *trees.unflatten(structure, leaves), **private_copy(kwargs))
                result_tree, values = ResultTree.of(trees.map_leaves(_number_as_array, result))
            results = batch.emit(*stacks.values(), regions=(scope.finish(values),))
            return result_tree.unpack(results, lambda stack, _: fresh(stack))

        return run_transform(run, batched, (args, kwargs))

    return batched


def _number_as_array(leaf: Any) -> Any:
    return as_array(leaf) if type(leaf) in PYTHON_NUMBERS else leaf
