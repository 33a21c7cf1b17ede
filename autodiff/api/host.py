"""Foreign code as a part of a program."""

from __future__ import annotations

import dis
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS
from tracer.arrays.conversion import python_kind_of
from tracer.arrays.result_tree import ResultTree, Slot
from tracer.arrays.traced import Traced, array_or_scalar
from tracer.base import dtypes, trees
from tracer.base.bytecode import code_within
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError, TracingTypeError
from tracer.base.source import Source, user_line
from tracer.control.syntax.sources import as_written
from tracer.frontend.wrappers import original
from tracer.ir import Tensor, Value, outside_builders
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import Trace, active_scope, active_trial


def host_call(fn: Callable[..., Any], *args: Any, like: Any) -> Any:
    """`fn(*args)` on real ndarrays, when the program runs.

    `like` is a tree with the shapes and dtypes of the result. The call has no derivative: give it
    one with `custom_adjoint`.
    """
    leaves, structure = trees.flatten(like)
    types = tuple(_type_of(leaf) for leaf in leaves if leaf is not None)
    fn, source = original(fn), user_line()

    def results_for(arguments: Any) -> list[NDArray]:
        with outside_builders():
            return _conformed(fn(*arguments), like, types, source)

    def as_tree(results: Sequence[Any]) -> Any:
        remaining = iter(results)
        return trees.unflatten(structure, [x if x is None else next(remaining) for x in leaves])

    if (scope := active_scope()) is None:
        return as_tree([y[()] for y in results_for(trees.map_leaves(_on_host, args))])
    trace, (arguments, operands) = scope.trace, ResultTree.of(args)

    def function(*arrays: NDArray) -> list[NDArray]:
        return results_for(arguments.unpack(arrays, _private_copy))

    if can_call_now(trace, operands):
        trace.flush_output()
        arrays = function(*(trace.compute(x, "`host_call`", may_warn=False) for x in operands))
        results: Sequence[Value] = [
            ops.no_rule(trace.inputs.add(y), *operands, what="`host_call`") for y in arrays
        ]
    else:
        fn = _with_present_closure(fn)
        handle = trace.inputs.add(ops.handle_for(function))
        results = ops.host_call.emit(handle, *operands, types=types)
    return as_tree([array_or_scalar(y, tuple(range(y.ndim))) for y in results])


def can_call_now(trace: Trace, operands: Sequence[Value]) -> bool:
    """Then `fn` sees objects as they are at this line, and an `except` can catch its errors."""
    is_on_host = all(type(array) is np.ndarray for array in trace.inputs.arrays.values())
    runs_once = trace.has_all_values and not (trace.trials or trace.is_reused)
    return is_on_host and runs_once and all(map(trace.can_compute, operands))


def _type_of(leaf: Any) -> Tensor:
    example = np.asarray(leaf) if type(leaf) in PYTHON_NUMBERS else leaf
    if not (hasattr(example, "shape") and hasattr(example, "dtype")) or isinstance(leaf, type):
        raise TracingTypeError.at_line(
            f"`like` holds {leaf!r}, which has no shape and dtype.",
            "Give an example of each result, such as `np.empty((3, 2))` or `0.0`.",
        )
    return Tensor(tuple(map(int, example.shape)), dtypes.supported(np.dtype(example.dtype)))


def _on_host(leaf: Any) -> Any:
    python_kind = python_kind_of(leaf)
    return leaf if python_kind is None else python_kind.given_to(np.array(leaf))


def _private_copy(array: NDArray, slot: Slot) -> Any:
    """`fn` may write into it or keep it, and XLA's memory is only lent."""
    return slot.python_kind.given_to(np.array(array))


def _conformed(result: Any, like: Any, types: Sequence[Tensor], source: Source) -> list[NDArray]:
    def refuse(cause: str) -> TracingTypeError:
        way_out = "Make `like` agree with what it returns."
        return TracingTypeError.at_line(f"the function of `host_call` {cause}.", way_out, source)

    def matched(found: Any, wanted: Any) -> list[Any]:
        if isinstance(wanted, dict) and isinstance(found, dict) and found.keys() == wanted.keys():
            return [y for key in wanted for y in matched(found[key], wanted[key])]
        if isinstance(wanted, (tuple, list)) and isinstance(found, (tuple, list)):
            if len(found) != len(wanted):
                raise refuse(f"returns {len(found)} results, and `like` has {len(wanted)}")
            return [y for pair in zip(found, wanted, strict=True) for y in matched(*pair)]
        leaves, structure = trees.flatten(wanted)
        if structure is None:
            return [] if wanted is None else [found]
        own, own_structure = trees.flatten(found)
        if own_structure != structure:
            raise refuse(f"returns a `{type(found).__name__}` that is not built as `like` is")
        return [y for y, x in zip(own, leaves, strict=True) if x is not None]

    arrays = list(map(np.asarray, matched(result, like)))
    for y, (shape, dtype) in zip(arrays, types, strict=True):
        if y.shape != shape or not np.can_cast(y.dtype, dtype, "same_kind"):
            raise refuse(f"returns {y.dtype} of shape {y.shape}, not {dtype} of shape {shape}")
    return [np.array(y, type.dtype, order="C") for y, type in zip(arrays, types, strict=True)]


def _with_present_closure(fn: Any) -> Any:
    """`fn` with its variables as they are now. By the time that it runs, a loop has moved on."""
    if type(fn) is not FunctionType or not (fn := as_written(fn)).__closure__:
        return fn
    instructions = (i for code in code_within(fn.__code__) for i in dis.get_instructions(code))
    assigned = {i.argval for i in instructions if i.opname == "STORE_DEREF"}
    cells = tuple(
        cell if name in assigned else _frozen(cell, name)
        for cell, name in zip(fn.__closure__, fn.__code__.co_freevars, strict=True)
    )
    copy = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    copy.__kwdefaults__ = fn.__kwdefaults__
    return copy


def _frozen(cell: CellType, name: str) -> CellType:
    try:
        x = original(cell.cell_contents)
    except ValueError:  # it is empty
        return cell
    if not isinstance(x, Traced):
        return CellType(x)
    if x.is_known:
        return CellType(x.given(x.known().copy()))
    cause = f"the function of `host_call` uses the traced `{name}` from around it"
    way_out = "Pass it as an argument of `host_call`."
    if active_trial():
        raise CannotRoll(cause, way_out)
    raise TracingError.at_line(f"{cause}.", way_out)
