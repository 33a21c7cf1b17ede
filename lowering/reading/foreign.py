"""Ops from a module that we know nothing about. XLA runs them, and they have no derivative."""

from __future__ import annotations

import functools
from typing import Any

from lowering import xla
from lowering.runtime.cache import back_end_for
from tracer.ir import Builder, Op, Region, Tensor, Trait


@functools.cache
def foreign(name: str, is_effect: bool) -> Op:
    def evaluate(*inputs: Any, **attrs: Any) -> Any:
        arrays = [x for x in inputs if not isinstance(x, Region)]
        regions = inputs[len(arrays) :]
        alone = Builder().build(
            [Tensor(x.shape, x.dtype) for x in arrays],
            lambda *operands: op.emit(*operands, regions=regions, **attrs),
        )
        executable, _ = back_end_for(alone, (None,) * len(arrays))
        outputs, _ = executable.run(arrays, ())
        results = [xla.fetch(y) for y in outputs]
        return results[0] if len(results) == 1 else results

    traits = [Trait.OPAQUE, *([Trait.EFFECT] if is_effect else [])]
    traits += [Trait.EFFECT, Trait.RANDOM] if name == "stablehlo.rng" else []
    op = Op(name, lambda *_, types, **__: list(types), evaluate, traits)
    return op
