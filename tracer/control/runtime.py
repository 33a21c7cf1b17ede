"""What rewritten code calls. A construct becomes IR control flow if it can, or runs as Python."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from types import CellType
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_value
from tracer.arrays.merged import MergedScalar
from tracer.arrays.traced import scalar
from tracer.base import dtypes
from tracer.base.errors import TracingError
from tracer.base.places import Cell
from tracer.base.source import UNKNOWN, user_line
from tracer.control import branching, sequences
from tracer.control.calls import callee, reading
from tracer.control.captured import adopt_if_unshared
from tracer.control.contexts import managed
from tracer.control.identity import IsFalse, IsTrue, identical
from tracer.control.rolling import Loop
from tracer.control.speculation import TooDeep
from tracer.control.state import Variables
from tracer.control.stores import (
    consumed,
    indexed,
    note_created,
    note_new_cells,
    note_outer_writes,
    refuse_effect,
    require_local,
    storing,
)
from tracer.ir import Value
from tracer.recording.journal import CannotRoll, UnstableState, next_serial
from tracer.recording.log import LoopRun
from tracer.recording.trace import active_scope, active_trial, current_scope, may_catch_errors

__all__ = [
    "IsFalse",
    "IsTrue",
    "adopt_if_unshared",
    "callee",
    "consumed",
    "identical",
    "indexed",
    "managed",
    "note_created",
    "note_new_cells",
    "note_outer_writes",
    "reading",
    "refuse_effect",
    "require_local",
    "storing",
]

Block = Callable[..., Any]
_PEELED = 2
"""How many iterations may be peeled off and run as Python, until the carried types are stable."""
_NOT_INDEXED = "it does not run over a range or an array"
_MUST_BE_PYTHON = "it is on the eager tape, or inside a `try` whose `except` may catch its errors"


def carry_on() -> bool:
    """The continuation test of a loop with no `break` or `return`."""
    return True


variables = Variables.of


def rewriting(schedule: ops.Schedule) -> AbstractContextManager[None]:
    """A context in which the user's functions that we call are rewritten too."""
    trace = current_scope().trace
    return trace.within(rewrite=callee, schedule=schedule or trace.context.schedule)


def sequence(function: Any) -> Any:
    """Like `callee`, in the header of a `for` loop."""
    if any(function is wrapper for wrapper in sequences.WRAPPERS):
        return functools.partial(sequences.Lazy, function)
    return callee(function)


def failed_assertion(*message: Any) -> AssertionError:
    """The user's own variables may hide the name of the class."""
    return AssertionError(*message)


def without_our_names(names: Any) -> Any:
    """What `locals()` or `dir()` gave, as it would be in the function as it was written."""
    own = [name for name in names if not name.startswith("_ad_")]
    return own if type(names) is list else {name: names[name] for name in own}


def raised(make: Block) -> Any:
    """The exception for `raise make()`. In a trial, unwind to the enclosing branch instead."""
    if trial := active_trial():
        trial.is_raising = True
        error = make()
        raise branching.Raised(error() if isinstance(error, type) else error, user_line())
    return make()


def _can_compile() -> bool:
    """Whether IR control flow is allowed: not on the eager tape, nor if an `except` may catch."""
    scope = active_scope()
    if scope is None or (scope.trace.is_eager and scope is scope.trace):
        return False
    return not scope.trace.has_all_values or not may_catch_errors()


def _is_traced(x: Any) -> bool:
    return isinstance(x, ArrayLike) and not x.is_known and x.size == 1 and _can_compile()


def _condition(x: Any) -> Value:
    return ops.reshaped(as_value(x, dtypes.bool_), ())


def truth(x: Any) -> Any:
    return scalar(_condition(x), PythonKind.NUMBER) if _is_traced(x) else bool(x)


def negation(x: Any) -> Any:
    return scalar(~_condition(x), PythonKind.NUMBER) if _is_traced(x) else not x


def none_of(*flags: Any) -> Any:
    traced = [_condition(flag) for flag in flags if _is_traced(flag)]
    if any(flag for flag in flags if not _is_traced(flag)):
        return False
    return scalar(~functools.reduce(ops.bit_or, traced), PythonKind.NUMBER) if traced else True


def _fall_back_to_python(reason: CannotRoll, needs: Any) -> None:
    """Raise unless the construct can run as Python, which must compute the value of `needs`."""
    trace = current_scope().trace
    if trace.trials and (isinstance(reason, TooDeep) or _is_traced(needs)):
        raise reason
    if _is_traced(needs) and not trace.can_compute(as_value(needs)):
        raise TracingError.at_line(
            f"this depends on a traced value, but cannot become compiled control flow: {reason}.",
            "Move that out of it, or call the function without `compile` and `vmap`.",
        )


def if_else(
    test: Any, if_true: Block, if_false: Block, variables: Variables, is_guard: bool = False
) -> None:
    if _is_traced(test):
        try:
            blocks = if_true, if_false
            branching.branch(_condition(test), blocks, variables, may_be_unbound=is_guard)
        except CannotRoll as reason:
            _fall_back_to_python(reason, test)
        else:
            return current_scope().aliases.forget_unreachable()
    (if_true if test else if_false)()
    return None


def _set_from(result: Cell, arm: Block) -> None:
    result.set(arm())


def _as_statement(run: Callable[..., None], arms: Sequence[Block]) -> Any:
    """The value of an expression, given `run(blocks, variables)` that runs one of its `arms`."""
    result = Cell(CellType(), "_ad_choice")
    blocks = [functools.partial(_set_from, result, arm) for arm in arms]
    run(blocks, Variables([result], [result]))
    return result.get()


def choose(test: Any, if_true: Block, if_false: Block) -> Any:
    """A conditional expression."""
    if not _is_traced(test):
        return if_true() if test else if_false()
    return _as_statement(
        lambda blocks, result: if_else(test, blocks[0], blocks[1], result), (if_true, if_false)
    )


def switch(
    tests: Sequence[Block], blocks: Sequence[Block], variables: Variables, is_guard: bool = False
) -> None:
    """A long chain of `elif`s, by bisection, so that the nest of branches stays shallow.

    It runs the block of the first test that holds, or else the one more block at the end.
    """
    none, possible = len(tests), set()
    last = none

    def first_true(start: int, stop: int) -> Any:
        nonlocal last
        if stop - start > 1:
            early = first_true(start, middle := (start + stop) // 2)
            return choose(early < none, lambda: early, lambda: first_true(middle, stop))
        holds = truth(tests[start]()) if start <= last else False
        possible.update([] if holds is False else [start])
        last = start if holds is True else last
        return choose(holds, lambda: start, lambda: none)

    def run(numbers: list[int]) -> None:
        if len(numbers) == 1:
            blocks[numbers[0]]()
        else:
            early, late = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
            if_else(chosen < late[0], lambda: run(early), lambda: run(late), variables, is_guard)

    chosen = first_true(0, none)
    run(sorted(possible | {last}))


def choose_among(tests: Sequence[Block], arms: Sequence[Block]) -> Any:
    """A long chain of conditional expressions."""
    return _as_statement(functools.partial(switch, tests), arms)


def both(first: Any, second: Block) -> Any:
    return choose(first, second, lambda: first)


def either(first: Any, second: Block) -> Any:
    return choose(first, lambda: first, second)


def is_in(x: Any, items: Any) -> Any:
    """A list tests identity first, and so finds the `np.nan` that a branch has merged."""
    if type(x) is not MergedScalar or type(items) not in (list, tuple):
        return x in consumed(items)
    found: Any = False
    for item in items:
        found = either(
            found, lambda item=item: either(identical(x, item), lambda: truth(x == item))
        )
    return found


def _logged_loop() -> AbstractContextManager[LoopRun]:
    scope = active_scope()
    return scope.trace.log.loop() if scope else contextlib.nullcontext(LoopRun(UNKNOWN))


def _roll(
    count: Value,
    bound: int | None,
    step: Callable[[Value], Any],
    variables: Variables,
    **options: Any,
) -> None:
    trace = current_scope().trace
    loop = Loop(count, bound, step, variables, schedule=trace.context.schedule, **options)
    with trace.within(schedule=None):  # a schedule applies only to the outermost loops
        loop.roll()
    del loop  # it holds the initial state
    current_scope().aliases.forget_unreachable()


def _loop_options(body: Block, after: Block) -> dict[str, Any]:
    names = after.__code__.co_freevars
    return {"site": body.__code__, "needed_after": names, "owned_since": next_serial()}


def _if_going_on(goes_on: Any, count: int | Value) -> Value:
    limit = count if isinstance(count, Value) else ops.integer(count)
    return ops.select(_condition(goes_on), limit, 0) if _is_traced(goes_on) else limit


def while_loop(
    test: Block, body: Block, variables: Variables, after: Block = carry_on, patience: int = 32
) -> None:
    """Run a `while` as Python until its test is traced or `patience` trips pass, then roll it."""
    options = _loop_options(body, after)

    def step(_: Value) -> Any:
        body()
        return truth(test())

    tries = _PEELED + 1
    with _logged_loop() as run:
        run.why_unrolled = "its condition is not traced"
        for done in itertools.count():
            goes_on = test()
            if tries and (_is_traced(goes_on) or (done >= patience and _can_compile() and goes_on)):
                try:
                    _roll(_if_going_on(goes_on, ops.UNLIMITED), None, step, variables, **options)
                except CannotRoll as reason:
                    _fall_back_to_python(reason, goes_on)
                    tries = tries - 1 if isinstance(reason, UnstableState) else 0
                    run.why_unrolled = str(reason)
                else:
                    run.why_unrolled, run.peeled_trips = None, done
                    return
            if not goes_on:
                return
            body()


def for_loop(
    iterable: Any, body: Block, goes_on: Block, variables: Variables, after: Block = carry_on
) -> None:
    items = sequences.indexed(iterable) if _can_compile() else None
    options = _loop_options(body, after)

    def roll(start: int, count: int | Value) -> None:
        assert items is not None

        def step(k: Value) -> Any:
            body(items.at(k + start))
            return goes_on()

        bound = count if isinstance(count, int) else items.bound
        _roll(_if_going_on(goes_on(), count), bound, step, variables, **options)

    def failure(start: int, count: int | Value) -> tuple[str, bool] | None:
        """Roll the trips from `start` on, or say why not, and whether peeling one may help."""
        try:
            roll(start, count)
        except CannotRoll as reason:
            _fall_back_to_python(reason, scalar(count) if isinstance(count, Value) else None)
            return str(reason), isinstance(reason, UnstableState)
        return None

    with _logged_loop() as run:
        if items is None:
            why = _NOT_INDEXED if _can_compile() else _MUST_BE_PYTHON
        elif not isinstance(items.length, int):
            if not (failed := failure(0, items.length)):
                return None
            why, _ = failed
        else:
            done, why = 0, "it is short"
            while items.length - done > 1 and goes_on() is not False:
                if not (failed := failure(done, items.length - done)):
                    return None
                why, may_settle = failed
                if not may_settle or done == _PEELED or goes_on() is not True:
                    break
                body(items.at(done))
                run.peeled_trips = done = done + 1
            iterable = _Rest(items, done)
        run.why_unrolled = why
        return _unroll(iterable, body, goes_on, variables)


def _unroll(iterable: Iterable[Any], body: Block, goes_on: Block, variables: Variables) -> None:
    items = iter(consumed(iterable))
    is_finite = _is_finite(iterable)
    while True:
        go = goes_on()
        # After a traced `break`, each remaining item of a finite sequence runs under a condition.
        if not (is_finite and _is_traced(go)) and not go:
            return
        for item in itertools.islice(items, 1):
            if_else(go, functools.partial(body, item), carry_on, variables, is_guard=True)
            break
        else:
            return


class _Rest:
    """The items of a sequence from `start` on, fetched lazily."""

    def __init__(self, items: sequences.Indexed, start: int) -> None:
        self._at, self._positions = items.at, range(start, items.bound or 0)

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Any]:
        return map(self._at, self._positions)


def _is_finite(iterable: Any) -> bool:
    if isinstance(iterable, sequences.Lazy):
        return iterable.function is range or all(
            _is_finite(x) or type(x) is int for x in iterable.args
        )
    return isinstance(iterable, (Sized, np.ndarray))
