"""Leave out a branch of a package's code that cannot be compiled, so that it fails only if taken.

The user cannot mend that code, and the first arm of an `if` there tends to be for a rare case.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Iterable
from types import FrameType, TracebackType

from tracer import ops
from tracer.base.errors import BranchLeftOut, Error
from tracer.base.source import is_installed, is_ours, is_standard_library, library_call, user_line
from tracer.control.speculation import TooDeep
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope

_WAY_OUT = "Call the function without `compile`, `vmap` and `export`."


def _in_a_package(steps: Iterable[tuple[FrameType, int]]) -> str | None:
    """The line of the first frame that is not ours, if that is a package's."""
    for frame, line in steps:
        if not (is_ours(names := frame.f_globals) or is_standard_library(names)):
            return f"{frame.f_code.co_filename}:{line}" if is_installed(names) else None
    return None


def _blame(failure: ops.Failure, _: object, error: object, steps: TracebackType | None) -> None:
    """The package may well fail later on, in the only case that is left."""
    is_raw = isinstance(error, Exception) and not isinstance(error, Error)
    if is_raw and _in_a_package(reversed(list(traceback.walk_tb(steps)))):
        raise failure.exception(0)


def leaving_out(reason: CannotRoll, condition: Value) -> ops.Failure:
    """What to fail with. It raises `reason` if Python may yet decide, as by unrolling a loop."""
    trace, line = current_scope().trace, _in_a_package(traceback.walk_stack(sys._getframe()))
    is_final = type(reason) is not TooDeep and not any(trial.is_loop for trial in trace.trials)
    if not (line and is_final) or trace.has_all_values or trace.can_compute(condition):
        raise reason
    source = call.caller if (call := library_call()) else user_line()
    where = "" if str(reason.source) in (line, str(source)) else f" ({reason.source})"
    cause = f"the branch at {line} is needed, but cannot be compiled: {reason}{where}. {_WAY_OUT}"
    failure = ops.Failure(BranchLeftOut, cause.replace("{", "{{").replace("}", "}}"), source)
    trace.on_exit.push(functools.partial(_blame, failure))
    return failure
