"""Solvers that have no rule, but whose Python could be traced.

The derivative of their iteration is not that of the solution: from a warm start it is zero.
"""

from __future__ import annotations

from typing import Any

from tracer.frontend import native
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import Function, Raw, implements_always, name_of, unsupported

REFUSED: set[Function] = set()


def refuse_to_trace(solver: Function, way_out: str) -> None:
    REFUSED.add(solver)
    name = f"`{name_of(solver)}`"

    @implements_always(solver)
    def implementation(*args: Raw, **kwargs: Any) -> Any:
        if holds_traced(args, kwargs):
            raise unsupported(name, f"{way_out}, or give its result a derivative by `ad.implicit`.")
        return native.call(solver, args, kwargs, name)
