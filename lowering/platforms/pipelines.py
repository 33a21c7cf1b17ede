"""The passes that take an optimised program to StableHLO, as one list for each platform."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lowering import xla
from lowering.passes.optimiser import without_checks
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
    scalar_loops,
    tiling,
)
from lowering.writing.exporting import LowerControlFlowWithHints, MakeComposites
from lowering.writing.legaliser import LowerControlFlow, Spell
from lowering.writing.writer import write
from tracer import ops
from tracer.ir import Pass, Region

Passes = Sequence[type[Pass]]

_IS_OLD_XLA = xla.JAX_VERSION < (0, 12)
_ANY_OP = "*"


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

_CPU_OPS: Passes = (
    capabilities.RefuseApproxTopK,
    capabilities.EmulateDotAlgorithms,
    if_conversion.ConvertSmallBranches,
    # XLA 0.12 has faster kernels for convolutions with large windows, and for batched products.
    *([cpu_products.ConvolveByProducts] if _IS_OLD_XLA else []),
    cpu_products.HoistTransposes,
    *([] if _IS_OLD_XLA else [cpu_products.SplitLongSums]),
)

CPU = Pipeline(
    (
        *_CPU_OPS,
        tiling.TileMaskedUpdates,
        fusion.CutLongChainsAndStoreSines,
        ordering.OrderByBarriers,
        *PORTABLE,
        cpu_products.DropPrecision,
    )
)

OLD_CPU = Pipeline(
    (*CPU.passes, aliasing.UnshareBarriers),
    # These would drop barriers before fusion, and fail on one in a small loop.
    {ops.barrier.name: "cse_barrier_expander,small-while-loop-hoisting"},
)

# No barriers: the oldest XLA drops one in a small loop, or fails on it.
CPU_SCALAR_LOOPS = Pipeline(
    (
        *_CPU_OPS,
        clamps.ClampSliceStarts,
        ordering.OrderByDependence,
        scalar_loops.OutlineScalarLoops,
        *_SPELLED_FOR_XLA,
        LowerControlFlow,
    ),
    {_ANY_OP: "fusion"},
)

GPU = Pipeline(
    (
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


def _pipeline(region: Region, platform: str, can_set_options: bool) -> Pipeline:
    if platform != "cpu":
        return TPU if platform == "tpu" else GPU if can_set_options else GPU_WITHOUT_OPTIONS
    if can_set_options and scalar_loops.is_mostly_scalar_loops(region):
        return CPU_SCALAR_LOOPS
    return OLD_CPU if can_set_options and _IS_OLD_XLA else CPU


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


def prepare(optimised: Region, platform: str, *, can_set_options: bool = True) -> Prepared:
    """Inside another producer's program, as under `to_jax`, we cannot set XLA's options."""
    pipeline = _pipeline(optimised, platform, can_set_options)
    passes = [make() for make in pipeline.passes]
    if platform == "cpu" and can_set_options and interrupts.may_never_end(optimised):
        passes.insert(0, interrupts.PollForInterrupts())
    legal = _run(passes, optimised)
    (failures,) = (each.failures for each in passes if isinstance(each, LowerControlFlow))
    present = {_ANY_OP, *(node.op.name for region in (optimised, legal) for node in region.walk())}
    disabled = ",".join(names for op, names in pipeline.disabled.items() if op in present)
    options = {"xla_disable_hlo_passes": disabled} if disabled and can_set_options else {}
    return Prepared(write(legal, platform), legal, failures, options)


def legalise(region: Region) -> Region:
    return _run((make() for make in PORTABLE), region)


def _legalise_for_export(region: Region) -> Region:
    return _run((make() for make in _EXPORTED), region)


def portable_text(region: Region, platform: str) -> str:
    """A module for others to run. It makes no checks, since it could not report a failure."""
    composed = MakeComposites(_legalise_for_export).run(without_checks(region))
    return write(_legalise_for_export(composed), platform)
