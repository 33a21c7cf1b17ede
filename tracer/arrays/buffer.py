"""The memory that an array and its views share."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays import layout
from tracer.arrays.layout import Order
from tracer.base.dtypes import NDArray
from tracer.base.errors import MergeError, TracingError
from tracer.base.source import Source, user_line
from tracer.ir import Node, Tensor, Value
from tracer.recording.inputs import owner_of, same_bits
from tracer.recording.journal import Contents, UnstableState, next_serial
from tracer.recording.trace import Scope, Trace, active_scope, active_trial, current_scope

_OF_ALIASES = "_possible_aliases", "_is_loosely_aliased", "has_untracked_alias"
_MOST_ALIASES = 8
"""A write costs an op for each."""


class Buffer:
    """Holds a real ndarray while its contents are known, and an IR value once they are not."""

    # Defaults for the rare cases, to keep the common one cheap.
    was_filled = False
    """Made by a function like `np.zeros`, so worth testing for a uniform value."""
    was_written = False
    memory: NDArray | None = None
    """The ndarray that gets the final contents, if they outlive the trace."""
    is_borrowed_item = False
    """Whether this is a copy of an array in a list, for the one at a traced position."""
    may_alias_itself = False
    """Whether two of its rows may be one array in Python, as in a list that has that twice."""
    lists_arrays = False
    """Whether this is a column of a table, with a copy of an array in each row."""
    copied_by: Node | None = None
    """The loop or branch that made this, where Python has one of the arrays that went into it."""
    addresses: Value | None = None
    """Of its elements. They are made only when a write needs them."""
    is_settled = False
    """Whether addresses have confirmed its possible aliases."""
    has_untracked_alias = False
    """Whether it has one that depends on an untracked memory order, which no address shows."""
    is_integral_if: Value | None = None
    """Whether Python has integers for these floats, if a traced value decides that."""
    on_read: Callable[[], None] | None = None
    """Emits a check, for a variable that may not have been set."""
    _loans: weakref.WeakSet[_Loan] | None = None
    _possible_aliases: tuple[Buffer, ...] = ()
    _choice: tuple[Value, Sequence[Buffer]] | None = None
    """In Python this is the buffer at that position, or the last if there are not so many."""
    _is_loosely_aliased = False
    """Whether it has a possible alias that no choice explains."""
    _host_aliases: tuple[tuple[NDArray, NDArray], ...] = ()
    """Each captured ndarray that this may be, with what it held when that was decided."""
    _aliased_write: Source | str | None = None

    def __init__(self, contents: Value | NDArray, order: Order, owner: Trace | None = None) -> None:
        self.contents = contents
        self.order = order
        self.serial = next_serial()
        self.owner = owner
        """The trace that allocated the ndarray. Only it may replace that by an IR value."""

    @property
    def type(self) -> Tensor:
        return Tensor(self.contents.shape, self.contents.dtype)

    @property
    def is_borrowed(self) -> bool:
        return self.owner is None and not isinstance(self.contents, Value)

    @property
    def is_in_scope(self) -> bool:
        return not isinstance(self.contents, Value) or is_in_scope(self.contents)

    def known(self) -> NDArray | None:
        self._require_no_aliased_write()
        return None if isinstance(self.contents, Value) else self.contents

    def read(self) -> Value:
        if self._aliased_write or self._host_aliases:
            self._require_no_aliased_write()
        if self.on_read:
            self.on_read()
        contents = self.contents
        if isinstance(contents, Value):
            if contents.scope is None or contents.scope is not active_scope():
                require_in_scope(contents)
            return contents
        trace = current_scope().trace
        if self.was_filled and contents.size:
            first = np.asarray(contents.flat[0])
            if same_bits(contents, first):
                return ops.broadcast_to(trace.inputs.capture(first), contents.shape)
        return trace.inputs.capture(contents)

    def snapshot(self) -> Value | NDArray:
        """Known contents are copied, as NumPy changes those in place, in `a.sort()` say."""
        return self.contents if isinstance(self.contents, Value) else self.contents.copy()

    def still_holds(self, snapshot: Value | NDArray) -> bool:
        if isinstance(self.contents, Value) or isinstance(snapshot, Value):
            return self.contents is snapshot
        return same_bits(self.contents, snapshot)

    def write(self, value: Value) -> None:
        """Write each possible alias too if a choice tells whether it is one, or else spoil it."""
        if self._possible_aliases and self._has_only_choices():
            self._write_through(value)
        elif self._possible_aliases or self.may_alias_itself:
            self._spoil_aliases()
        self.store(value)

    @property
    def needs_addresses(self) -> bool:
        """Whether `write` would spoil an alias, or miss one."""
        if self.may_alias_itself or self._host_aliases:
            return True
        return bool(self._possible_aliases) and not self._has_only_choices()

    def _has_only_choices(self) -> bool:
        related = self.possible_aliases()
        is_exact = len(related) <= _MOST_ALIASES and not any(
            x._is_loosely_aliased or x.is_borrowed or x._loans or x._aliased_write for x in related
        )
        positions = (x._choice[0] for x in related if x._choice)
        return is_exact and not active_trial() and all(map(is_in_scope, positions))

    def _write_through(self, value: Value) -> None:
        for other in sorted(self.possible_aliases() - {self}, key=lambda x: x.serial):
            if other.is_in_scope:
                are_one = ops.equal(self._identity(), other._identity())
                other.store(ops.select(ops.broadcast_to(are_one, value.shape), value, other.read()))

    def _identity(self) -> Value:
        """The position of the array that this is in Python, among those that it may be."""
        if self._choice:
            position, (*others, last) = self._choice
            identity = last._identity()
            for i, other in enumerate(others):
                identity = ops.select(ops.equal(position, i), other._identity(), identity)
            return identity
        return ops.integer(sum(x.serial < self.serial for x in self.possible_aliases()))

    def store(self, value: Value) -> None:
        """With no regard for possible aliases."""
        trace = current_scope().trace
        if trace.trials and trace.trials[-1].predates(self):
            trace.trials[-1].note_write(Contents(self, None))
        self.was_written = True
        if isinstance(self.contents, Value) or (self.owner is trace and not self._loans):
            self.contents = value
        elif trace.escapes.carries_derivative(value) or not trace.can_compute(value):
            raise stored_into_ndarray()
        else:
            self.contents[...] = trace.compute(value, "a store into a plain ndarray")

    def lend(self, view: NDArray, *, can_recall: bool = False) -> NDArray:
        """Hand out `view` of the known contents to untraced code.

        That code would miss a traced write, so such writes are refused while it holds the view.
        A loan to the user's own code can be recalled, by putting stand-ins in its places.
        """
        assert isinstance(self.contents, np.ndarray)
        loan = _Loan(view, Lender(self, self.contents) if can_recall else None)
        self._loans = self._loans or weakref.WeakSet()
        self._loans.add(loan)
        return np.asarray(loan).view(view.dtype)

    def recall_loans(self) -> None:
        self._loans = weakref.WeakSet(x for x in self._loans or () if x.lender is None)

    def may_alias(self, other: Buffer) -> None:
        """Note that NumPy may alias the two buffers: a write to one makes the other unreadable."""
        self._link(other)
        self._is_loosely_aliased = other._is_loosely_aliased = True

    def may_alias_untracked(self, other: Buffer) -> None:
        """The same, where it depends on a memory order that is not known."""
        self.may_alias(other)
        self.has_untracked_alias = True

    def overlaps(self, other: Buffer) -> None:
        """The same, where addresses have shown it. `other` may be this buffer."""
        if other is self:
            self.may_alias_itself = True
        else:
            self.may_alias(other)
            self.is_settled = other.is_settled = True

    def forget_aliases(self) -> None:
        self._possible_aliases, self._choice, self.is_settled = (), None, True
        self._is_loosely_aliased = self.may_alias_itself = False

    def is_one_of(self, position: Value, candidates: Sequence[Buffer]) -> None:
        """The same for a copy of one of some whole buffers, to which a write can be passed on."""
        self._choice = position, candidates
        for candidate in candidates:
            self._link(candidate)

    def _link(self, other: Buffer) -> None:
        for outermost in current_scope().trace.constructs[:1] if active_trial() else ():
            for x in self, other:
                before = {name: getattr(x, name) for name in _OF_ALIASES}
                outermost.undo.append(functools.partial(vars(x).update, before))
        self._possible_aliases += (other,)
        other._possible_aliases += (self,)
        self.is_settled = other.is_settled = False

    def may_alias_host(self, array: NDArray) -> None:
        """The same for a captured ndarray, whose writes show only in its contents."""
        self._host_aliases = (*self._host_aliases, (array, array.copy("K")))

    def inherit_host_aliases(self, other: Buffer) -> None:
        known = {id(array) for array, _ in self._host_aliases}
        self._host_aliases += tuple(x for x in other._host_aliases if id(x[0]) not in known)

    def forget_host_aliases(self) -> None:
        self._host_aliases = ()

    @property
    def is_readable(self) -> bool:
        if self._host_aliases and not all(same_bits(*pair) for pair in self._host_aliases):
            self._aliased_write = "a line before this"
        return not self._aliased_write

    @property
    def may_be_captured(self) -> bool:
        return bool(self._host_aliases)

    def may_be(self, array: NDArray) -> bool:
        return any(array is other for other, _ in self._host_aliases)

    @property
    def may_be_borrowed_item(self) -> bool:
        return any(buffer.is_borrowed_item for buffer in self.possible_aliases())

    @property
    def has_possible_aliases(self) -> bool:
        return bool(self._possible_aliases)

    def possible_aliases(self) -> set[Buffer]:
        """With this buffer itself."""
        related, pending = {self}, [self]
        while pending:
            found = set(pending.pop()._possible_aliases) - related
            related |= found
            pending += found
        return related

    def _spoil_aliases(self) -> None:
        for other in self.possible_aliases() - (set() if self.may_alias_itself else {self}):
            if (trial := active_trial()) and trial.predates(other) and other.is_in_scope:
                # A trip in Python may find that it has none.
                raise UnstableState(
                    "it writes into an array that may have another name", "Write into a copy."
                )
            other._aliased_write = user_line()

    def _require_no_aliased_write(self) -> None:
        if (self._aliased_write or self._host_aliases) and not self.is_readable:
            raise MergeError.at_line(
                f"this array may or may not see the write at {self._aliased_write}: whether the "
                "two are one depends on a traced branch or loop, or on an untracked memory order.",
                "Call `.copy()` on the array before writing into it or reshaping it.",
            )

    def blank(self) -> NDArray | None:
        """An uninitialised ndarray with this buffer's strides, or None if they are not known."""
        return None if self.order is None else layout.blank(self.type, self.order)


class InputBuffer(Buffer):
    """The buffer of an argument. A write to it must reach the caller's array, or be refused."""

    def __init__(self, parameter: Value, order: Order, target: Any) -> None:
        super().__init__(parameter, order)
        self._parameter = parameter
        self.target = target
        """The runtime's handle for the caller's array."""
        current_scope().trace.inputs.buffers.append(self)

    @property
    def is_written(self) -> bool:
        return self.read() is not self._parameter


class Lender(NamedTuple):
    buffer: Buffer
    memory: NDArray


class _Loan:
    """The `base` of the ndarrays that `lend` hands out, so it lives as long as any of them."""

    def __init__(self, view: NDArray, lender: Lender | None) -> None:
        self._view, self.lender = view, lender
        self.__array_interface__ = view.__array_interface__


def lender_of(array: NDArray) -> Lender | None:
    """For a view of a loan that can be recalled."""
    base: Any = owner_of(array).base
    return base.lender if type(base) is _Loan else None


def stored_into_ndarray() -> TracingError:
    return TracingError.at_line(
        "a traced value is stored into a plain ndarray: one that was not made by a NumPy "
        "call inside the function, or whose memory other code holds.",
        "Store into a copy made with `np.array(a)`, or pass the array as an argument.",
    )


def is_in_scope(value: Value) -> bool:
    home, here = value.scope, active_scope()
    return here is not None and (
        not isinstance(home, Scope) or (home.is_open and home.trace is here.trace)
    )


def require_in_scope(value: Value) -> None:
    if not is_in_scope(value):
        raise out_of_scope(value)


def out_of_scope(value: Value) -> TracingError:
    made = f"made at {value.producer.source}" if value.producer else "an argument"
    return TracingError.at_line(
        f"a traced value ({made}) is used after its trace has ended, or in another thread.",
        "Return it from the function instead of keeping it in a global, an attribute or a list. "
        "`withgradient` hands back extra results: `return loss, extras`.",
    )
