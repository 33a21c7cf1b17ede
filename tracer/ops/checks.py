"""Errors that can be detected only at run time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import BranchLeftOut, TracingError, message_at
from tracer.base.source import Source
from tracer.ir import Node, Region, Tensor, Trait, op, require


class Failure(NamedTuple):
    """The exception that a failed check raises. `{}` in `cause` stands for the offending number."""

    error: type[BaseException]
    cause: str
    source: Source
    arguments: tuple[Hashable, ...] | None = None
    """The exception's arguments, if it comes from the user's own `raise`."""
    way_out: str = ""

    def exception(self, culprit: int) -> BaseException:
        if self.arguments is not None:
            error = self.error(*self.arguments)
            error.add_note(message_at("raised here, in a compiled branch.", "", self.source))
            return error
        return self.error(message_at(self.cause.format(culprit), self.way_out, self.source))


def _check(failed: NDArray, culprit: NDArray, failure: Failure) -> tuple[()]:
    if failed:
        raise failure.exception(int(culprit))
    return ()


@op("ad.check", _check, Trait.EFFECT)
def check(failed: Tensor, culprit: Tensor, *, failure: Failure) -> list[Tensor]:
    require((failed, culprit) == (Tensor((), dtypes.bool_), Tensor((), dtypes.int64)), "scalars")
    return []


def require_every_branch(region: Region) -> None:
    """Raise now what the program would, if it came to a branch that is left out."""
    for node in region.walk():
        if node.op is check and node.attrs["failure"].error is BranchLeftOut:
            raise node.attrs["failure"].exception(0)


def require_repeatable(nodes: Iterable[Node], purpose: str) -> None:
    for node in (inner for outer in nodes for inner in outer.walk()):
        if node.op.has(Trait.RANDOM):
            raise TracingError.at_line(
                f"{purpose} would run `{node.op.name}` again, and get other numbers.",
                "Pass the noise in, or use `stablehlo.rng_bit_generator` with a state.",
                node.source,
            )
