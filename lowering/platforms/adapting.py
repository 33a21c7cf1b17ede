"""Swap single ops for the forms that a platform computes rightly, or faster."""

from __future__ import annotations

from lowering.platforms import cpu_products
from tracer import ops
from tracer.base.errors import CompileError
from tracer.ir import Attributes, Builder, Op, Region, Value


class _Adapter(Builder):
    def __init__(self, platform: str, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.platform = platform

    def nested(self) -> Builder:
        return _Adapter(self.platform, self)

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op is ops.approx_top_k and not attrs["is_fallback"] and self.platform != "tpu":
            raise CompileError.at_line(
                f"XLA has no ApproxTopK for the platform {self.platform!r}.",
                "Leave `fallback_approx_top_k_lowering` on, for an exact top-k there.",
                self.origin.source,
            )
        # XLA ignores every algorithm on a CPU, and computes the nine products in TF32 on a GPU.
        algorithm = attrs.get("algorithm") if op is ops.dot_general else None
        if algorithm and (self.platform == "cpu" or algorithm.num_primitive_operations == 9):
            return (ops.emulated_dot(operands[0], operands[1], **attrs),)
        for form in cpu_products.FASTER_FORMS.get(op, ()) if self.platform == "cpu" else ():
            if (result := form(*operands, **attrs)) is not None:
                return (result,)
        return super().emit(op, operands, attrs, regions)


def adapted(region: Region, platform: str) -> Region:
    return _Adapter(platform).rebuild(region)
