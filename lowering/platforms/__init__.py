"""Every choice that depends on the platform. The passes before this one know of none."""

from __future__ import annotations

from typing import Any, NamedTuple

from lowering import xla
from lowering.platforms import fusion, ordering
from lowering.platforms.adapting import adapted
from lowering.platforms.aliasing import with_unshared_barriers
from lowering.writing.legaliser import Legal, legalise
from lowering.writing.writer import write
from tracer import ops
from tracer.ir import Region


class Prepared(NamedTuple):
    text: str
    legal: Legal
    compiler_options: dict[str, Any]


def _written(legal: Legal, platform: str, options: dict[str, Any]) -> Prepared:
    return Prepared(write(legal.region, platform), legal, options)


def _has(legal: Legal, name: str) -> bool:
    return any(inner.op.name == name for node in legal.region.nodes for inner in node.and_nested())


def _for_a_cpu(region: Region, can_set_options: bool) -> Prepared:
    if can_set_options and fusion.is_better_unfused(region):
        # The oldest XLA drops a barrier in a small loop, or chokes on it.
        legal = legalise(fusion.with_loops_as_kernels(ordering.by_dependence(region)))
        return _written(legal, "cpu", {"xla_disable_hlo_passes": "fusion"})
    region = fusion.with_values_stored(region, fusion.long_chains, fusion.shared_sines)
    legal = legalise(ordering.by_barriers(region))
    if not (can_set_options and xla.JAX_VERSION < (0, 12) and _has(legal, ops.barrier.name)):
        return _written(legal, "cpu", {})
    # These would drop barriers before fusion, and fail on one in a small loop.
    options = {"xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting"}
    return _written(legal._replace(region=with_unshared_barriers(legal.region)), "cpu", options)


def _for_an_accelerator(region: Region, platform: str, can_set_options: bool) -> Prepared:
    legal = legalise(fusion.with_values_stored(region, fusion.long_chains))
    if not (can_set_options and _has(legal, "stablehlo.while")):
        return _written(legal, platform, {})
    # This evaluates each index for each trip. That takes a minute for 300,000 trips, and fails
    # if a barrier or an inner loop lies between the counter and the index.
    return _written(legal, platform, {"xla_disable_hlo_passes": "dynamic-slice-annotator"})


def prepare(optimised: Region, platform: str, *, can_set_options: bool = True) -> Prepared:
    region = adapted(optimised, platform)
    if platform == "cpu":
        return _for_a_cpu(region, can_set_options)
    return _for_an_accelerator(region, platform, can_set_options)
