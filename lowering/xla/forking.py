"""A forked process has XLA's state but none of its threads, so a call would wait for ever."""

from __future__ import annotations

import contextlib
import os

from lowering.xla.environment import has_started
from tracer.base.errors import ForkError


class _Process:
    had_started = False
    """As of the latest fork."""
    is_orphaned = False


def _before_fork() -> None:
    with contextlib.suppress(ImportError, AttributeError):  # it needs one of JAX's private names
        _Process.had_started = has_started()


def _in_child() -> None:
    _Process.is_orphaned = _Process.had_started


def require_own_process() -> None:
    if _Process.is_orphaned:
        raise ForkError.at_line(
            "this process was forked after its parent had started XLA, which cannot run here.",
            'Start workers with `spawn`, as `multiprocessing.get_context("spawn").Pool()` does.',
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
