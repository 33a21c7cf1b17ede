"""Run an optimised program in NumPy, where compiling it would cost more than it could save.

XLA takes about 2 ms to compile an op, and NumPy a few microseconds to run a small one. Outside
`compile` every call is traced anyway, which takes longer than that. So for the thousands of tiny
ops that a scalar Python loop leaves, the first call is far faster this way, and later ones are
little slower.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.executable import PendingCheck, Run
from tracer.ir import Constant, Region, Value

_FEWEST_OPS = 1500
_MOST_ELEMENTS_PER_OP = 20_000


def is_better_interpreted(region: Region) -> bool:
    count = len(region.nodes)
    if count < _FEWEST_OPS or any(node.regions or not node.op.folds for node in region.nodes):
        return False
    elements = sum(value.size for node in region.nodes for value in node.results)
    return elements < count * _MOST_ELEMENTS_PER_OP


class Interpreted:
    """Stands in for an executable."""

    def __init__(self, region: Region) -> None:
        self._region = region
        last_use = {x: i for i, node in enumerate(region.nodes) for x in node.operands}
        used = [*last_use, *region.results]
        self._constants: dict[Value, Any] = {x: x.array for x in used if isinstance(x, Constant)}
        self._finished: list[list[Value]] = [[] for _ in region.nodes]
        for value in last_use.keys() - set(region.results):
            self._finished[last_use[value]].append(value)

    def __call__(self, inputs: Sequence[Any], inherited: Sequence[PendingCheck]) -> Run:
        arrays: dict[Value, Any] = dict(zip(self._region.parameters, inputs, strict=True))
        arrays.update(self._constants)
        with np.errstate(all="ignore"):
            for node, finished in zip(self._region.nodes, self._finished, strict=True):
                assert node.op.evaluate
                results = node.op.evaluate(*[arrays[x] for x in node.operands], **node.attrs)
                if len(node.results) == 1:
                    results = (results,)
                for value, result in zip(node.results, results, strict=True):
                    arrays[value] = np.asarray(result, value.type.dtype)
                for value in finished:
                    del arrays[value]
        return [arrays[x] for x in self._region.results], tuple(inherited)
