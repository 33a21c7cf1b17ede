"""Let the host stop a loop that may never end. XLA has no way to cancel a run.

On a CPU a program reads an aligned ndarray in place, so the loop can poll a flag in one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Builder, Node, Pass, Region, Tensor, Value, build_region, checked

FLAG = Tensor((64,), np.dtype(np.uint8))
"""Each trip reads another byte, or XLA would hoist the read out of the loop."""
_ALIGNMENT = 64


def new_flag() -> NDArray:
    memory = np.zeros(FLAG.size + _ALIGNMENT, FLAG.dtype)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + FLAG.size]


def _is_unbounded(node: Node) -> bool:
    return node.op is ops.loop and node.attrs["bound"] is None


def may_never_end(region: Region) -> bool:
    return any(map(_is_unbounded, region.walk()))


class PollForInterrupts(Pass):
    """The program takes a flag as its last parameter. Once that is set, its results are void."""

    _flag: Value
    _is_inside_a_poll = False

    def run(self, region: Region) -> Region:
        def body(*arguments: Value) -> Sequence[Value]:
            self._flag = arguments[-1]
            return self.inline(region, arguments[:-1])

        polling = Builder().build([*region.parameter_types, FLAG], body)
        return checked(type(self).__name__, polling)

    def visit_region(self, owner: Node, region: Region) -> Region:
        # A counted loop ends by itself, so an inner one is spared the cost.
        if not _is_unbounded(owner) or (self._is_inside_a_poll and not ops.may_stop_early(region)):
            return super().visit_region(owner, region)

        def step(i: Value, *state: Value) -> list[Value]:
            goes_on, *after = self.inline(region, [i, *state])
            byte = ops.item_of(self._flag, i & (FLAG.size - 1))
            return [goes_on & ops.equal(byte, 0), *after]

        outer, self._is_inside_a_poll = self._is_inside_a_poll, True
        body = build_region(region.parameter_types, step)
        self._is_inside_a_poll = outer
        return body
