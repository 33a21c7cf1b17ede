"""Speculation: trace a block into a region of its own, then roll back its writes."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Hashable, Iterator

from tracer.base.errors import TracingError, refusals_kept
from tracer.base.source import Source, treatment_of
from tracer.control import watcher
from tracer.control.state import Variables
from tracer.recording.journal import CannotRoll, Trial, UnstableState
from tracer.recording.trace import Scope

_DEEPEST_RECURSION = 24


class TooDeep(CannotRoll):
    """Recursion on a traced condition never ends while tracing, so all enclosing trials abort."""


def _raised_at(error: Exception) -> Source | None:
    steps = traceback.walk_tb(error.__traceback__)
    own = [(f, line) for f, line in steps if treatment_of(f.f_globals).is_blamed]
    return Source(own[-1][0].f_code.co_filename, own[-1][1]) if own else None


@contextlib.contextmanager
def speculate(scope: Scope, variables: Variables, site: Hashable = None) -> Iterator[Trial]:
    """Run a trial of the code at `site` in `scope`, then roll it back.

    Any error becomes `CannotRoll`: the block then runs as plain Python, which raises a real one.
    """
    trials, scope.is_trial = scope.trace.trials, True
    trial = Trial(site, scope.trace.constructs[-1], trials[-1] if trials else None)
    if site and sum(other.site is site for other in trials) >= _DEEPEST_RECURSION:
        raise TooDeep("it is recursive")
    before = [cell.get() for cell in variables.cells]
    trials.append(trial)
    try:
        with scope, refusals_kept(), watcher.watching(trial):
            yield trial
            scope.aliases.emit_checks()
            trial.listed.require_unchanged()
    except RecursionError:
        raise TooDeep("it is recursive, or nested too deeply") from None
    except Exception as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, TracingError):
            cause = f"it raises {type(error).__name__}: {cause}"
        # A later trip may find the variable set, or find a value in place of None.
        may_pass_later = isinstance(error, (NameError, TypeError, AttributeError))
        raise (UnstableState if may_pass_later else CannotRoll)(
            cause, source=_raised_at(error)
        ) from None
    finally:
        trials.pop()
        trial.roll_back()
        for cell, value in zip(variables.cells, before, strict=True):
            cell.set(value)
