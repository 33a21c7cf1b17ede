"""A spelling takes an op's operands and attributes, and emits the StableHLO that stands for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Op, Region, Tensor, Value, build_region

Spelling = Callable[..., Any]
S = TypeVar("S", bound=Spelling)

SPELLINGS: dict[Op, Spelling] = {}


def spells(op: Op) -> Callable[[S], S]:
    def register(spelling: S) -> S:
        SPELLINGS[op] = spelling
        return spelling

    return register


class Verbatim(str):
    """An attribute in MLIR's own syntax."""


@functools.cache
def raw_op(name: str) -> Op:
    return Op(name, lambda *_, types, **__: list(types))


def raw(
    name: str,
    operands: Sequence[Value],
    types: Sequence[Tensor],
    /,
    *regions: Region,
    **attrs: Any,
) -> tuple[Value, ...]:
    """A StableHLO op just as given. It is never simplified, and jaxlib checks its types."""
    return raw_op(name).emit(*operands, regions=regions, types=tuple(types), **attrs)


def structure(name: str, **fields: int | Axes) -> Verbatim:
    """An attribute such as `#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`."""
    spelled = (
        f"{key} = {x if isinstance(x, int) else list(x)}" for key, x in fields.items() if x != ()
    )
    return Verbatim(f"#stablehlo.{name}<{', '.join(spelled)}>")


def combiner(element_types: Sequence[dtypes.DType], combine: Callable[..., Any]) -> Region:
    """The body of a reduction or a scatter."""

    def body(*scalars: Value) -> Sequence[Value]:
        result = combine(*scalars)
        return [result] if isinstance(result, Value) else result

    return build_region([Tensor((), dtype) for dtype in element_types] * 2, body)


def in_single_precision(spelling: Spelling) -> Spelling:
    """Do the work of a half-precision op in float32, as NumPy does."""

    def widened(*operands: Value, **attrs: Any) -> Value:
        dtype = operands[0].dtype
        wide = [ops.cast(x, dtypes.at_least_single(dtype)) for x in operands]
        return ops.cast(spelling(*wide, **attrs), dtype)

    return widened


def padding_attribute(pairs: Sequence[Sequence[int]]) -> Verbatim:
    return Verbatim(f"dense<{[list(pair) for pair in pairs]}> : tensor<{len(pairs)}x2xi64>")
