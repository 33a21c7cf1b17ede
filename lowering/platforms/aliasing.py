"""Give each barrier an array of its own, for an XLA that keeps barriers to the end.

A barrier's result shares the memory of its operand. If one kernel reads both, XLA before 0.12 looks
only at how the operand is read, and may write the kernel's result over elements still to be read.
"""

from __future__ import annotations

from tracer import ops
from tracer.base import dtypes
from tracer.ir import Attributes, Builder, Op, Region, Value


class _Separator(Builder):
    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op is ops.barrier:
            operands = tuple([self._own(x) if self._may_be_reused(x) else x for x in operands])
        return super().emit(op, operands, attrs, regions)

    def _may_be_reused(self, x: Value) -> bool:
        """Memory that came into the region is not."""
        while x.producer and x.producer.op is ops.reshape:
            x = x.producer.operands[0]
        return x.size > 1 and x.producer is not None and x.scope is self

    def _own(self, x: Value) -> Value:
        """A copy that XLA cannot drop, and that fuses with whatever computes `x`."""
        always = ops.barrier(ops.constant(True, dtypes.bool_))
        return ops.select(ops.broadcast_to(always, x.shape), x, 0)


def with_unshared_barriers(legal: Region) -> Region:
    return _Separator().rebuild(legal)
