"""Notice that a number, flag or string has changed since a compiled function captured it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from lowering.runtime.signature import Arguments
from tracer.base.errors import warn_of_slow_path
from tracer.base.source import user_line
from tracer.guards.observer import Observer
from tracer.guards.scalars import Scalars

_ALLOWANCE, _MOST_EVENTS = 2e-3, 500_000
_READS_PER_CALL = 200
"""A function with more is checked only in some calls."""


def observer_for(function: Any, arguments: Arguments, twins: Mapping[int, Any]) -> Observer:
    return Observer(
        arguments.roots(function),
        allowance=_ALLOWANCE,
        most_events=_MOST_EVENTS,
        twins=twins,
        is_complete=False,
    )


class CaptureWatch:
    def __init__(self, scalars: Scalars) -> None:
        self._scalars, self._turns = (
            scalars,
            itertools.cycle(range(-(-len(scalars) // _READS_PER_CALL))),
        )

    @classmethod
    def of(cls, observer: Observer, roots: Any, state: Sequence[Any]) -> CaptureWatch | None:
        """`state` has the captured values that each call passes as hidden arguments."""
        scalars = Scalars(observer, roots, state)
        return cls(scalars) if scalars else None

    def warn_of_change(self, function: Any, arguments: Arguments) -> bool:
        name = None if next(self._turns) else self._scalars.change(arguments.roots(function))
        if name:
            what = getattr(function, "__name__", "this function")
            warn_of_slow_path(
                f"`{name}` has changed since `{what}` was compiled, and the compiled function "
                "goes on using the old value. Pass it as an argument, compile the function again, "
                "or call it without `compile`.",
                user_line(),
            )
        return bool(name)
