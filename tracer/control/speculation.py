"""Speculation: trace a block into a region of its own, then roll back its writes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tracer.base.errors import TracingError, refusals_kept
from tracer.control import effects
from tracer.control.state import Variables
from tracer.recording.journal import CannotRoll, Trial
from tracer.recording.trace import Scope

_DEEPEST = 40


class TooDeep(CannotRoll):
    """Recursion on a traced condition never ends while tracing, so all enclosing trials abort."""


@contextlib.contextmanager
def speculate(scope: Scope, variables: Variables) -> Iterator[Trial]:
    """Run a trial in `scope`, then roll it back.

    Any error becomes `CannotRoll`: the block then runs as plain Python, which raises a real one.
    """
    trials, trial, before = scope.trace.trials, Trial(), variables.read()
    if len(trials) >= _DEEPEST:
        raise TooDeep("it is recursive")
    trials.append(trial)
    try:
        with scope, refusals_kept(), effects.watching():
            yield trial
    except Exception as error:
        cause = str(error).partition("\n")[0]
        is_ours = isinstance(error, TracingError)
        raise CannotRoll(
            cause if is_ours else f"it raises {type(error).__name__}: {cause}"
        ) from None
    finally:
        trials.pop()
        trial.roll_back()
        variables.write(before)
