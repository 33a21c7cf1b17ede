"""Turn constants into parameters, or parameters into constants."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.base.dtypes import DType, NDArray
from tracer.ir import Builder, Constant, Region, Tensor, Value, replay


def _by_dtype(constants: Iterable[Constant]) -> list[list[Constant]]:
    groups: dict[DType, list[Constant]] = {}
    for constant in constants:
        groups.setdefault(constant.dtype, []).append(constant)
    return list(groups.values())


def packed(constants: Sequence[Constant]) -> list[NDArray]:
    """One vector for each dtype, so that many varying numbers cost few transfers."""
    return [np.concatenate([c.array.reshape(-1) for c in group]) for group in _by_dtype(constants)]


def with_parameters_for(region: Region, constants: Sequence[Constant]) -> Region:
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
    return Builder().build([*region.parameter_types, *vectors], body) if constants else region


def with_constants_for(region: Region, arrays: dict[Value, Any]) -> Region:
    """`region`, with constants in place of some of its parameters."""
    kept = [parameter for parameter in region.parameters if parameter not in arrays]

    def body(*arguments: Value) -> Sequence[Value]:
        given = dict(zip(kept, arguments, strict=True))
        given.update((value, ops.constant(array, value.dtype)) for value, array in arrays.items())
        return replay(region, [given[parameter] for parameter in region.parameters])

    return Builder().build([parameter.type for parameter in kept], body) if arrays else region
