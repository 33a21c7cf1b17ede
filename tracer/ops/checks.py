"""Errors that only the run can find."""

from __future__ import annotations

from typing import NamedTuple

from tracer import dtypes
from tracer.dtypes import NDArray
from tracer.errors import explain
from tracer.ir import Tensor, op, require
from tracer.source import Source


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
