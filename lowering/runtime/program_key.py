"""A traced program as a cache key: its structure, with its numbers set apart."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable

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
        words, numbers = self._words, self._numbers
        words.append((len(region.nodes), *region.parameter_types))
        numbers.update(zip(region.parameters, self._counter, strict=False))
        for node in region.nodes:
            words.append(
                (node.op, self._uses(node.operands), node.origin.settings, *node.attrs.items())
            )
            for inner in node.regions:
                self._describe(inner)
            numbers.update(zip(node.results, self._counter, strict=False))
        words.append(self._uses(region.results))

    def _uses(self, values: Iterable[Value]) -> tuple[Hashable, ...]:
        numbers = self._numbers
        return tuple([numbers[x] if x in numbers else self._first_use(x) for x in values])

    def _first_use(self, constant: Value) -> Tensor:
        assert isinstance(constant, Constant), "only constants are used without a definition"
        self._numbers[constant] = next(self._counter)
        self.constants.append(constant)
        return constant.type

    def bits(self) -> tuple[bytes, ...]:
        return tuple([constant.array.tobytes() for constant in self.constants])
