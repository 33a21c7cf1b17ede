"""Compile each case for an H100, without one, and count its kernels and bytes beside JAX's.

It needs JAX's CUDA plugin: `make bench-cuda`. Nothing runs, so these are not times on a GPU.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h100
import jax
import numpy as np
from contests import PAIRS, settings_for
from hlo_costs import Module
from workloads import Function

from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region


class Costs(NamedTuple):
    kernels: int
    megabytes: float
    seconds: float
    """Of the processor, to trace and compile."""


def our_hlo(f: Function, *inputs: Any) -> str:
    return h100.compiled(optimise(traced_region(f, inputs))).text()


def jax_hlo(f: Function, *inputs: Any) -> str:
    def placed(x: Any) -> Any:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=h100.absent_gpu())

    return jax.jit(f).lower(*jax.tree.map(placed, inputs)).compile().as_text()


def processor_time() -> float:
    """With that of child processes, since `ptxas` is one."""
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def measure(compile: Callable[..., str], call: tuple[Any, ...], dump: Path | None) -> Costs:
    start = processor_time()
    text = compile(*call)
    seconds = processor_time() - start
    if dump:
        dump.write_text(text)
    kernels = Module(text).kernels()
    return Costs(
        sum(k.runs for k in kernels), sum(k.runs * k.bytes for k in kernels) / 1e6, seconds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PAIRS)}")
    parser.add_argument("--large", action="store_true", help="sizes that fill an H100")
    parser.add_argument("--dump", type=Path, metavar="FOLDER", help="keep the compiled HLO there")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PAIRS):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if options.dump:
        options.dump.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    for compile in (our_hlo, jax_hlo):  # neither pays for XLA's start
        compile(lambda x: (x @ x).sum(), np.ones((64, 64), np.float32))

    print(f"jax {jax.__version__}, compiled for an H100 without one")
    print("| Case | Kernels | JAX's | MB moved | JAX's | Compiling, s | JAX's |")
    print("|---" * 7 + "|")
    for name in options.names or PAIRS:
        paths = [options.dump and options.dump / f"{name}.{who}.hlo" for who in ("ours", "jax")]
        with settings_for(options.large):
            both = list(map(measure, (our_hlo, jax_hlo), PAIRS[name](options.large), paths))
        formats = zip((",", ",.1f", ".2f"), *both, strict=True)
        cells = (f"{mine:{spec}} | {theirs:{spec}}" for spec, mine, theirs in formats)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
