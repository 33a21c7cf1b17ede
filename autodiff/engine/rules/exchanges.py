"""Transposes of the exchanges between devices.

Reading a module usually removes `collect` and `distribute` before anything is differentiated. But a
rule of JAX's that has a collective in it is transposed while it is read.
"""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import linear, transposes_to
from lowering.passes.batching import collect, distribute, placed
from tracer import ops
from tracer.ir import Value

transposes_to(placed, lambda d, x, **hint: placed(d, **hint))


@linear(collect)
def sum_and_scatter(
    adjoints: Adjoints, d: Value, x: Value, index: Value, *, dimension: int, size: int
) -> None:
    total = ops.reduce_sum(collect(d, index, dimension=0, size=size), dimensions=(0,))
    adjoints.add(x, distribute(total, index, dimension=dimension))


@linear(distribute)
def embed_own_part(adjoints: Adjoints, d: Value, x: Value, index: Value, *, dimension: int) -> None:
    is_own = ops.equal(ops.positions(x.shape, dimension), ops.broadcast_to(index, x.shape))
    adjoints.add(x, ops.select(is_own, ops.spread(d, x.shape, (dimension,)), 0))
