"""The passes that take an optimised program to StableHLO, as one list for each platform."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lowering import xla
from lowering.passes.optimiser import DropRules, without_checks
from lowering.passes.packing import Pack
from lowering.platforms import (
    aliasing,
    capabilities,
    clamps,
    cpu_products,
    fusion,
    gpu_loops,
    gpu_windows,
    if_conversion,
    interrupts,
    numerics,
    ordering,
    placing,
    short_reductions,
)
from lowering.platforms.native import jit
from lowering.platforms.native.kernels import CallKernels
from lowering.platforms.native.loops import OutlineLoops
from lowering.platforms.native.products import OutlineProducts
from lowering.platforms.native.rows import OutlineRows
from lowering.platforms.native.stretches import OutlineStretches
from lowering.writing.exporting import (
    ForgetEquations,
    LowerControlFlowWithHints,
    MakeComposites,
    require_no_host_calls,
)
from lowering.writing.host_routines import CallRoutines
from lowering.writing.legaliser import LowerControlFlow, Spell
from lowering.writing.writer import write
from tracer import ops
from tracer.ir import Pass, Region

Passes = Sequence[type[Pass]]

_IS_OLD_XLA = xla.JAX_VERSION < (0, 12)


class Pipeline(NamedTuple):
    passes: Passes
    disabled: Mapping[str, str] = {}
    """For an op: XLA's own passes that must be off for a program that has it."""


_SPELLED_FOR_XLA: Passes = (
    Spell,
    clamps.DropNeedlessClamps,
    numerics.BlockUnsafeAlgebra,
    numerics.ExpandIntegerPowers,
    numerics.KeepNanInExtrema,
    aliasing.MaterialiseUpdates,
)

PORTABLE: Passes = (clamps.ClampSliceStarts, *_SPELLED_FOR_XLA, LowerControlFlow)
"""What every platform needs. This is the program that `code_hlo` shows."""

_EXPORTED: Passes = (clamps.ClampSliceStarts, *_SPELLED_FOR_XLA, LowerControlFlowWithHints)


def _for_a_cpu(*, has_kernels: bool, has_options: bool) -> Pipeline:
    passes: Passes = (
        capabilities.RefuseApproxTopK,
        capabilities.EmulateDotAlgorithms,
        Pack,
        *[OutlineLoops, OutlineRows, OutlineStretches, CallKernels] * has_kernels,
        if_conversion.ConvertSmallBranches,
        # XLA 0.12 has faster kernels for convolutions with large windows, and for batched products.
        *[cpu_products.ConvolveByProducts] * _IS_OLD_XLA,
        cpu_products.ConvolveByTaps,
        cpu_products.HoistTransposes,
        *[cpu_products.SplitLongSums] * (not _IS_OLD_XLA),
        short_reductions.UnrollShortReductions,
        fusion.CutLongChainsAndStoreSines,
        ordering.OrderByBarriers,
        *PORTABLE,
        cpu_products.DropPrecision,
        *[OutlineProducts, CallKernels] * has_kernels,
    )
    if not (_IS_OLD_XLA and has_options):
        return Pipeline(passes)
    # These would drop barriers before fusion, and fail on one in a small loop.
    disabled = {ops.barrier.name: "cse_barrier_expander,small-while-loop-hoisting"}
    return Pipeline((*passes, aliasing.UnshareBarriers), disabled)


GPU = Pipeline(
    (
        Pack,
        capabilities.RefuseApproxTopK,
        capabilities.EmulateNineProducts,
        gpu_windows.FuseFixedWrites,
        fusion.CutChainsTooLongToWeigh,
        gpu_loops.DoubleBuffer,
        ordering.OrderByFewBarriers,
        fusion.SplitZeroTests,
        *PORTABLE,
    ),
    {
        # This evaluates each index for each trip. That takes a minute for 300,000 trips, and fails
        # if a barrier or an inner loop lies between the counter and the index.
        "stablehlo.while": "dynamic-slice-annotator",
        # This may find no tiling for a product that it fused with a transpose. cuBLAS needs none.
        **dict.fromkeys((ops.masked_dot.name, ops.strong_dot.name), "triton-gemm-rewriter"),
    },
)

# With no way to turn that first pass off, no barrier may order the reads in a loop.
GPU_WITHOUT_OPTIONS = Pipeline([p for p in GPU.passes if p is not ordering.OrderByFewBarriers])

TPU = GPU._replace(passes=(capabilities.EmulateNineProducts, fusion.CutLongChains, *PORTABLE))

_IF_SHARDED: dict[type[Pass], type[Pass]] = {
    numerics.KeepNanInExtrema: numerics.KeepNanInShardedExtrema
}


def _pipeline(platform: str, can_set_options: bool, is_sharded: bool) -> Pipeline:
    if platform != "cpu":
        return TPU if platform == "tpu" else GPU if can_set_options else GPU_WITHOUT_OPTIONS
    has_kernels = can_set_options and not is_sharded and jit.is_available()
    return _for_a_cpu(has_kernels=has_kernels, has_options=can_set_options)


def _run(passes: Iterable[Pass], region: Region) -> Region:
    for each in passes:
        region = each.run(region)
    return region


class Prepared(NamedTuple):
    text: str
    legal: Region
    failures: Sequence[ops.Failure]
    """If there are any, the program has one more result: a status, as a vector."""
    compiler_options: dict[str, Any]
    kernel_flops: int


def prepare(
    optimised: Region,
    platform: str,
    *,
    can_set_options: bool = True,
    is_sharded: bool = False,
    mesh: Mapping[str, int] | None = None,
) -> Prepared:
    """Inside another producer's program, as under `to_jax`, we cannot set XLA's options.

    Neither such a program, which may be exported, nor one that XLA must partition has kernels.
    """
    pipeline = _pipeline(platform, can_set_options, is_sharded)
    optimised = DropRules().run(placing.Place(mesh or {}).run(optimised))
    swaps = _IF_SHARDED if is_sharded else {}
    passes = [swaps.get(make, make)() for make in pipeline.passes]
    if platform == "cpu" and can_set_options and interrupts.may_never_end(optimised):
        passes.insert(0, interrupts.PollForInterrupts())
    legal = _run(passes, optimised)
    (failures,) = (each.failures for each in passes if isinstance(each, LowerControlFlow))
    present = {node.op.name for region in (optimised, legal) for node in region.walk()}
    disabled = ",".join(names for op, names in pipeline.disabled.items() if op in present)
    options = {"xla_disable_hlo_passes": disabled} if disabled and can_set_options else {}
    flops = sum(each.flops for each in passes if isinstance(each, CallKernels))
    return Prepared(write(legal, platform), legal, failures, options, flops)


def legalise(region: Region) -> Region:
    return _run((make() for make in PORTABLE), DropRules().run(region))


def _legalise_for_export(region: Region) -> Region:
    return _run((make() for make in _EXPORTED), DropRules().run(region))


def portable_text(region: Region, platform: str) -> str:
    """A module for others to run. It makes no checks, since it could not report a failure."""
    region = CallRoutines(platform).run(without_checks(ForgetEquations().run(region)))
    require_no_host_calls(region)
    composed = MakeComposites(_legalise_for_export).run(region)
    return write(_legalise_for_export(composed), platform)
