"""A loop with no bound and few inputs carries its Jacobian forwards, and is never reversed.

That takes one run and no memory, where checkpoints would take several runs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.forward import jvp_region
from autodiff.engine.sweeps import instead_of
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value, build_region, remark, replay

_MOST_DIRECTIONS, _MOST_FOR_ARRAYS = 6, 2
_FEW_ELEMENTS = 16


def _is_alike_in_both_modes(node: Node) -> bool:
    """A product has no strong zeros, and a user's rule need not be linear."""
    if node.op in (ops.loop, ops.case):
        return True
    config = node.origin.settings.config
    is_plain = not node.op.has(Trait.COSTLY) and not node.regions and config.strong_zero
    return is_plain and not config.debug_nans and all(y.kind != "c" for y in node.results)


def suits(adjoints: Adjoints, loop: Node) -> bool:
    if loop.attrs["bound"] is not None or loop.attrs["schedule"]:
        return False
    inputs = set(filter(adjoints.wants, loop.inputs))
    is_small = sum(y.size for y in loop.results) <= _FEW_ELEMENTS
    is_few = sum(x.size for x in inputs) <= (_MOST_DIRECTIONS if is_small else _MOST_FOR_ARRAYS)
    is_real = all(x.kind == "f" and x.size for x in inputs)
    return is_few and is_real and all(map(_is_alike_in_both_modes, loop.walk()))


def _with_column(region: Region, varied: int, element: int, seeded: Sequence[int]) -> Region:
    """`region`, which also returns the derivatives of its `seeded` results by one element."""

    def body(*inputs: Value) -> list[Value]:
        x, count = inputs[varied], len(region.results)
        unit = ops.constant(np.arange(x.size).reshape(x.shape) == element, x.dtype)
        others = dict(zip(region.parameters, inputs, strict=True))
        alone = Region([region.parameters[varied]], region.nodes, region.results)
        results = replay(jvp_region(alone), [x, unit], others)
        return [*results[:count], *(results[count + i] for i in seeded)]

    return ops.DropDeadState().run(build_region(region.parameter_types, body))


def _inner_product(a: Value, b: Value, like: Value) -> Value:
    total = ops.reduce_sum(ops.strong_multiply(a, b), dimensions=tuple(range(a.ndim)))
    return ops.reshaped(ops.cast(total, like.dtype), (1,))


def preaccumulate(adjoints: Adjoints, loop: Node, seeds: Sequence[Value | None]) -> None:
    inputs = list(dict.fromkeys(filter(adjoints.wants, loop.inputs)))
    given = {i: d for i, d in enumerate(seeds) if d is not None}
    count = sum(x.size for x in inputs)
    remark("reversed", f"differentiated forwards in {count} directions, with no tape: 0 bytes")

    def with_jacobian() -> Sequence[Value]:
        region = build_region(
            [x.type for x in inputs],
            lambda *xs: Pass(dict(zip(inputs, xs, strict=True))).copy(loop),
        )
        for varied, x in enumerate(inputs):
            for element in range(x.size):
                region = _with_column(region, varied, element, list(given))
        return replay(region, inputs)

    columns = iter(instead_of(loop, with_jacobian)[len(loop.results) :])
    for x in inputs:
        terms = [
            [_inner_product(d, next(columns), x) for d in given.values()] for _ in range(x.size)
        ]
        totals = (sum(rest, first) for first, *rest in terms)
        adjoints.add(x, ops.reshaped(ops.concatenate(*totals, dimension=0), x.shape))
