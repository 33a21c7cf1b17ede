"""Errors that only the run can find."""

from __future__ import annotations

from typing import NamedTuple

from tracer import dtypes
from tracer.dtypes import NDArray
from tracer.errors import explain
from tracer.ir import Tensor, Value, op, require
from tracer.ops.constants import constant
from tracer.source import Source, user_line


class Failure(NamedTuple):
    """An exception in waiting. A `{}` in the cause stands for the offending number."""

    error: type[Exception]
    cause: str
    source: Source

    def exception(self, culprit: int) -> Exception:
        return self.error(explain(self.cause.format(culprit), "", self.source))


def _check(failed: NDArray, culprit: NDArray, failure: Failure) -> tuple[()]:
    if failed:
        raise failure.exception(int(culprit))
    return ()


@op("ad.check", _check, effect=True)
def check(failed: Tensor, culprit: Tensor, *, failure: Failure) -> list[Tensor]:
    require((failed, culprit) == (Tensor((), dtypes.bool_), Tensor((), dtypes.int64)), "scalars")
    return []


def raise_if(
    failed: Value, error: type[Exception], cause: str, culprit: Value | None = None
) -> None:
    """Make the program raise `error`, at the user's current line, if `failed` is true."""
    culprit = constant(0, dtypes.int64) if culprit is None else culprit
    check.emit(failed, culprit, failure=Failure(error, cause, user_line()))
