"""Recognise a program that spends its time in loops over a few elements, which suit a CPU."""

from __future__ import annotations

from lowering.platforms.native.boxes import FEW
from lowering.platforms.native.effort import elements_of
from tracer import ops
from tracer.ir import Region

_TRIPS_IF_UNKNOWN = 1000


def _work(region: Region, repeats: int = 1) -> tuple[int, int]:
    """Runs of ops on a few elements, and the elements of the other ops."""
    scalar = bulk = 0
    for node in region.nodes:
        trips = (node.attrs["bound"] or _TRIPS_IF_UNKNOWN) if node.op is ops.loop else 1
        for inner in node.regions:
            more = _work(inner, repeats * trips)
            scalar, bulk = scalar + more[0], bulk + more[1]
        if (size := elements_of(node)) <= FEW:
            scalar += repeats
        else:
            bulk += size * repeats
    return scalar, bulk


def is_mostly_scalar_loops(region: Region) -> bool:
    scalar, bulk = _work(region)
    return scalar > max(10_000, bulk / 4) and any(node.op is ops.loop for node in region.walk())
