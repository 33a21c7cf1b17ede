"""A traced program as a cache key: its structure, with its numbers set apart."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.base.dtypes import DType, NDArray
from tracer.ir import Builder, Constant, Region, Tensor, Value, replay


class ProgramKey:
    """Equal for two programs that differ at most in the values of their constants."""

    def __init__(self, region: Region) -> None:
        self.constants: list[Constant] = []
        self._numbers: dict[Value, int] = {}
        self._counter = itertools.count()
        self._words: list[Hashable] = []
        self._describe(region)
        self.key: Hashable = tuple(self._words)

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


def _by_dtype(constants: Iterable[Constant]) -> list[list[Constant]]:
    groups: dict[DType, list[Constant]] = {}
    for constant in constants:
        groups.setdefault(constant.dtype, []).append(constant)
    return list(groups.values())


def packed(constants: Sequence[Constant]) -> list[NDArray]:
    """One vector for each dtype, so that many varying numbers cost few transfers."""
    return [np.concatenate([c.array.reshape(-1) for c in group]) for group in _by_dtype(constants)]


def with_parameters_for(region: Region, constants: Sequence[Constant], builder: Builder) -> Region:
    """`region`, taking `packed(constants)` as further parameters."""
    count = len(region.parameters)

    def body(*arguments: Value) -> Sequence[Value]:
        copies: dict[Value, Value] = {}
        for vector, group in zip(arguments[count:], _by_dtype(constants), strict=True):
            edges = itertools.accumulate((constant.size for constant in group), initial=0)
            for constant, ends in zip(group, itertools.pairwise(edges), strict=True):
                copies[constant] = ops.reshaped(ops.slice_axis(vector, 0, *ends), constant.shape)
        return replay(region, arguments[:count], copies)

    vectors = [Tensor(vector.shape, vector.dtype) for vector in packed(constants)]
    return builder.build([*region.parameter_types, *vectors], body)


def with_constants_for(region: Region, arrays: dict[Value, Any]) -> Region:
    """`region`, with constants in place of some of its parameters."""
    kept = [parameter for parameter in region.parameters if parameter not in arrays]

    def body(*arguments: Value) -> Sequence[Value]:
        given = dict(zip(kept, arguments, strict=True))
        given.update((value, ops.constant(array, value.dtype)) for value, array in arrays.items())
        return replay(region, [given[parameter] for parameter in region.parameters])

    return Builder().build([parameter.type for parameter in kept], body) if arrays else region
