"""Run a program that may never end on another thread, so that the main one sees Ctrl-C."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from lowering.platforms.interrupts import new_flag
from tracer.base.dtypes import NDArray

T = TypeVar("T")

_NEVER_SET = new_flag()


class _Worker:
    """A daemon, unlike an executor's threads: on a GPU nothing can stop its run."""

    def __init__(self) -> None:
        self.flag = new_flag()
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="autodiff", daemon=True).start()

    def _serve(self) -> None:
        while not self.flag[0]:
            self.outcomes.put(self._outcome(self.jobs.get()))

    def _outcome(self, job: Callable[[NDArray], Any]) -> tuple[Any, BaseException | None]:
        try:
            return job(self.flag), None
        except Exception as error:
            return None, error


_idle: list[_Worker] = []


def run_interruptibly(job: Callable[[NDArray], T]) -> T:
    """`job(flag)`. If a signal's handler raises meanwhile, the flag is set and the job left."""
    if threading.current_thread() is not threading.main_thread():
        return job(_NEVER_SET)
    worker = _idle.pop() if _idle else _Worker()
    try:
        worker.jobs.put(job)
        result, error = worker.outcomes.get()
    except BaseException:
        worker.flag.fill(1)
        worker.jobs.put(len)  # wakes it, if it has just finished
        raise
    _idle.append(worker)
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]
