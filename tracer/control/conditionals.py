"""`if` and its kin in rewritten code: an IR branch if that can be, or else plain Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_value
from tracer.arrays.labels import VALUES_OF, unlabelled
from tracer.arrays.merged import is_merged
from tracer.arrays.traced import scalar
from tracer.base import dtypes
from tracer.base.errors import TracingError
from tracer.base.places import Cell
from tracer.base.source import user_line
from tracer.control import branching
from tracer.control.constructs import compile_construct
from tracer.control.identity import identical
from tracer.control.overloads import own_method, special
from tracer.control.speculation import TooDeep
from tracer.control.state import Variables
from tracer.control.stores import consumed, require_own_equality
from tracer.frontend.libraries import is_entered_on_demand
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, current_scope, prepared

Block = Callable[..., Any]

_MOST_COPIES = 64
"""Of one branch in an unrolled loop. XLA would take longer over more than Python does."""


def can_compile() -> bool:
    """Whether IR control flow is allowed. It is not on the eager tape."""
    scope = active_scope()
    return scope is not None and not (scope.trace.is_eager and scope is scope.trace)


def is_traced(x: Any) -> bool:
    return isinstance(x, ArrayLike) and not x.is_known and x.size == 1 and can_compile()


def condition(x: Any) -> Value:
    return ops.reshaped(as_value(x, dtypes.bool_), ())


def _tested(x: Any) -> Any:
    method = own_method(x, "bool")
    return method() if method else unlabelled(x) if type(x) in VALUES_OF and not x.ndim else x


def truth(x: Any) -> Any:
    return scalar(condition(x), PythonKind.NUMBER) if is_traced(x := _tested(x)) else bool(x)


def negation(x: Any) -> Any:
    return scalar(~condition(x), PythonKind.NUMBER) if is_traced(x := _tested(x)) else not x


def none_of(*flags: Any) -> Any:
    traced = [condition(flag) for flag in flags if is_traced(flag)]
    if any(flag for flag in flags if not is_traced(flag)):
        return False
    return scalar(~functools.reduce(ops.bit_or, traced), PythonKind.NUMBER) if traced else True


def explained(reason: CannotRoll) -> str:
    """With the statement that is the cause, and what to write."""
    where = "" if reason.source == user_line() else f" ({reason.source})"
    return f"{reason}{where}. {reason.way_out}"


def fall_back_to_python(reason: CannotRoll, needs: Any) -> None:
    """Raise unless the construct can run as Python, which must compute the value of `needs`."""
    trace = current_scope().trace
    if trace.trials and (isinstance(reason, TooDeep) or is_traced(needs)):
        raise reason
    if is_traced(needs) and not trace.can_compute(as_value(needs)):
        raise TracingError.at_line(
            "this depends on a traced value, but cannot become compiled control flow: "
            + explained(reason),
            "Or call the function without `compile` and `vmap`.",
        )


def decided(test: Any, why: str) -> bool:
    """`bool(test)`, for a construct that is not compiled for that reason."""
    if not is_traced(test):
        return bool(test)
    log = current_scope().trace.log
    log.why_branch_is_python = why
    try:
        return bool(test)
    finally:
        log.why_branch_is_python = ""


def _require_few_copies() -> None:
    trace = current_scope().trace
    if not (trace.trials or trace.context.is_under_trace) and trace.has_all_values:
        trace.outcomes["branch", line := user_line()] += 1
        if trace.outcomes["branch", line] > _MOST_COPIES:
            raise CannotRoll("it is in a long loop that is unrolled", "`explain` says why that is.")


def if_else(
    test: Any,
    if_true: Block,
    if_false: Block,
    variables: Variables,
    is_guard: bool = False,
    is_last_case: bool = False,
) -> None:
    why = ""
    if is_traced(test := _tested(test)):
        emit = functools.partial(
            branching.branch,
            condition(test),
            (if_true, if_false),
            variables,
            may_be_unbound=is_guard,
            is_last_case=is_last_case,
        )
        try:
            _require_few_copies()
            compile_construct(emit, promises_purity=variables.promises_purity)
        except CannotRoll as reason:
            fall_back_to_python(reason, test)
            why = explained(reason)
        else:
            return current_scope().aliases.forget_unreachable()
    (if_true if decided(test, why) else if_false)()
    return None


def _set_from(result: Cell, arm: Block) -> None:
    result.set(arm())


def _as_statement(
    run: Callable[..., None], arms: Sequence[Block], promises_purity: bool = False
) -> Any:
    """The value of an expression, given `run(blocks, variables)` that runs one of its `arms`."""
    result = Cell(CellType(), "_ad_choice")
    blocks = [functools.partial(_set_from, result, arm) for arm in arms]
    run(blocks, Variables([result], [result], promises_purity))
    return result.get()


def choose(test: Any, if_true: Block, if_false: Block, *, promises_purity: bool = False) -> Any:
    """A conditional expression."""
    if not is_traced(test := _tested(test)):
        return if_true() if test else if_false()

    def run(blocks: Sequence[Block], result: Variables) -> None:
        if_else(test, blocks[0], blocks[1], result)

    return _as_statement(run, (if_true, if_false), promises_purity)


def switch(
    tests: Sequence[Block],
    blocks: Sequence[Block],
    variables: Variables,
    is_guard: bool = False,
    lacks_else: bool = False,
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
            arms = (lambda: run(early)), (lambda: run(late))
            if_else(chosen < late[0], *arms, variables, is_guard, lacks_else and late == [none])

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
    require_own_equality(x)
    if method := own_method(items, "contains"):
        return truth(method(x))
    if is_traced(x) and is_entered_on_demand(contains := special(type(items), "__contains__")):
        return truth(prepared(contains)(items, x))
    if not is_merged(x) or type(items) not in (list, tuple):
        return x in consumed(items)
    found: Any = False
    for item in items:
        found = either(
            found, lambda item=item: either(identical(x, item), lambda: truth(x == item))
        )
    return found
