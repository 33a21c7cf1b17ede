"""The errors and the warning that users see."""

from __future__ import annotations

import contextlib
import linecache
import threading
import warnings
from collections.abc import Iterator
from typing import Self

from tracer.base.source import Source, library_call, user_frame, user_line

OWN_RULE = (
    "To give the call a derivative, wrap it in `ad.custom_adjoint` and run it by `ad.host_call`. "
    "If it needs none, pass `ad.stop_gradient(x)`."
)
BARE_VALUES = "Use `.to_numpy()` on labelled data, once it is aligned and has no missing values."


def message_at(cause: str, way_out: str, source: Source | None = None) -> str:
    """A message with the user's line, the cause and a way out."""
    if source is None and (call := library_call()):
        inside, source = user_line(), call.caller
        cause = f"{cause} That is inside `{call.name}`, which has no rule"
        if call.name.startswith(("pandas.", "xarray.")):
            cause, way_out = f"{cause}.", BARE_VALUES
        elif inside == source:  # the user cannot change the library's code
            cause, way_out = f"{cause}.", OWN_RULE
        else:
            cause, way_out = f"{cause}, at {inside}.", f"{way_out} {OWN_RULE}"
    source = source or user_line()
    code = linecache.getline(source.file, source.line).strip()
    lines = [f"{source}: {cause}", code and f"    {code}", way_out]
    return "\n".join(line for line in lines if line)


class Error(Exception):
    """The base of this library's errors."""

    cause = ""
    source: Source | None = None
    """The innermost line that is to blame."""

    @classmethod
    def at_line(cls, cause: str, way_out: str, source: Source | None = None) -> Self:
        error = cls(message_at(cause, way_out, source))
        error.cause, error.source = cause, source or user_line()
        return error


class TracingError(Error):
    """The function does something that cannot be traced faithfully."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if _REFUSALS.raised is not None:
            _REFUSALS.raised.append(self)


def without_a_rule(cause: str) -> TracingError:
    return TracingError.at_line(cause, OWN_RULE)


class _Refusals(threading.local):
    """Not kept by the trace, since layers below it raise these errors too."""

    raised: list[TracingError] | None = None


_REFUSALS = _Refusals()


@contextlib.contextmanager
def refusals_kept() -> Iterator[None]:
    """Raise a `TracingError` that was caught on its way, as by `except Exception` or by NumPy.

    Plain NumPy would not have raised it, so what ran afterwards is not the user's function.
    """
    refusals: list[TracingError] = []
    outer, _REFUSALS.raised = _REFUSALS.raised, refusals
    try:
        yield
    except Exception as error:
        if not refusals or isinstance(error, TracingError):
            raise
        raise refusals[0].with_traceback(error.__traceback__) from None
    finally:
        _REFUSALS.raised = outer
    if refusals:
        raise refusals[0]


@contextlib.contextmanager
def refusals_ignored() -> Iterator[None]:
    """For our own code, which knows what to do about a `TracingError`."""
    outer, _REFUSALS.raised = _REFUSALS.raised, None
    try:
        yield
    finally:
        _REFUSALS.raised = outer


class MergeError(TracingError):
    """A compiled loop or branch has lost what plain Python would know, such as an identity."""


class BranchLeftOut(MergeError):
    """The program has reached a branch of a package's code that could not be compiled."""


class TracingTypeError(TracingError, TypeError):
    """An argument or a result is of a kind that the call cannot take."""


class TracingValueError(MergeError, ValueError):
    """An array cannot take a write."""


class DifferentiationError(Error):
    """An active operation has no derivative rule."""


class CompileError(Error):
    """XLA cannot compile the program, or run one of its custom calls."""


class ConfigurationError(Error, ValueError):
    """An option or an environment variable has a value that cannot be used."""


class DonationError(Error, RuntimeError):
    """An array cannot be donated, or is used after it was."""


class ForkError(Error, RuntimeError):
    """XLA is needed in a process that was forked after it had started."""


class OutOfMemoryError(Error, MemoryError):
    """A program needs more memory than the device has."""


class ModuleError(Error, ValueError):
    """A StableHLO module cannot be read, or does not fit the call."""


class NaNError(Error, FloatingPointError):
    """`debug_nans` found a NaN."""


class PerformanceWarning(UserWarning):
    """The result is right, but the code took a slow path."""


def warn_of_slow_path(message: str, source: Source) -> None:
    """Give a `PerformanceWarning` that the filters see as coming from the user's module."""
    frame = user_frame()
    namespace = frame.f_globals if frame else {}
    warnings.warn_explicit(
        f"{source}: {message}",
        PerformanceWarning,
        *source,
        module=namespace.get("__name__", source.file),
        registry=namespace.setdefault("__warningregistry__", {}),
    )
