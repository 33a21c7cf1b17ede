"""Look at what a function compiles to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lowering import xla
from lowering.passes import optimiser
from lowering.passes.constants import with_constants_for
from lowering.platforms import legalise
from lowering.runtime.calls import record_call
from lowering.runtime.program import Program
from lowering.runtime.signature import Arguments, Dynamic
from lowering.writing.writer import write
from tracer.arrays.result_tree import Slot
from tracer.base import trees
from tracer.ir import ExpandTransforms, Region, Value


def platform_named(platform: str | None) -> str:
    if platform not in (None, "cpu", "cuda"):
        raise ValueError(f"platform must be None, 'cpu' or 'cuda', not {platform!r}")
    return platform or xla.platform_of([])


def _in_sorted_order(
    values: Sequence[Value], have_one: Sequence[bool], structure: trees.Structure
) -> list[Value]:
    by_leaf = dict(zip(itertools.compress(itertools.count(), have_one), values, strict=True))
    return [by_leaf[i] for i in trees.sorted_order(structure) if i in by_leaf]


def traced_region(f: Callable[..., Any], args: tuple[Any, ...]) -> Region:
    """From the run-time arguments to the results, and then to the arguments that `f` writes.

    Dictionaries are in JAX's order, so that a module does not depend on how they were filled.
    """
    arguments = Arguments(args, {})
    recording = record_call(f, arguments)
    region, count = with_constants_for(recording.region, recording.captured), len(recording.written)
    are_dynamic = [isinstance(kind, Dynamic) for kind in arguments.kinds]
    are_arrays = [type(leaf) is Slot for leaf in recording.results.leaves]
    are_written = [i in recording.written for i in range(len(are_dynamic))]
    results = _in_sorted_order(region.results[count:], are_arrays, recording.results.structure)
    results += _in_sorted_order(region.results[:count], are_written, arguments.structure)
    return Region(
        _in_sorted_order(region.parameters, are_dynamic, arguments.structure), region.nodes, results
    )


def code_hlo(
    f: Callable[..., Any], *args: Any, optimize: bool = True, platform: str | None = None
) -> str:
    """The StableHLO of `f(*args)`; with `optimize=False`, as it was traced.

    `platform` is "cpu" or "cuda", and need not be present. Captured arrays appear as constants.
    """
    target, region = platform_named(platform), traced_region(f, args)
    region = optimiser.optimise(region) if optimize else ExpandTransforms().run(region)
    return xla.pretty(write(legalise(region), target))


@dataclass(frozen=True)
class Analysis:
    flops: float
    """XLA's estimate for one run."""
    temp_bytes: int
    """Memory for intermediate values, beside the arguments and results."""
    xla_text: str = field(repr=False)
    """The program after XLA's own passes."""


def analyze(f: Callable[..., Any], *args: Any) -> Analysis:
    """Compile `f(*args)`, and report on the executable without running it."""
    arguments = Arguments(args, {})
    executable = Program(record_call(f, arguments), arguments.inputs, is_kept=True).executable
    return Analysis(executable.flops(), executable.loaded.temp_bytes(), executable.loaded.text())
