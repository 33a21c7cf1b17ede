"""For `explain`: whether a repeated call would be reused, and if not, why."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.runtime.program import Recording
from lowering.runtime.reuse import obstacles, store
from lowering.runtime.reuse.calls import Call, site_of
from lowering.runtime.reuse.learning import Observation
from tracer.base.settings import config

_ALLOWANCE = 0.02


def rehearsed(
    f: Any, args: tuple[Any, ...], record: Callable[[], Recording]
) -> tuple[Recording, list[str]]:
    """`record()`, which traces `f(*args)`, and the lines of a report. Nothing is kept."""
    for option in ("reuse_traces", "overlay_zygote_calls"):
        if not getattr(config(), option):
            return record(), [f"Not reused, so each call is traced: `{option}` is off"]
    call, site = Call(args, {}), store.site(site_of(f))
    observation = Observation(call.roots(f), store.Site(max(_ALLOWANCE, site.seconds or 0)))
    observation.trace(record)
    outcome = observation.outcome(len(call.inputs))
    if outcome is obstacles.DRAWS and site.obstacle not in (None, outcome):
        outcome = site.obstacle
    if outcome is obstacles.DRAWS:
        lines = ["Reused when it is repeated, with fresh draws, unless Python needs those"]
    elif isinstance(outcome, str):
        lines = [f"Not reused, so each call is traced: {outcome}"]
    else:
        guard, prologue = outcome
        needed = ", and while the values that Python needed stay the same" if prologue else ""
        lines = [f"Reused when it is repeated, behind {len(guard):,} guards{needed}"]
    if site.change:
        lines.append(f"The last call was traced again, since `{site.change}` had changed")
    return observation.recording, lines
