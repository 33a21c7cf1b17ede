"""Errors that only the run can find."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import NaNError, explain
from tracer.base.source import Source
from tracer.ir import Tensor, Value, op, require
from tracer.ops.constants import integer
from tracer.ops.idioms.elements import any_true, is_nan


class Failure(NamedTuple):
    """An exception in waiting. A `{}` in the cause stands for the offending number."""

    error: type[BaseException]
    cause: str
    source: Source
    arguments: tuple[Hashable, ...] | None = None
    """Those of an exception that the user's own `raise` made."""

    def exception(self, culprit: int) -> BaseException:
        if self.arguments is not None:
            error = self.error(*self.arguments)
            error.add_note(explain("raised here, in a compiled branch.", "", self.source))
            return error
        return self.error(explain(self.cause.format(culprit), "", self.source))


def _check(failed: NDArray, culprit: NDArray, failure: Failure) -> tuple[()]:
    if failed:
        raise failure.exception(int(culprit))
    return ()


@op("ad.check", _check, effect=True)
def check(failed: Tensor, culprit: Tensor, *, failure: Failure) -> list[Tensor]:
    require((failed, culprit) == (Tensor((), dtypes.bool_), Tensor((), dtypes.int64)), "scalars")
    return []


def check_for_nan(x: Value, operation: str, sweep: str, source: Source) -> None:
    if dtypes.is_inexact(x.dtype):
        failure = Failure(NaNError, f"`{operation}` gave NaN in the {sweep} sweep.", source)
        check.emit(any_true(is_nan(x)), integer(0), failure=failure)
