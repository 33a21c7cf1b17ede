"""A call outside `compile`: trace a piece of Python, run it once, and hand back real arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.runtime.device_array import deliver, deliver_kept
from lowering.runtime.program import Program, record, show_output
from lowering.runtime.transfer import to_device
from tracer.recording.trace import active_scope


def run_now(
    body: Callable[[], Any], on_device: bool, *, is_eager: bool = False, keeps_on_host: bool = False
) -> Any:
    """Run `body` as a program of its own, or as part of the one that is being traced."""
    if active_scope():
        return body()
    recording = record(body, is_eager=is_eager, computes_kept=True)
    stays_on_device = on_device and not is_eager
    try:
        outputs, checks = Program(recording, on_device=on_device).run()
        show_output(recording.output.pending, outputs, len(recording.kept.values))
        result = deliver(recording.results, outputs, checks, stays_on_device)
        deliver_kept(recording.kept, outputs, checks, stays_on_device and not keeps_on_host)
    finally:
        recording.kept.release()
    return to_device(result) if on_device and is_eager else result  # NumPy made it, on the host
