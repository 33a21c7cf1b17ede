"""A StableHLO module as plain data: what the parser hands to the reader."""

from __future__ import annotations

from typing import Any, NamedTuple

from tracer.base.source import Source
from tracer.ir import Tensor


class Operation(NamedTuple):
    """Values are numbered within their function, and tuples are flattened away."""

    name: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    types: tuple[Tensor, ...]
    attrs: dict[str, Any]
    """Numbers, strings, tuples, dictionaries and arrays. A splat is a 0-d array."""
    verbatim: dict[str, str]
    """The attributes in MLIR's syntax, for passing the op through."""
    regions: tuple[Block, ...]
    source: Source

    @property
    def callees(self) -> tuple[str, ...]:
        named = (self.attrs[key] for key in ("callee", "decomposition") if key in self.attrs)
        return (*named, *self.attrs.get("called_computations", ()))


class Block(NamedTuple):
    parameters: tuple[int, ...]
    types: tuple[Tensor, ...]
    operations: tuple[Operation, ...]
    results: tuple[int, ...]


class Function(NamedTuple):
    body: Block
    readers: dict[int, set[str]]
    """For each value that is used: the names of the ops, or targets of the calls, that use it."""


class Specialisation(NamedTuple):
    """What a module with dynamic shapes is read for."""

    shapes: tuple[tuple[int, ...], ...]
    """Of all the parameters of its entry."""
    platform: int | None = None
    """The value of the first, if that is JAX's index of the platform."""


class Polymorphic(NamedTuple):
    """What the parser says of a module that needs a `Specialisation`."""

    parameter_types: list[str]


class Module(NamedTuple):
    entry: Function
    functions: dict[str, Function]
    """Those that the entry can reach."""
