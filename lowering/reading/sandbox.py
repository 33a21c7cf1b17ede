"""Parse in a helper process, so that deep nesting or damaged bytecode cannot crash this one."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from lowering.xla.parsing import DEEPEST_NESTING
from lowering.xla.syntax import Module, Polymorphic, Specialisation
from tracer.base.errors import ModuleError
from tracer.base.source import Source

_SECONDS, _SECONDS_PER_BYTE = 20, 1e-5


class _Helper:
    """The parser process. It starts on first use, and serves until it crashes or we exit."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError):
                process.communicate()

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lowering.xla.parser_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        return self._process

    def ask(self, request: tuple[Any, ...]) -> Module | Polymorphic | Exception | None:
        with self._lock:
            process = self._started()
            assert process.stdin and process.stdout
            deadline = threading.Timer(_SECONDS + _SECONDS_PER_BYTE * len(request[0]), process.kill)
            deadline.start()
            answer: Module | Polymorphic | Exception | None = None
            try:
                with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                    pickle.dump(request, process.stdin)
                    process.stdin.flush()
                    answer = pickle.load(process.stdout)
            finally:
                deadline.cancel()
                # Stop it after an interrupt too, or the next call would get this call's answer.
                if answer is None:
                    self.stop()
            return answer


_helper = _Helper()
atexit.register(_helper.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helper.forget)


def parse_safely(
    data: str | bytes, function: str, name: str, given: Specialisation | None
) -> Module | Polymorphic:
    answer = _helper.ask((data, function, name, given))
    if answer is None:
        raise ModuleError.at_line(
            "MLIR's parser crashed or hung on the module: it is damaged, or its nesting is far "
            f"beyond the limit of {DEEPEST_NESTING} levels.",
            "Have the module written again.",
            Source(name, 0),
        )
    if isinstance(answer, Exception):
        raise answer
    return answer
