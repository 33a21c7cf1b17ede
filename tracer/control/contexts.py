"""`with` and `try` statements in rewritten code."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import re
import sys
from types import CodeType
from typing import Any

import numpy as np

from tracer import ops
from tracer.base import bytecode
from tracer.control.stores import refuse_effect
from tracer.recording.journal import CannotRoll, Restart
from tracer.recording.options import ConfigScope
from tracer.recording.trace import active_scope, current_scope, is_policed

_PURE = (np.errstate, ConfigScope, contextlib.nullcontext)
_ABOUT_A_SHAPE = re.compile(
    r"only length-1 arrays can be .*|len\(\) of unsized object|iteration over a 0-d array"
    r"|object of type '(\w+Scalar|float|int)' has no len\(\)"
    r"|'(\w+Scalar|float|int)' object is not iterable"
)
"""By these, code tells numbers from arrays. A stand-in raises them where the real value does."""


@functools.lru_cache(maxsize=256)
def _may_return_true(code: CodeType) -> bool:
    steps = itertools.pairwise(dis.get_instructions(code))
    returned = (b if b.opname == "RETURN_CONST" else a for a, b in steps if "RETURN_" in b.opname)
    return any(i.opcode not in dis.hasconst or i.argval for i in returned)


def _may_swallow_errors(manager: Any) -> bool:
    if isinstance(manager, contextlib._GeneratorContextManager):
        return bytecode.has_handler(manager.gen.gi_code)  # type: ignore[attr-defined]
    code = getattr(getattr(type(manager), "__exit__", None), "__code__", None)
    return code is not None and _may_return_true(code)


def managed(manager: Any) -> Any:
    """What to enter in place of `manager`."""
    if active_scope() is None or isinstance(manager, _PURE):
        return manager
    refuse_effect("it has a `with` block", "Put the `with` around it.")
    return _Managed(manager) if hasattr(type(manager), "__exit__") else manager


class _Managed:
    """The manager may redirect or close a stream, so messages do not wait past it. Nor can an
    error in the block wait for the program to run, if the manager may swallow it."""

    def __init__(self, manager: Any) -> None:
        self._manager, self._trace = manager, current_scope().trace
        self._handlers = int(_may_swallow_errors(manager))

    def __enter__(self) -> Any:
        self._trace.flush_output()
        entered = type(self._manager).__enter__(self._manager)
        self._trace.open_handlers += self._handlers
        return entered

    def __exit__(self, *error: Any) -> Any:
        self._trace.open_handlers -= self._handlers
        self._trace.flush_output()
        return type(self._manager).__exit__(self._manager, *error)


class Trying:
    """Around a `try` statement, which could not catch the failure of a run-time check in it."""

    def __enter__(self) -> None:
        self._start = len(current_scope().nodes) if is_policed() else None

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if self._start is None:
            return
        scope = current_scope()
        emitted = (inner for node in scope.nodes[self._start :] for inner in node.walk())
        if kind or any(node.op is ops.check for node in emitted):
            scope.trace.constructs[0].has_try = True


def note_handler() -> None:
    """An error in a trial may be due to a stand-in, and so tells nothing of what Python does."""
    if is_policed():
        if isinstance(error := sys.exception(), (CannotRoll, Restart)):
            raise error
        if type(error) is TypeError and _ABOUT_A_SHAPE.fullmatch(str(error)):
            return
        raise CannotRoll("it runs an `except` block", "Test for the case with `if`.")
