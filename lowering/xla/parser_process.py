"""The helper process for what may crash: pickled requests in, pickled answers out."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Sequence

import numpy as np

from lowering.xla.parsing import parse
from lowering.xla.runtime import Loaded
from lowering.xla.syntax import Module, Polymorphic, Specialisation
from tracer.base.errors import ModuleError
from tracer.base.source import Source
from tracer.ir import Tensor

if sys.platform == "linux":
    import resource

_MOST_BYTES = 2**32
_BYTES_PER_BYTE = 100


def _answer(
    data: str | bytes, function: str, name: str, given: Specialisation | None
) -> Module | Polymorphic | ModuleError:
    if sys.platform == "linux":
        # A damaged length field can ask for any amount of memory.
        allowed = _MOST_BYTES + _BYTES_PER_BYTE * len(data)
        with contextlib.suppress(ValueError):  # a lower limit is in force
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        return parse(data, function, name, given)
    except ModuleError as error:
        return error
    except RecursionError:
        cause = "its types or attributes are nested too deeply."
    except Exception as error:
        cause = f"the module is malformed: {type(error).__name__}: {str(error)[:500]}"
    return ModuleError.at_line(cause, "", Source(name, 0))


def _try(text: str, parameters: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    """An error does no harm, and the caller's own run will report it."""
    with contextlib.suppress(Exception):
        loaded = Loaded(text, parameters, results, [None] * len(parameters), {}, ())
        for result in loaded.run([np.zeros(x.shape, x.dtype) for x in parameters]):
            result.block_until_ready()
    return True


_SERVICES: dict[str, Callable[..., object]] = {"parse": _answer, "try": _try}


def serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers, contextlib.suppress(EOFError):
        os.dup2(2, 1)  # whatever a library prints must not get among the answers
        while True:
            service, *request = pickle.load(sys.stdin.buffer)
            pickle.dump(_SERVICES[service](*request), answers)
            answers.flush()


if __name__ == "__main__":
    serve()
