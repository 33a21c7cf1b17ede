"""Stand-ins that may be one object in Python, where a compiled loop or branch has made copies.

A write reaches them all through their memory. `a.shape = ...` changes the object instead, and no
address tells a second name from a view. So a twin cannot be used until its own shape is set.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any, NoReturn

from tracer.arrays.addresses import may_coincide, rule_out_aliases
from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import TracedArray
from tracer.base.errors import MergeError
from tracer.base.source import user_line
from tracer.ir import Shape, Tensor
from tracer.recording.journal import CannotRoll, changed_while_listed
from tracer.recording.trace import active_scope, active_trial, current_scope

_WAY_OUT = "Write `a = a.reshape(...)` in place of `a.shape = ...`."


class _InDoubt(Buffer):
    """Takes the place of a twin's buffer, whose other arrays stay as they are."""

    def __init__(self, original: Buffer) -> None:
        super().__init__(original.contents, original.order, original.owner)
        self.original, self._aliased_write = original, user_line()

    def refuse(self, value: object = None) -> NoReturn:
        cause = f"this may or may not be the array whose shape was set at {self._aliased_write}."
        raise MergeError.at_line(cause, _WAY_OUT)

    known = read = store = refuse


class _TypeInDoubt(Tensor):
    """A twin's type. Its size and dtype are certain."""

    buffer: _InDoubt

    @property
    def shape(self) -> Shape:
        self.buffer.refuse()

    @property
    def size(self) -> int:
        return Tensor(*self).size


def has_two_shapes(x: Any) -> bool:
    return issubclass(type(x), TracedArray) and type(x.type) is _TypeInDoubt


def set_shape(array: TracedArray, shape: Shape) -> None:
    own = array.buffer.original if isinstance(array.buffer, _InDoubt) else array.buffer
    if (trial := active_trial()) and trial.predates(own):
        raise CannotRoll("it sets the shape of an array from outside")
    array.buffer, array.type = own, Tensor(*array.type)
    reshaped = array.reshape(shape, copy=False)
    if reshaped.shape != array.shape and active_scope():
        _doubt_twins(array)
    array.rebind(reshaped.buffer, reshaped.type, reshaped.steps)


def _doubt_twins(array: TracedArray) -> None:
    buffer, trials = array.buffer, current_scope().trace.trials
    if buffer.has_possible_aliases or buffer.needs_addresses:
        rule_out_aliases(buffer)
    related = buffer.possible_aliases()
    if any(not related.isdisjoint(trial.listed.buffers) for trial in trials):
        raise changed_while_listed()
    if buffer.may_be_captured:
        cause = "after a compiled branch or loop, this may be a captured ndarray."
        raise MergeError.at_line(cause, _WAY_OUT)
    others = related if buffer.may_alias_itself else related - {buffer}
    for twin in may_coincide(array, list(_alike(array, others)) if others else []):
        if any(t.predates(twin.buffer) or twin.buffer in t.carried_buffers for t in trials):
            raise CannotRoll("it sets the shape of what may be an array from outside")
        type = _TypeInDoubt(*twin.type)
        type.buffer = _InDoubt(twin.buffer)
        twin.rebind(type.buffer, type, twin.steps)


def _alike(array: TracedArray, buffers: set[Buffer]) -> Iterator[TracedArray]:
    trace = current_scope().trace
    # The rows of a list may be millions, so the trace keeps no record of them.
    may_be_a_row = trace.has_rows and any(x.type.shape[1:] == array.shape for x in buffers)
    alive: list[Any] = gc.get_objects() if may_be_a_row else [x() for x in trace.stand_ins]
    for x in alive:
        is_other = issubclass(type(x), TracedArray) and x is not array
        if is_other and x.buffer in buffers and x.type == array.type:
            yield x
