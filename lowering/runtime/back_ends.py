"""The two things that can run an optimised program: XLA, and NumPy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lowering import xla
from lowering.platforms import prepare
from lowering.platforms.interrupts import may_never_end
from lowering.platforms.scalar_loops import is_mostly_scalar_loops
from lowering.runtime.checks import PendingCheck, outstanding
from lowering.runtime.interruptible import run_interruptibly
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import REGISTRY, Region, Trait, evaluate

Shardings = tuple[xla.Sharding | None, ...]
Run = tuple[list[xla.RawArray], tuple[PendingCheck, ...]]
"""The outputs, and the checks that they depend on."""

HOT = 128
"""After so many runs, NumPy has spent about as long on an op as XLA would take to compile it."""
MOST_HOT_OPS = 20_000
"""XLA's time to compile grows faster than the length of a program."""

_FEWEST_OPS, _FEWEST_TRACED_OPS = 1500, 600
_MOST_RUNS_PER_OP = 10
_MOST_ELEMENTS_PER_OP, _MOST_ELEMENTS_PER_TRACED_OP = 20_000, 2000


class Executable:
    """A program that XLA has compiled."""

    def __init__(
        self,
        optimised: Region,
        shardings: Sequence[xla.Sharding | None],
        donated: tuple[int, ...] = (),
    ) -> None:
        self._spread = shardings if any(s and len(s.device_set) > 1 for s in shardings) else None
        text, legal, self._failures, options, self._kernel_flops = prepare(
            optimised,
            xla.platform_of(shardings),
            is_sharded=bool(self._spread),
            mesh=xla.mesh_of(shardings),
        )
        types = legal.parameter_types, legal.result_types
        self._may_never_end = may_never_end(optimised)
        self._calls_the_host = any(node.op.has(Trait.HOST) for node in optimised.walk())
        self._takes_flag = len(legal.parameters) > len(shardings)
        with_flag = xla.together((*shardings, None)) if self._takes_flag else shardings
        self.loaded = xla.Loaded(text, *types, with_flag, options, donated)

    def flops(self) -> float:
        return self.loaded.flops() + self._kernel_flops

    def run(self, inputs: Sequence[Any], inherited: Sequence[PendingCheck]) -> Run:
        """Start a run. Its results depend on the checks of its inputs too."""
        if self._spread:
            inputs = list(map(_on_all_devices, inputs, self._spread))
        if self._may_never_end:
            xla.require_own_process()
            outputs = run_interruptibly(functools.partial(self._run_to_the_end, inputs))
        elif self._calls_the_host:  # its functions and their errors belong to this call
            outputs = list(map(xla.wait, self.loaded.run(inputs)))
        else:
            outputs = self.loaded.run(inputs)
        checks = outstanding(inherited) if inherited else ()
        if self._failures:
            checks += (PendingCheck(outputs.pop(), self._failures),)
        return outputs, checks

    def _run_to_the_end(self, inputs: Sequence[Any], flag: NDArray) -> list[xla.RawArray]:
        outputs = self.loaded.run([*inputs, flag] if self._takes_flag else inputs)
        return list(map(xla.wait, outputs))


def _on_all_devices(x: Any, sharding: xla.Sharding) -> Any:
    return x if type(x) is np.ndarray or len(x.sharding.device_set) > 1 else xla.put(x, sharding)


class Interpreter:
    """A program that NumPy runs, on host arrays, until it is hot. A failed check raises at once."""

    def __init__(self, optimised: Region) -> None:
        self._region, self._runs = optimised, itertools.count(1)
        self._executable: Executable | None = None

    def run(self, inputs: Sequence[Any], inherited: Sequence[PendingCheck]) -> Run:
        if next(self._runs) == HOT and sum(1 for _ in self._region.walk()) < MOST_HOT_OPS:
            with xla.prefer_the_cpu():
                self._executable = Executable(self._region, (None,) * len(inputs))
        if self._executable:
            return self._executable.run(inputs, inherited)
        return evaluate(self._region, inputs), tuple(inherited)


BackEnd = Executable | Interpreter


def _is_better_interpreted(region: Region, traced: Region) -> bool:
    """XLA takes about 2 ms to compile an op, and NumPy a few microseconds to run a small one.

    So for the thousands of tiny ops that a scalar Python loop leaves, the first call is far faster
    in NumPy. XLA takes over once the program is hot.
    """
    nodes = list(region.walk())
    count, traced_count = len(nodes), sum(1 for _ in traced.walk())
    most_elements = max(
        count * _MOST_ELEMENTS_PER_OP * (count >= _FEWEST_OPS),
        traced_count * _MOST_ELEMENTS_PER_TRACED_OP * (traced_count >= _FEWEST_TRACED_OPS),
    )
    if not most_elements or any(node.op.has(Trait.OPAQUE) for node in nodes):
        return False
    if ops.work_in(region.nodes) > count * _MOST_RUNS_PER_OP:
        return False
    return sum(value.size for node in nodes for value in node.results) < most_elements


def _suits_a_cpu(region: Region) -> bool:
    """A GPU launches a kernel for each step of a scalar loop. But a foreign op may need one."""
    is_portable = all(REGISTRY.get(node.op.name) is node.op for node in region.walk())
    return is_portable and is_mostly_scalar_loops(region)


def new_back_end(
    optimised: Region, shardings: Shardings, donated: tuple[int, ...], traced: Region | None
) -> BackEnd:
    """Only a program that was `traced` outside `compile` may be interpreted."""
    if traced and _is_better_interpreted(optimised, traced):
        return Interpreter(optimised)
    if not any(shardings) and _suits_a_cpu(optimised):
        with xla.prefer_the_cpu():
            return Executable(optimised, shardings, donated)
    return Executable(optimised, shardings, donated)


def shardings_of(inputs: Iterable[Any]) -> Shardings:
    """Where a program takes each input; None for all if they are on the host."""
    return xla.together(tuple([None if type(x) is np.ndarray else x.sharding for x in inputs]))
