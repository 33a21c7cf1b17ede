"""Calls from a running program back into Python."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tracer.base.dtypes import NDArray

Callback = Callable[..., Sequence[NDArray]]

CALLBACK_CONFIG = "{index = 0 : ui64}"
IMPORTED_CALLBACK = "stablehlo_autodiff_imported_callback"
"""The target of each callback in a module for which `from_jax` holds the functions."""
_CALLBACKS: list[Callback] = []
_FAILURE = re.compile(r"host call failure (\d+)")
_FAILURE_NUMBERS = itertools.count()
_RAISED: dict[int, BaseException] = {}


def callback_target(platform: str) -> str:
    return f"xla_ffi_python_{'cpu' if platform == 'cpu' else 'gpu'}_callback"


def new_callback(callback: Callback) -> int:
    """The number that a call passes as its first operand. It is good for the whole process."""
    _CALLBACKS.append(callback)
    return _CALLBACKS.index(callback)


def _dispatch(number: NDArray, *operands: NDArray) -> Sequence[NDArray]:
    try:
        return tuple(_CALLBACKS[int(number)](*operands))
    except BaseException as error:  # XLA passes on only its text
        _RAISED[failure := next(_FAILURE_NUMBERS)] = error
        raise RuntimeError(f"host call failure {failure}: {error!r}") from None


def raised_in_callback(message: str) -> BaseException | None:
    """The exception behind XLA's error, if there is one."""
    numbers = _FAILURE.findall(message)
    return _RAISED.pop(int(numbers[-1]), None) if numbers else None


def with_callbacks(text: str, host: Any) -> str:
    """Our module, for JAX's module `host`, which may have callbacks of its own."""
    if CALLBACK_CONFIG not in text:
        return text
    host.add_host_callback(_dispatch)
    return text.replace(CALLBACK_CONFIG, f"{{index = {len(host.host_callbacks) - 1} : ui64}}")
