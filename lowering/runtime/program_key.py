"""A traced program as a cache key: its structure, with its numbers set apart."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from tracer.ir import Constant, Region, Tensor, Value


class ProgramKey:
    """Equal for two programs that differ at most in the values of their constants."""

    def __init__(self, region: Region) -> None:
        self.constants: list[Constant] = []
        self._numbers: dict[Value, int] = {}
        self._counter = itertools.count()
        self._words: list[Hashable] = []
        self._describe(region)
        self.structure: Hashable = tuple(self._words)

    def _describe(self, region: Region) -> None:
        """One flat list, in which an op begins each node: tuples would cost more than the walk."""
        add, numbers, counter = self._words.append, self._numbers, self._counter
        add((len(region.nodes), *region.parameter_types))
        numbers.update(zip(region.parameters, counter, strict=False))
        settings = None
        for node in region.nodes:
            add(node.op)
            if node.origin.settings is not settings and node.origin.settings != settings:
                add(settings := node.origin.settings)
            for x in node.operands:
                add(numbers[x] if x in numbers else self._first_use(x))
            if node.attrs:
                add(tuple(node.attrs.items()))
            for inner in node.regions:
                self._describe(inner)
            for y in node.results:
                numbers[y] = next(counter)
        add(tuple([numbers[x] if x in numbers else self._first_use(x) for x in region.results]))

    def _first_use(self, constant: Value) -> Tensor:
        assert isinstance(constant, Constant), "only constants are used without a definition"
        self._numbers[constant] = next(self._counter)
        self.constants.append(constant)
        return constant.type

    def bits(self) -> tuple[bytes, ...]:
        return tuple([constant.array.tobytes() for constant in self.constants])
