"""A call of one of SciPy's solvers: its arguments by name, its functions, and its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.solvers.functions import Adapter, Callback, Untraceable, refusal, traced
from autodiff.solvers.hosting import on_the_host
from lowering.runtime.reuse.prologue import Outdated
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import fresh
from tracer.frontend import native
from tracer.frontend.dispatch import stand_ins_among
from tracer.frontend.libraries import holds_traced, must_stay_traced
from tracer.frontend.registry import (
    Array,
    Function,
    Raw,
    implements_always,
    name_of,
    unsupported,
)
from tracer.frontend.scipy.operands import doubles

COUNT, FLAG = np.int64(0), np.False_
"""Examples of results, for `Call.run`."""


class _NoMessage(str):
    """It can be shown, but a test of it would silently take the wrong branch."""

    __slots__ = ()
    __hash__ = str.__hash__

    def _refuse(self, *_: Any) -> Any:
        raise unsupported("a test of a solver's `message`", "Test `success` or `status`.")

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and self._refuse())

    def __ne__(self, other: object) -> bool:
        return not self == other

    __contains__ = startswith = endswith = find = lower = _refuse


_NO_MESSAGE = _NoMessage("See `success` and `status`: a compiled program has no message.")


class Result(optimize.OptimizeResult):  # type: ignore[misc]
    """It lacks the fields that only tell of the solver's inner state."""

    def __missing__(self, name: str) -> Any:
        if name not in _INNER_STATE:
            raise KeyError(name)
        raise unsupported(f"the field `{name}` of a solver's result", "Work from the solution.")


_INNER_STATE = {
    *("allvecs", "cov_x", "direc", "final_simplex", "fjac", "grad", "hess", "hess_inv", "ipvt"),
    *("nhev", "njev", "nlu", "qtf", "r", "active_mask", "optimality", "maxcv", "neval", "last"),
    *("hu", "tcur", "tolsf", "tsw", "nst", "nfe", "nje", "nqu", "mused"),
    *("population", "population_energies", "xl", "funl", "lowest_optimization_result"),
    *("bracket", "f_bracket"),
}

_UNPACK_ANY_ARGS = {
    *("brute", "differential_evolution", "direct", "dual_annealing", "fixed_point", "fminbound"),
    *("least_squares", "newton", "shgo"),
}
"""The other solvers take a list or an array in `args` for one argument."""


class Call:
    def __init__(self, solver: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        signature = inspect.signature(solver)
        self.solver, self._parameters = solver, signature.parameters
        self.given: dict[str, Any] = {}
        for name, x in signature.bind(*args, **kwargs).arguments.items():
            is_rest = self._parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            self.given |= x if is_rest else {name: x}
        self.functions: dict[str, Callback] = {}
        self.message: str = _NO_MESSAGE

    def __getitem__(self, name: str) -> Any:
        default = self._parameters[name].default if name in self._parameters else None
        return self.given.get(name, default)

    @property
    def first(self) -> str:
        """The name of the function to solve, which each solver has its own word for."""
        return next(iter(self._parameters))

    @property
    def extras(self) -> tuple[Any, ...]:
        """The further arguments of the user's functions."""
        extras = self.given.get("args", ())
        is_one = self.solver.__name__ not in _UNPACK_ANY_ARGS and not isinstance(extras, tuple)
        return (extras,) if is_one else tuple(() if extras is None else extras)

    def refuse(self, *names: str) -> None:
        for name in names:
            if self[name] not in (None, False, (), [], {}):
                raise unsupported(f"the argument `{name}` of `{name_of(self.solver)}`", "Omit it.")

    def trace(self, name: str, adapter: Adapter, *examples: Array) -> Callback:
        """Trace the argument `name`. Where SciPy runs, it gets the compiled form."""
        self.functions[name] = traced(self.given[name], adapter, *examples)
        return self.functions[name]

    def plainly(self, f: Function, *arrays: Array) -> Array:
        return doubles(f(*arrays, *self.extras))

    def trace_derivatives(self, names: Sequence[str], example: Array) -> None:
        """They steer SciPy's iteration. Our own derivatives come from the function itself."""
        for name in filter(lambda name: callable(self[name]), names):
            self.trace(name, self.plainly, *[example] * (1 + (name == "hessp")))

    def run(
        self, pick: Callable[[Any], Sequence[Any]], like: Sequence[Array], **changes: Any
    ) -> list[Array]:
        """Call SciPy. `pick` takes arrays that are `like` these from its result."""
        rest = {k: x for k, x in self.given.items() if k not in (*self.functions, "args", "kwargs")}
        tree, values = ResultTree.of(rest | changes)
        solver, names = self.solver, list(self.functions)
        messages, shown = list[str](), list[str]()  # of the last run, and what the trace has seen

        def solve(*inputs: Any) -> Sequence[Any]:
            options = tree.unpack(
                inputs[len(names) :], lambda x, slot: slot.python_kind.given_to(np.asarray(x))
            )
            result = solver(**dict(zip(names, inputs, strict=False)), **options)
            messages[:] = _messages_in(result)
            if shown and messages != shown:
                raise Outdated
            return pick(result)

        found = on_the_host(solve, list(self.functions.values()), list(map(fresh, values)), like)
        shown += messages
        self.message = messages[0] if messages else self.message
        return found


def _messages_in(result: Any) -> list[str]:
    parts = result if isinstance(result, tuple) else [result]
    fields = (x.get("message", x.get("flag")) if isinstance(x, dict) else x for x in parts)
    return [x for x in fields if isinstance(x, str)]


def solves(*solvers: Function, on_host: bool = True) -> Callable[[Callable[[Call], Any]], Any]:
    """Register a rule that takes a `Call`. It applies if that can reach a traced value."""

    def register(rule: Callable[[Call], Any], solver: Function) -> None:
        @implements_always(solver, on_host=on_host)
        def implementation(*args: Raw, **kwargs: Any) -> Any:
            if holds_traced(args, kwargs):
                try:
                    return rule(Call(solver, args, kwargs))
                except Untraceable as reason:
                    if any(map(must_stay_traced, stand_ins_among([*args, *kwargs.values()]))):
                        raise refusal(str(reason)) from None
            return native.call(solver, args, kwargs, f"`{name_of(solver)}`")

    def register_all(rule: Callable[[Call], Any]) -> Callable[[Call], Any]:
        for solver in solvers:
            register(rule, solver)
        return rule

    return register_all
