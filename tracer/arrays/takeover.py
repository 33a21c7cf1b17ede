"""Put a stand-in in place of a captured ndarray, so that it can take traced values.

That happens at the first such store. An array that has been a stand-in is taken over before the
function runs, so that a workspace works in every call as it did in the first.
"""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays import layout, views
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.buffer import Buffer, lender_of, stored_into_ndarray
from tracer.arrays.labels import unlabelled
from tracer.arrays.traced import Traced, TracedArray
from tracer.base import bytecode, dtypes
from tracer.base.dtypes import NDArray
from tracer.base.places import Local, Place
from tracer.base.reach import reachable
from tracer.base.source import treatment_of
from tracer.ir import Tensor
from tracer.recording.inputs import owner_of
from tracer.recording.journal import CannotRoll, Restart
from tracer.recording.trace import Scope, Trace, active_scope, current_scope, is_rewriting

_LONGEST_LIST = 256
"""A longer list is a log, which would cost each trace more than the one before."""


class _Former(NamedTuple):
    """Of an ndarray that was a stand-in once."""

    array: weakref.ref[NDArray]
    whole: weakref.ref[NDArray]
    steps: tuple[views.Step, ...]


_FORMER: dict[int, _Former] = {}


def remember(array: NDArray, whole: NDArray, steps: tuple[views.Step, ...]) -> None:
    key = id(array)
    reference = weakref.ref(array, lambda _: _FORMER.pop(key, None))
    _FORMER[key] = _Former(reference, weakref.ref(whole), steps)


def take_over_former(trace: Trace, *roots: Any) -> None:
    """Put stand-ins in place of the former ones that `roots` lead to."""
    trace.taken_over, trace.roots = [], roots
    found = [pair for pair in reachable(*roots) if type(pair[1]) is np.ndarray] if _FORMER else []
    # A write would be missed by a view that was made since, or through a place that cannot be set.
    shared = {id(owner_of(x)) for place, x in found if place is None or id(x) not in _FORMER}
    buffers: dict[int, Buffer] = {}
    stand_ins: dict[int, Traced] = {}
    for place, array in found:
        if place is None or id(owner_of(array)) in shared or not _is_as_it_was(array):
            continue
        if type(place.owner) is list and len(place.owner) > _LONGEST_LIST:
            continue
        _, whole, steps = _FORMER[id(array)]
        memory: Any = whole()
        if id(memory) not in buffers:
            buffers[id(memory)] = Buffer(memory, layout.order_of(memory), trace)
            buffers[id(memory)].memory = memory
        if id(array) not in stand_ins:
            tensor, writeable = Tensor(array.shape, array.dtype), array.flags.writeable
            stand_ins[id(array)] = TracedArray(
                buffers[id(memory)], tensor, PythonKind.ARRAY, steps, writeable
            )
        trace.taken_over.append((place, array, stand_ins[id(array)]))
        place.set(stand_ins[id(array)])


def _is_as_it_was(array: NDArray) -> bool:
    """Its shape may have been set since."""
    _, whole, steps = _FORMER[id(array)]
    memory = whole()
    if memory is None or memory is array:
        return memory is array
    return views.view(steps, memory).__array_interface__ == array.__array_interface__ | {
        "data": (array.ctypes.data, not memory.flags.writeable)
    }


def must_take_over(x: Any) -> bool:
    """Whether `x`, a value or an index of a store, is such that no ndarray can take it."""
    if type(x) in (tuple, list):
        return any(map(must_take_over, x))
    if type(x) is slice:
        return must_take_over((x.start, x.stop, x.step))
    x = unlabelled(x)
    if not isinstance(x, ArrayLike) or x.is_known or not (active_scope() and is_rewriting()):
        return False
    traced, trace = x.as_traced(), current_scope().trace
    return bool(trace.trials) or traced.carries_derivative or not trace.has_all_values


def taken_over(array: NDArray, made_in: Scope | None = None) -> Any:
    """The stand-in that replaces `array`, and its views, wherever the function can find them.

    If there can be none, `array` itself, which then takes what values it can. One that is known to
    be `made_in` a scope may also take that scope's batch, and the values of its trial.
    """
    scope = current_scope()
    trace, memory = scope.trace, _memory_of(array)
    if id(memory) not in trace.replaced:
        inner = itertools.takewhile(lambda outer: outer is not made_in, scope.outwards())
        if any(outer.is_batched for outer in inner) or not _can_replace(array, memory):
            return array
        if trace.trials and scope is not made_in:  # whose rollback would put the ndarray back
            raise Restart(trace.constructs[0], functools.partial(_replace_once, array))
        _replace(array)
    return stand_in_if_taken_over(array)


def stand_in_if_taken_over(x: Any) -> Any:
    memory = _memory_of(x) if type(x) is np.ndarray else None
    buffer = current_scope().trace.replaced.get(id(memory))
    return x if buffer is None or memory is None else _view_of(buffer, memory, x)


def _memory_of(array: NDArray) -> NDArray:
    lender = lender_of(array)
    return owner_of(array) if lender is None else lender.memory


def _can_replace(array: NDArray, memory: NDArray) -> bool:
    is_own = memory.base is None and layout.is_dense(memory) and array.flags.writeable
    is_float = memory.dtype in dtypes.KINDS and dtypes.is_inexact(memory.dtype)
    # Only NaN can show a reader that we have not found that its contents are stale.
    return is_own and (is_float or bool(lender_of(array))) and array.dtype == memory.dtype


def _holders(trace: Trace) -> Iterator[tuple[Place | None, Any]]:
    frames = [
        frame
        for frame in bytecode.traced_frames(outermost=True, innermost=sys._getframe())
        if treatment_of(frame.f_globals).is_blamed or bytecode.is_rewritten(frame.f_code)
    ]
    variables = [(Local(frame, name), x) for frame in frames for name, x in frame.f_locals.items()]
    yield from reachable(*trace.roots, *(x for _, x in variables))
    yield from variables


def _replace_once(array: NDArray) -> None:
    current_scope().trace.constructs[0].forget_tables()  # whose lists may hold the array
    trace, memory = current_scope().trace, _memory_of(array)
    if id(memory) in trace.replaced:
        return
    is_held = any(type(x) is np.ndarray and _memory_of(x) is memory for _, x in _holders(trace))
    if not (is_held or lender_of(array)):  # each trial would make another
        raise CannotRoll("it stores into an ndarray that it makes", "Copy that with `np.array`.")
    _replace(array)


def _replace(array: NDArray) -> None:
    trace, memory, lender = current_scope().trace, _memory_of(array), lender_of(array)
    found = [
        (p, x) for p, x in _holders(trace) if type(x) is np.ndarray and _memory_of(x) is memory
    ]
    if any(place is None or x.dtype != memory.dtype for place, x in found):
        raise stored_into_ndarray()
    buffer = lender.buffer if lender else Buffer(memory, layout.order_of(memory), trace)
    buffer.contents = contents = memory.copy("K")
    buffer.recall_loans()
    if not lender:
        buffer.memory = memory
    stand_ins = {id(x): _view_of(buffer, memory, x) for _, x in found}
    for place, x in found:
        assert place is not None and trace.taken_over is not None
        place.set(stand_ins[id(x)])
        if type(place) is not Local and not lender:
            trace.taken_over.append((place, x, stand_ins[id(x)]))
    trace.replaced[id(memory)], trace.inputs.stale[id(memory)] = buffer, memory
    if dtypes.is_inexact(memory.dtype):
        memory[...] = np.nan
    trace.on_exit.callback(np.copyto, memory, contents)


def _view_of(buffer: Buffer, memory: NDArray, array: NDArray) -> Traced:
    steps = views.steps_between(memory, array)
    tensor = Tensor(array.shape, array.dtype)
    return TracedArray(buffer, tensor, PythonKind.ARRAY, steps, array.flags.writeable)
