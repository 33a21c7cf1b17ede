"""What rewritten code calls. A construct becomes IR control flow if it can, or runs as Python."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import Traced, scalar
from tracer.base import bytecode, dtypes
from tracer.base.errors import TracingError
from tracer.base.source import UNKNOWN, treatment_of, user_line
from tracer.control import branching, builtin_calls, captured, effects, sequences
from tracer.control.captured import adopt_if_unshared
from tracer.control.effects import (
    indexed,
    note_created,
    refuse_effect,
    require_local,
    require_local_iterator,
    require_pure_context,
    updating,
)
from tracer.control.rolling import Loop
from tracer.control.speculation import TooDeep
from tracer.control.state import UnstableState, Variables
from tracer.control.syntax.sources import rewritten
from tracer.frontend.interception import intercepted, is_intercepted
from tracer.ir import Value
from tracer.recording.journal import CannotRoll, next_serial
from tracer.recording.log import LoopRun
from tracer.recording.trace import active_scope, active_trial, current_scope

__all__ = [
    "adopt_if_unshared",
    "indexed",
    "note_created",
    "refuse_effect",
    "require_local",
    "require_local_iterator",
    "require_pure_context",
    "updating",
]

Block = Callable[..., Any]
_RUNTIME = sys.modules[__name__]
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


def lacks_source(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return _is_rewritable(function) and rewritten(function, _RUNTIME) is None


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if active_scope() is None:
        return function
    if type(function) is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if type(function) is MethodType and _is_rewritable(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if _is_rewritable(call := type(function).__call__):
        return MethodType(callee(call), function)
    if _is_rewritable(function) and (converted := rewritten(function, _RUNTIME)):
        return converted
    return builtin_calls.staged(function, effects.policed(intercepted(captured.method(function))))


def _is_rewritable(function: Any) -> bool:
    return type(function) is FunctionType and treatment_of(function.__globals__).is_rewritten


def sequence(function: Any) -> Any:
    """Like `callee`, in the header of a `for` loop."""
    if any(function is wrapper for wrapper in sequences.WRAPPERS):
        return functools.partial(sequences.Lazy, function)
    return callee(function)


def raised(make: Block) -> Any:
    """The exception for `raise make()`. In a trial, unwind to the enclosing branch instead."""
    if trial := active_trial():
        trial.is_raising = True
        error = make()
        raise branching.Raised(error() if isinstance(error, type) else error, user_line())
    return make()


def identical(a: Any, b: Any) -> Any:
    """`a is b`, allowing for merged and loop-carried values, which have lost their identity."""
    a, b = (getattr(x, "__wrapped__", x) if is_intercepted(x) else x for x in (a, b))
    if a is b:
        return True
    if isinstance(a, bool) and isinstance(b, bool):  # true of traced bools too
        return a == b
    if isinstance(a, Traced) and isinstance(b, Traced) and a.type == b.type:
        refuse_effect("it compares arrays by identity")
        if a.buffer.has_possible_aliases and b.buffer.has_possible_aliases:
            cause = "whether these are one array depends on a traced value."
            raise TracingError.at_line(cause, "Keep a flag in place of testing with `is`.")
    return False


def _can_compile() -> bool:
    """Whether IR control flow is allowed: not on the eager tape, nor if an `except` may catch."""
    scope = active_scope()
    if scope is None or (scope.trace.is_eager and scope is scope.trace):
        return False
    return not scope.trace.has_all_values or not bytecode.may_catch_errors()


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
            return branching.branch(_condition(test), blocks, variables, may_be_unbound=is_guard)
        except CannotRoll as reason:
            _fall_back_to_python(reason, test)
    (if_true if test else if_false)()
    return None


def choose(test: Any, if_true: Block, if_false: Block) -> Any:
    """A conditional expression."""
    if not _is_traced(test):
        return if_true() if test else if_false()
    cell = CellType()
    blocks = [
        lambda block=block: setattr(cell, "cell_contents", block()) for block in (if_true, if_false)
    ]
    variables = Variables({"_ad_choice": cell}, ["_ad_choice"])
    if_else(test, blocks[0], blocks[1], variables)
    return cell.cell_contents


def both(first: Any, second: Block) -> Any:
    return choose(first, second, lambda: first)


def either(first: Any, second: Block) -> Any:
    return choose(first, lambda: first, second)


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
    loop = Loop(count, bound, step, variables, trace.context.schedule, **options)
    with trace.within(schedule=None):  # a schedule applies only to the outermost loops
        loop.roll()


def _if_going_on(goes_on: Any, count: int | Value) -> Value:
    limit = count if isinstance(count, Value) else ops.integer(count)
    return ops.select(_condition(goes_on), limit, 0) if _is_traced(goes_on) else limit


def while_loop(
    test: Block, body: Block, variables: Variables, after: Block = carry_on, patience: int = 32
) -> None:
    """Run a `while` as Python until its test is traced or `patience` trips pass, then roll it."""
    options = {"needed_after": after.__code__.co_freevars, "owned_since": next_serial()}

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
    options = {"needed_after": after.__code__.co_freevars, "owned_since": next_serial()}

    def roll(items: sequences.Indexed, start: int, count: int | Value) -> None:
        def step(k: Value) -> Any:
            body(items.at(k + start))
            return goes_on()

        bound = count if isinstance(count, int) else items.bound
        _roll(_if_going_on(goes_on(), count), bound, step, variables, **options)

    with _logged_loop() as run:
        if items is None:
            why = CannotRoll(_NOT_INDEXED if _can_compile() else _MUST_BE_PYTHON)
        elif not isinstance(items.length, int):
            try:
                return roll(items, 0, items.length)
            except CannotRoll as reason:
                _fall_back_to_python(why := reason, scalar(items.length))
        else:
            done, why = 0, CannotRoll("it is short")
            while items.length - done > 1 and goes_on() is not False:
                try:
                    return roll(items, done, items.length - done)
                except CannotRoll as reason:
                    _fall_back_to_python(why := reason, None)
                if not isinstance(why, UnstableState) or done == _PEELED or goes_on() is not True:
                    break
                body(items.at(done))
                run.peeled_trips = done = done + 1
            iterable = _Rest(items, done)
        run.why_unrolled = str(why)
        return _unroll(iterable, body, goes_on, variables)


def _unroll(iterable: Iterable[Any], body: Block, goes_on: Block, variables: Variables) -> None:
    is_lazy = isinstance(iterable, sequences.Lazy)
    items = iter(iterable if is_lazy else require_local_iterator(iterable))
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
