"""The scalar bodies of reductions and scatters, applied to whole arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lowering.passes.batching import mapped
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Builder, Node, Op, Region, Tensor, Trait, Value, evaluate, replay

_REDUCTIONS = {
    ops.add: ops.reduce_sum,
    ops.multiply: ops.reduce_prod,
    ops.maximum: ops.reduce_max,
    ops.minimum: ops.reduce_min,
}
_LOGICAL = {ops.bit_or: ops.reduce_max, ops.bit_and: ops.reduce_min}
COMBINE = {reduction: op for op, reduction in _REDUCTIONS.items()}


def combiner_of(body: Region) -> Op | None:
    """The reduction op that is equivalent to `body`, if any."""
    match body.nodes:
        case [Node(op, operands) as node] if node.results == body.results:
            if len(body.parameters) == 2 and set(operands) == set(body.parameters):
                return (_LOGICAL if operands[0].kind == "b" else _REDUCTIONS).get(op)
    return None


def elementwise(body: Region, *arrays: Value) -> Sequence[Value]:
    if not arrays[0].ndim:
        return replay(body, arrays)
    return mapped(functools.partial(elementwise, body), *arrays)


_TRIALS = 64


def _samples(rng: np.random.Generator, type: Tensor) -> NDArray:
    """Small whole numbers, so that sums and products are exact and ties occur."""
    real, imaginary = rng.integers(0 if type.kind in "ub" else -3, 4, (2, _TRIALS))
    numbers = real + 1j * imaginary if type.kind == "c" else real % 2 if type.kind == "b" else real
    return np.asarray(numbers).astype(type.dtype)


def seems_associative(body: Region) -> bool:
    """Test `body` for associativity on random samples.

    StableHLO allows any order of reduction, so a wrong guess breaks no rule. The test only lets a
    body such as `sum + x * x` keep the sequential order that its author assumed.
    """
    if body.captures or any(node.regions or node.op.has(Trait.OPAQUE) for node in body.nodes):
        return False
    rng, count = np.random.default_rng(0), len(body.results)
    stacks = [Tensor((_TRIALS,), type.dtype) for type in body.parameter_types]
    combine = Builder().build(stacks, functools.partial(elementwise, body))
    a, b, c = ([_samples(rng, type) for type in stacks[:count]] for _ in "abc")
    left = evaluate(combine, [*evaluate(combine, [*a, *b]), *c])
    right = evaluate(combine, [*a, *evaluate(combine, [*b, *c])])
    return all(
        np.allclose(x.astype(complex), y.astype(complex), slack, slack, equal_nan=True)
        for x, y in zip(left, right, strict=True)
        for slack in [(1e-4 if x.itemsize > 2 else 3e-2) if dtypes.is_inexact(x.dtype) else 0]
    )
