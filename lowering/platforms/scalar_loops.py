"""Loops over single elements on a CPU, where starting a kernel costs more than an op does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.platforms.fusion import is_fusible
from lowering.writing.legaliser import outlined
from lowering.writing.spelling.registry import Verbatim
from tracer import ops
from tracer.ir import Constant, Node, Pass, Region, Trait, Value, build_region

_ONE_KERNEL = {
    "mhlo.frontend_attributes": Verbatim('{xla_cpu_small_call = "true", inlineable = "false"}')
}
"""XLA marks a loop this way itself, but only if its body touches under a kilobyte."""


def _is_scalar_loop(node: Node) -> bool:
    control = ops.loop, ops.case, ops.check
    return node.op is ops.loop and all(
        (is_fusible(inner) and inner.op is not ops.gather) or inner.op in control
        for inner in node.walk()
    )


def _as_kernel(emit: Callable[[], Sequence[Value]]) -> list[Value]:
    """Constant results stay outside, so that a loop that never stops early still shows it."""
    body = build_region([], emit)
    computed = [y for y in body.results if not isinstance(y, Constant)]
    found = iter(outlined.emit(regions=(Region((), body.nodes, computed),), **_ONE_KERNEL))
    return [y if isinstance(y, Constant) else next(found) for y in body.results]


class _OutlineEveryPart(Pass):
    """From jax 0.12.2, XLA ignores the mark if ops in a body or a branch could run side by side.
    So each of those is one kernel too.

    The counter's increment is added later, outside it. If a body were only a call, XLA would take
    the counter for a constant.
    """

    def visit(self, node: Node) -> Sequence[Value]:
        return _as_kernel(lambda: self.copy(node)) if node.op is ops.loop else self.copy(node)

    def visit_region(self, owner: Node, region: Region) -> Region:
        return build_region(
            region.parameter_types, lambda *xs: _as_kernel(lambda: self.inline(region, xs))
        )


class OutlineScalarLoops(Pass):
    """Have each outermost scalar loop compiled as one function."""

    def visit(self, node: Node) -> Sequence[Value]:
        if _is_scalar_loop(node):
            return _OutlineEveryPart(self.copies).visit(node)
        return Pass(self.copies).copy(node) if node.op is ops.loop else self.copy(node)


def _work(region: Region, repeats: int = 1) -> tuple[int, int, int]:
    """Ops in all, runs of ops on one element, and elements made by other ops."""
    count, scalar, bulk = len(region.nodes), 0, 0
    for node in region.nodes:
        for inner in node.regions:
            more = _work(inner, repeats * (node.attrs.get("bound") or 1))
            count, scalar, bulk = count + more[0], scalar + more[1], bulk + more[2]
        if node.results and not node.regions:
            size = (node.operands[1] if node.op.has(Trait.WRITE) else node.results[0]).size
            scalar, bulk = (
                (scalar + repeats, bulk) if size == 1 else (scalar, bulk + size * repeats)
            )
    return count, scalar, bulk


def is_mostly_scalar_loops(region: Region) -> bool:
    """For a short program that spends its time in scalar loops, where fusion only hinders."""
    count, scalar, bulk = _work(region)
    return count < 2000 and scalar > 10_000 and scalar > bulk / 4
