"""Compiled control flow: Python's own under `trace`, or spelled out with combinators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CellType
from typing import Any, ParamSpec, TypeVar, cast, overload

from tracer import ops
from tracer.base import trees
from tracer.base.places import Cell
from tracer.base.transformed import Decorator, result_of
from tracer.control import loops
from tracer.control.conditionals import choose
from tracer.control.sequences import Lazy
from tracer.control.state import Variables
from tracer.frontend.interception import run_traced
from tracer.recording.trace import active_scope, active_trial, prepared

Function = Callable[..., Any]
P = ParamSpec("P")
R = TypeVar("R")


@overload
def trace(f: Callable[P, R], checkpointing: ops.Schedule = None) -> Callable[P, R]: ...
@overload
def trace(f: None = None, checkpointing: ops.Schedule = None) -> Decorator: ...
def trace(f: Function | None = None, checkpointing: ops.Schedule = None) -> Any:
    """`f`, with its loops and branches compiled, short loops too, whatever `auto_trace` says.

    Also a decorator, with or without arguments. On plain arrays `f` runs as plain Python.
    `checkpointing` is `Periodic` or `Binomial`, for the outermost loops; None chooses.
    """
    if not isinstance(checkpointing, ops.Schedule):
        raise TypeError(f"checkpointing must be None, Periodic or Binomial, not {checkpointing!r}")
    if f is None:
        return functools.partial(trace, checkpointing=checkpointing)

    @result_of(trace, f, checkpointing)
    def with_control_flow(*args: Any, **kwargs: Any) -> Any:
        if (scope := active_scope()) is None:
            return f(*args, **kwargs)
        trace = scope.trace
        with trace.within(is_under_trace=True, schedule=checkpointing or trace.context.schedule):
            return run_traced(f, *args, **kwargs)

    return with_control_flow


def _prepared_late(function: Function) -> Function:
    """Whether it is rewritten depends on the trial that it runs in."""
    late: Any = functools.partial(lambda: prepared(function)())
    late.__code__ = getattr(function, "__code__", None)  # by which recursion is recognised
    return cast("Callable[..., Any]", late)


def cond(p: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if p else if_false()`. For a traced `p` both are traced, and one runs."""
    return choose(p, _prepared_late(if_true), _prepared_late(if_false), promises_purity=True)


def _carrying(state: Any) -> tuple[Cell, Variables]:
    cell = Cell(CellType(state), "state")
    return cell, Variables([cell], [cell], promises_purity=True)


def _journalled(state: Any) -> Any:
    """`state`, which a function that is not rewritten may change in place."""
    if trial := active_trial():
        for place in trees.places_in(state):
            trial.note_write(place)
    return state


def while_loop(test: Function, body: Function, state: Any) -> Any:
    """`while test(state): state = body(state)`. The state may be any tree."""
    cell, variables = _carrying(state)

    def step() -> None:
        cell.set(prepared(body)(_journalled(cell.get())))

    loops.while_loop(lambda: prepared(test)(cell.get()), step, variables)
    return cell.get()


def fori_loop(start: Any, stop: Any, body: Function, state: Any) -> Any:
    """`for i in range(start, stop): state = body(i, state)`. The bounds may be traced."""
    cell, variables = _carrying(state)

    def step(i: Any) -> None:
        cell.set(prepared(body)(i, _journalled(cell.get())))

    loops.for_loop(Lazy(range, start, stop), step, loops.carry_on, variables)
    return cell.get()
