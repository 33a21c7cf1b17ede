"""Parse in a helper process, so that deep nesting or damaged bytecode cannot crash this one."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from lowering.platforms import portable_text
from lowering.xla.parsing import DEEPEST_NESTING
from lowering.xla.syntax import Module, Polymorphic, Specialisation
from tracer.base.errors import ModuleError
from tracer.base.settings import CACHE_DIR_VARIABLE
from tracer.base.source import Source
from tracer.ir import Builder, Node, Region, Value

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
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    "JAX_PLATFORMS": "cpu",  # it must not take a GPU's memory
                    CACHE_DIR_VARIABLE: "",
                },
            )
        return self._process

    def ask(self, *request: Any) -> Any:
        """A service and its arguments, of which the first is a module. None if the helper dies."""
        with self._lock:
            process = self._started()
            assert process.stdin and process.stdout
            deadline = threading.Timer(_SECONDS + _SECONDS_PER_BYTE * len(request[1]), process.kill)
            deadline.start()
            answer = None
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
    answer: Module | Polymorphic | Exception | None = _helper.ask(
        "parse", data, function, name, given
    )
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


def require_harmless_calls(region: Region) -> None:
    """No verifier knows the form of each custom call, and XLA aborts on some wrong ones."""
    calls = {
        (node.op, *(x.type for x in node.operands), *node.attrs.items()): node
        for node in region.walk()
        if node.op.name.startswith("stablehlo.custom_call") and node.results
    }
    for node in calls.values():
        alone = Builder().build([x.type for x in node.operands], functools.partial(_emit, node))
        text = portable_text(alone, "cpu")
        if not _helper.ask("try", text, alone.parameter_types, alone.result_types):
            cause = f"XLA crashes on `{node.op.name}` with these types and attributes."
            raise ModuleError.at_line(cause, "Have the module written again.", node.source)


def _emit(node: Node, *operands: Value) -> Sequence[Value]:
    return node.op.emit(*operands, **node.attrs)
