"""Run-time checks whose outcome is not yet known, since a call on a device does not wait."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lowering import xla
from tracer import ops


class PendingCheck:
    """Whether a check failed in a run that may not have finished yet."""

    def __init__(self, status: xla.RawArray, failures: Sequence[ops.Failure]) -> None:
        self._status, self._failures = status, failures

    def is_known_good(self) -> bool:
        return self.is_ready() and self.has_passed()

    def has_passed(self) -> bool:
        """It waits for the run."""
        return not xla.fetch(self._status)[0]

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
