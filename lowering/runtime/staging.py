"""A call outside `compile`: trace a piece of Python, run it once, and hand back real arrays."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable
from typing import Any

from lowering.runtime.device_array import deliver, deliver_kept, is_on_device
from lowering.runtime.program import Program, Recording, record, show_output
from lowering.runtime.reuse import learning, store
from lowering.runtime.reuse.calls import Call, site_of
from lowering.runtime.reuse.prologue import Outdated
from lowering.runtime.reuse.replay import overlaps_an_argument
from lowering.runtime.transfer import to_device
from tracer.base import trees
from tracer.base.settings import config
from tracer.recording.trace import active_scope


def run_now(
    body: Callable[[], Any], on_device: bool, *, is_eager: bool = False, keeps_on_host: bool = False
) -> Any:
    """Run `body` as a program of its own, or as part of the one that is being traced."""
    if active_scope():
        return body()
    recording = record(body, is_eager=is_eager, computes_kept=True)
    result, _ = _finish(recording, on_device and not is_eager, keeps_on_host)
    return to_device(result) if on_device and is_eager else result  # NumPy made it, on the host


def _finish(recording: Recording, on_device: bool, keeps_on_host: bool) -> tuple[Any, Program]:
    try:
        program = Program(recording, on_device=on_device)
        outputs, checks = program.run()
        show_output(recording.output.pending, outputs, len(recording.kept.values))
        result = deliver(recording.results, outputs, checks, on_device)
        deliver_kept(recording.kept, outputs, checks, on_device and not keeps_on_host)
    finally:
        recording.kept.release()
    return result, program


def run_transform(
    body: Callable[..., Any],
    f: Any,
    args: tuple[Any, ...],
    options: Hashable = (),
    *,
    on_device: bool | None = None,
    is_eager: bool = False,
    writes_arguments: bool = False,
) -> Any:
    """Like `run_now`, for `body(*args)`. A repeated call may replay an earlier one's program.

    So `body` may depend only on the user's function `f`, on `options` and on what it is given, and
    must not write into that. By default the results are on a device if any argument is.
    """
    if active_scope():
        return body(*args)
    if is_eager or not config().reuse_traces:
        has_device = any(map(is_on_device, trees.flatten(args)[0]))
        on_device = has_device if on_device is None else on_device
        run = functools.partial(body, *args)
        return run_now(run, on_device, is_eager=is_eager, keeps_on_host=not has_device)
    call, where = Call(args, {}), site_of(f)
    on_device = call.on_device if on_device is None else on_device
    key, site = (where, id(body.__code__), options, on_device, call.signature), store.site(where)
    try:
        entries, can_keep = store.entries_for(key), True
    except (TypeError, ValueError):  # a container's label cannot be hashed or compared
        entries, can_keep = None, False
    rejects = functools.partial(overlaps_an_argument, call) if writes_arguments else None
    for entry in entries or ():
        if (replay := entry.replay) is None:
            continue
        if change := replay.guard.change(call.roots(f), rejects):
            site.change = change
            continue
        try:
            result = replay.run(call, on_device)
        except Outdated:
            continue
        entry.last_use, site.attempts, site.pause, site.change = store.now(), 0, 0, None
        return result
    if can_keep and site.wants_observing():
        observation = learning.observed(f, call, body, site)
        result, program = _finish(observation.recording, on_device, not call.on_device)
        observation.conclude(key, call, program)
        return result
    start = time.perf_counter()
    recording = call.record(body)
    site.seconds = time.perf_counter() - start
    return _finish(recording, on_device, not call.on_device)[0]
