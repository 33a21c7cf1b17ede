"""A function that the user gives to a solver. It is traced once, and runs any number of times."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.solvers.workspaces import is_only_overwritten
from lowering.passes.optimiser import DropChecks
from tracer import ops
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import array_or_scalar
from tracer.base.bytecode import call_user_function
from tracer.base.errors import TracingError
from tracer.control.calls import callee
from tracer.control.conditionals import explained
from tracer.control.constructs import compile_construct
from tracer.control.speculation import speculate
from tracer.control.state import Variables
from tracer.control.syntax.sources import lacks_source
from tracer.frontend.interception import intercepting
from tracer.frontend.registry import Array, Function
from tracer.ir import Region, Value, build_region, replay
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope, is_rewriting

Adapter = Callable[..., Any]
"""Calls the user's function, given that and the solver's arrays. It returns an array or a tuple."""

_NO_EFFECTS = "Let it only compute its result."


class Untraceable(Exception):
    """The function cannot be traced, but has no derivative, so SciPy itself can call it."""


def array_of(value: Value) -> Array:
    return array_or_scalar(value, tuple(range(value.ndim)))


@dataclass(frozen=True)
class Callback:
    region: Region
    """Its results are the function's, and then the new contents of `workspaces`."""
    workspaces: Sequence[Buffer] = ()

    def __call__(self, *arrays: Array) -> Array:
        """Its first result."""
        return array_of(replay(self.region, list(map(as_value, arrays)))[0])

    def using(self, replacements: Mapping[Value, Array]) -> Callback:
        """With other arrays in place of some that it captures."""
        copies = {old: as_value(new) for old, new in replacements.items()}
        old = self.region
        new = build_region(old.parameter_types, lambda *xs: replay(old, xs, copies))
        return Callback(new, self.workspaces)

    @property
    def results(self) -> Sequence[Value]:
        return self.region.results[: len(self.region.results) - len(self.workspaces)]

    def unchecked(self) -> Callback:
        """For a derivative. The solver's own calls have made the checks."""
        return Callback(DropChecks().run(self.region), self.workspaces)

    def leave_at(self, *arrays: Array) -> None:
        """Fill the workspaces as a last call with these arguments would."""
        if self.workspaces:
            contents = replay(self.region, list(map(as_value, arrays)))[len(self.results) :]
            for buffer, new in zip(self.workspaces, contents, strict=True):
                buffer.write(new)

    @property
    def variables(self) -> list[Value]:
        """What it captures that may carry a derivative."""
        return list(filter(may_carry_derivative, ops.inexact_captures(self.region)))


def may_carry_derivative(x: Value) -> bool:
    """A loop's state may get one in a later trip."""
    trace = current_scope().trace
    is_in_a_loop = any(trial.is_loop for trial in trace.trials)
    return trace.escapes.carries_derivative(x) or (
        is_in_a_loop and not trace.values.is_host_only(x)
    )


def traced(function: Function, adapter: Adapter, *examples: Array) -> Callback:
    """`adapter(function, *arrays)`, for arrays like the `examples`."""
    values = list(map(as_value, examples))
    try:
        callback = _tried(function, adapter, values)
        if callback.workspaces:  # again, so that each read of one is a read of this value
            before = [buffer.read() for buffer in callback.workspaces]
            for buffer, contents in zip(callback.workspaces, before, strict=True):
                buffer.write(contents)
            callback = _tried(function, adapter, values)
            if not is_only_overwritten(callback.region, before):
                raise CannotRoll("it reads an array that it also changes", "Make the array in it.")
    except CannotRoll as reason:
        why = explained(reason)
    else:
        return callback
    # One plain call raises the function's own errors, and shows whether it needs us at all.
    results = _values(adapter(callee(function), *map(array_of, values)))
    trace = current_scope().trace
    if all(trace.can_compute(y) and not trace.escapes.carries_derivative(y) for y in results):
        raise Untraceable(why)
    raise refusal(why)


def _values(result: Any) -> list[Value]:
    return list(map(as_value, result if type(result) is tuple else [result]))


def refusal(why: str) -> TracingError:
    cause = f"the solver's function must be compiled, but cannot be, since {why}"
    return TracingError.at_line(cause, "")


def _tried(function: Function, adapter: Adapter, values: Sequence[Value]) -> Callback:
    trace, found = current_scope().trace, []

    def call(*args: Any, **kwargs: Any) -> Any:
        return call_user_function(callee(function), *args, **kwargs)

    def attempt() -> None:
        scope = current_scope().nested()
        with speculate(scope, Variables((), ())) as trial:
            parameters = [scope.parameter(x.type) for x in values]
            # Twice, since a solver may need its second derivatives, which custom rules must allow.
            with trace.escapes.differentiating(parameters), trace.escapes.differentiating(()):
                results = _values(adapter(call, *map(array_of, parameters)))
            if trace.constructs[-1].tables:
                raise CannotRoll("it appends to a list, prints or draws", _NO_EFFECTS)
            if places := trial.references():
                raise CannotRoll(f"it changes {places[0]}", _NO_EFFECTS)
            region = scope.finish([*results, *(buffer.read() for buffer in trial.buffers())])
            found.append(Callback(region.without_dead_code(), trial.buffers()))

    is_trusted = lacks_source(function)
    is_under_trace = not (is_rewriting() or is_trusted)
    with intercepting(function), trace.within(is_under_trace=is_under_trace, must_compile=True):
        compile_construct(attempt, promises_purity=is_trusted)
    return found[-1]
