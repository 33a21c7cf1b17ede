"""A StableHLO module as plain data: what the parser hands to the reader."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from tracer.base.dtypes import NDArray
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
    replicas: int = 1
    partitions: int = 1


class Mesh(NamedTuple):
    axes: dict[str, int]
    """The size of each, the slowest first."""
    order: tuple[int, ...] = ()
    """The numbers of the devices, unless they just count up."""

    @property
    def ids(self) -> NDArray:
        shape = tuple(self.axes.values())
        return np.reshape(self.order or np.arange(math.prod(shape)), shape)

    def stride(self, axis: str) -> int:
        return math.prod(list(self.axes.values())[list(self.axes).index(axis) + 1 :])


class Sharding(NamedTuple):
    mesh: Mesh
    dimensions: tuple[tuple[str, ...], ...]
    """For each of the array's, the axes of the mesh that split it, the slowest first."""
    unreduced: tuple[str, ...] = ()
    """The axes along which devices hold terms, whose `reduction` is the array."""
    reduction: str = "SUM"

    def along(self, axes: Container[str]) -> Sharding:
        """Without the mesh's other axes."""

        def kept(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple([name for name in names if name in axes])

        return self._replace(
            dimensions=tuple(map(kept, self.dimensions)), unreduced=kept(self.unreduced)
        )
