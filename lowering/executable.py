"""A region made ready to run, and the errors that a run may still owe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering import xla
from lowering.fusion import is_better_unfused, steered
from lowering.legaliser import legalise
from lowering.writer import write
from tracer import ops
from tracer.errors import TracingTypeError
from tracer.ir import Region


class Verdict:
    """Whether a check failed in a run that may not have finished yet."""

    def __init__(self, status: xla.RawArray, failures: Sequence[ops.Failure]) -> None:
        self._status, self._failures = status, failures

    def is_known_good(self) -> bool:
        return self._status.is_ready() and not np.asarray(self._status)[0]

    def is_ready(self) -> bool:
        return bool(self._status.is_ready())

    def enforce(self) -> None:
        number, culprit = np.asarray(self._status).tolist()
        if number:
            raise self._failures[number - 1].exception(culprit)


def outstanding(verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
    """Those that can still matter, oldest first. A long chain of runs does not pile them up."""
    kept = []
    for verdict in dict.fromkeys(verdicts):
        if not verdict.is_known_good():
            kept.append(verdict)
            if verdict.is_ready() and not verdict.is_known_good():
                break
    return tuple(kept)


class Run(NamedTuple):
    outputs: list[xla.RawArray]
    verdicts: tuple[Verdict, ...]


class Executable:
    def __init__(self, optimised: Region, shardings: Sequence[xla.Sharding | None]) -> None:
        platform = xla.platform_of(shardings)
        is_unfused = platform == "cpu" and is_better_unfused(optimised)
        region, self._failures = legalise(steered(optimised, not is_unfused))
        text = write(region, platform)
        types = region.parameter_types, region.result_types
        self.loaded = xla.Loaded(text, *types, _on_one_set(shardings), is_unfused)

    def __call__(self, inputs: Sequence[Any], inherited: Sequence[Verdict]) -> Run:
        """Start a run. Its results owe whatever errors its inputs owe."""
        outputs = self.loaded(inputs)
        verdicts = outstanding(inherited) if inherited else ()
        if self._failures:
            verdicts += (Verdict(outputs.pop(), self._failures),)
        return Run(outputs, verdicts)


def _on_one_set(shardings: Sequence[xla.Sharding | None]) -> Sequence[xla.Sharding | None]:
    places = {frozenset(sharding.device_set) for sharding in shardings if sharding is not None}
    if len(places) > 1:
        raise TracingTypeError.at_line(
            f"the arrays are on different devices: {[sorted(map(str, p)) for p in places]}.",
            "Move them to one with `ad.to_device(x, device)`.",
        )
    return shardings


def shardings_of(inputs: Iterable[Any]) -> tuple[xla.Sharding | None, ...]:
    """Where each input is; None for one on the host."""
    return tuple([None if type(x) is np.ndarray else x.sharding for x in inputs])
