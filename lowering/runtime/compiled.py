"""`compile`: record once for each signature, and then only run."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from lowering.runtime import cache
from lowering.runtime.donation import positions_in
from lowering.runtime.draws import DrawRecorder
from lowering.runtime.planning import FirstCall, Plan
from lowering.runtime.recompiling import RecompileWatch
from lowering.runtime.signature import Arguments
from lowering.runtime.specialisation import Specialisation
from tracer.base.transformed import Decorator, Transformed
from tracer.frontend.interception import run_traced
from tracer.recording.trace import active_scope

SIGNATURES_PER_FUNCTION = 128

P = ParamSpec("P")
R = TypeVar("R")


class Compiled(Transformed):
    def __init__(
        self, function: Callable[..., Any], donate: tuple[int, ...], *, has_state: bool = False
    ) -> None:
        super().__init__(compile, function, donate)
        self._donate, self._has_state = donate, has_state
        self._plans: cache.Table[Plan] = cache.Table(SIGNATURES_PER_FUNCTION)
        self._recompiles = RecompileWatch(function)
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_scope():
            return run_traced(self.__wrapped__, *args, **kwargs)
        arguments = Arguments(args, kwargs)
        plan = self._plans.get(arguments.signature)
        if plan is None or (plan.guard and not plan.guard.holds()):
            return self._first_call(arguments)
        if plan.watch and not self._has_warned:
            self._has_warned = plan.watch.warn_of_change(self.__wrapped__, arguments)
        if type(plan.runner) is Specialisation:  # the others look their executables up
            cache.count_hit()
        return plan.runner.call(arguments)

    def _first_call(self, arguments: Arguments) -> Any:
        inner = functools.partial(Compiled, donate=self._donate)
        with contextlib.ExitStack() as stack:
            stack.enter_context(DrawRecorder.SWAPPING)
            first = FirstCall(
                self.__wrapped__, arguments, self._donate, inner, has_state=self._has_state
            )
            if not first.swaps_generators:
                stack.close()
            first.trace()
        self._plans.discard(arguments.signature)
        if first.plan:
            self._plans.put(arguments.signature, first.plan)
            for held in arguments.weakly_held():
                weakref.finalize(held, _forget, weakref.ref(self._plans), arguments.signature)
        self._recompiles.note(arguments)
        return first.finish()


def _forget(table: weakref.ref[cache.Table[Plan]], signature: Hashable) -> None:
    if (plans := table()) is not None:
        plans.discard(signature)


@overload
def compile(f: Callable[P, R], donate: int | Sequence[int] = ()) -> Callable[P, R]: ...
@overload
def compile(f: None = None, donate: int | Sequence[int] = ()) -> Decorator: ...
def compile(f: Callable[..., Any] | None = None, donate: int | Sequence[int] = ()) -> Any:
    """`f`, traced once for each signature and run by XLA. Also a decorator.

    Arrays and floats are run-time values; any other argument is part of the signature. Captured
    values are read once, when `f` is traced, but random draws are fresh in each call. Writes to
    arguments reach the caller, as in NumPy. XLA may reuse the memory of the device arrays in
    the positional arguments `donate`, and a later use of these raises.
    """
    if f is None:
        return functools.partial(compile, donate=donate)
    if not callable(f):
        raise TypeError(f"`compile` takes a function, not a `{type(f).__name__}`")
    return Compiled(f, positions_in(donate))
