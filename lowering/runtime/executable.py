"""A region made ready to run, and the errors that a run may still owe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lowering import xla
from lowering.platforms import prepare
from tracer import ops
from tracer.ir import Region


class PendingCheck:
    """Whether a check failed in a run that may not have finished yet."""

    def __init__(self, status: xla.RawArray, failures: Sequence[ops.Failure]) -> None:
        self._status, self._failures = status, failures

    def is_known_good(self) -> bool:
        return self._status.is_ready() and not xla.fetch(self._status)[0]

    def is_ready(self) -> bool:
        return bool(self._status.is_ready())

    def enforce(self) -> None:
        number, culprit = xla.fetch(self._status).tolist()
        if number:
            raise self._failures[number - 1].exception(culprit)


def outstanding(checks: Iterable[PendingCheck]) -> tuple[PendingCheck, ...]:
    """Those that can still matter, oldest first. A long chain of runs does not pile them up."""
    kept = []
    for check in dict.fromkeys(checks):
        if not check.is_known_good():
            kept.append(check)
            if check.is_ready() and not check.is_known_good():
                break
    return tuple(kept)


Run = tuple[list[xla.RawArray], tuple[PendingCheck, ...]]
"""The outputs, and the errors that they may still owe."""


class Executable:
    def __init__(
        self,
        optimised: Region,
        shardings: Sequence[xla.Sharding | None],
        donated: tuple[int, ...] = (),
    ) -> None:
        text, (region, self._failures), options = prepare(optimised, xla.platform_of(shardings))
        types = region.parameter_types, region.result_types
        self.loaded = xla.Loaded(text, *types, shardings, options, donated)
        self._spread = shardings if any(s and len(s.device_set) > 1 for s in shardings) else None

    def bare(self) -> Callable[..., Sequence[xla.RawArray]] | None:
        """XLA's own entry point, if a run on device arrays needs nothing around it."""
        return None if self._failures or self._spread else self.loaded.entry_point()

    def __call__(self, inputs: Sequence[Any], inherited: Sequence[PendingCheck]) -> Run:
        """Start a run. Its results owe whatever errors its inputs owe."""
        if self._spread:
            inputs = list(map(_on_all_devices, inputs, self._spread))
        outputs = self.loaded(inputs)
        checks = outstanding(inherited) if inherited else ()
        if self._failures:
            checks += (PendingCheck(outputs.pop(), self._failures),)
        return outputs, checks


def _on_all_devices(x: Any, sharding: xla.Sharding) -> Any:
    return x if type(x) is np.ndarray or len(x.sharding.device_set) > 1 else xla.put(x, sharding)


def shardings_of(inputs: Iterable[Any]) -> tuple[xla.Sharding | None, ...]:
    """Where a program takes each input; None for all if they are on the host."""
    return xla.together(tuple([None if type(x) is np.ndarray else x.sharding for x in inputs]))
