"""Recognise a program that spends its time in loops over single elements, which suit a CPU."""

from __future__ import annotations

from tracer.ir import Region, Trait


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
    count, scalar, bulk = _work(region)
    return count < 2000 and scalar > 10_000 and scalar > bulk / 4
