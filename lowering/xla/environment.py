"""The environment variables that Reactant.jl reads, passed on to jaxlib before it starts."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from tracer.base.errors import ConfigurationError, PerformanceWarning

VISIBLE_DEVICES = "REACTANT_VISIBLE_GPU_DEVICES"
BIND_ADDRESS = "REACTANT_COORDINATOR_BIND_ADDRESS"

_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def has_started() -> bool:
    from jax._src import xla_bridge  # noqa: PLC0415  (private: it must not break our import)

    return bool(xla_bridge.backends_are_initialized())


def _fraction(text: str) -> float | None:
    return float(text) if 0 < float(text) <= 1 else None


def _numbers(text: str) -> list[int] | None:
    numbers = [int(number) for number in text.split(",")]
    return numbers if min(numbers) >= 0 and len(set(numbers)) == len(numbers) else None


def _address(text: str) -> str | None:
    match = re.fullmatch(r"(?:\[[\w:.%]+\]|[\w.-]+):(\d+)", text)
    return text if match and int(match[1]) < 2**16 else None


def _set_fraction(fraction: float) -> None:
    os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # jaxlib refuses to have both
    os.environ["XLA_CLIENT_MEM_FRACTION"] = str(fraction)


def _set_preallocation(is_on: bool) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = str(is_on).lower()


def _set_visible(numbers: list[int]) -> None:
    for vendor in ("cuda", "rocm"):
        jax.config.update(f"jax_{vendor}_visible_devices", ",".join(map(str, numbers)))


class _Variable(NamedTuple):
    expected: str
    parse: Callable[[str], Any]
    """It gives None, or raises `ValueError`, for a bad value."""
    apply: Callable[[Any], None] = lambda _: None
    is_too_late: Callable[[], bool] = has_started


VARIABLES = {
    "XLA_REACTANT_GPU_MEM_FRACTION": _Variable(
        "a number above 0 and at most 1", _fraction, _set_fraction
    ),
    "XLA_REACTANT_GPU_PREALLOCATE": _Variable(
        "true or false", lambda text: _FLAGS.get(text.lower()), _set_preallocation
    ),
    VISIBLE_DEVICES: _Variable("distinct device numbers, such as 0,2", _numbers, _set_visible),
    "TPU_LIBRARY_PATH": _Variable(
        "the path of a file", lambda text: text if os.path.isfile(text) else None
    ),
    BIND_ADDRESS: _Variable(
        "host:port", _address, is_too_late=lambda: jax.distributed.is_initialized()
    ),
}

# JAX reads this one itself, so it has seen the value that there was at first.
_applied: dict[str, Any] = {"TPU_LIBRARY_PATH": os.environ.get("TPU_LIBRARY_PATH")}


def value_of(name: str) -> Any:
    """None if the variable is not set, or empty."""
    if not (text := os.environ.get(name, "").strip()):
        return None
    with contextlib.suppress(ValueError):
        if (value := VARIABLES[name].parse(text)) is not None:
            return value
    raise ConfigurationError(f"{name} must be {VARIABLES[name].expected}, not {text!r}")


def _apply(name: str) -> None:
    value, variable = value_of(name), VARIABLES[name]
    if value is None or value == _applied.get(name):
        return
    _applied[name] = value
    variable.apply(value)
    with contextlib.suppress(ImportError, AttributeError):  # only the warning needs private names
        if variable.is_too_late():
            message = f"{name} has no effect, as XLA has already started. Set it, and import "
            message += "autodiff, before the first use of a device."
            warnings.warn(message, PerformanceWarning, 4)


def apply_all() -> None:
    for name in VARIABLES:
        _apply(name)


# Now, in case JAX starts first. A bad value is raised at the first use of a device.
for _name in VARIABLES:
    with contextlib.suppress(ConfigurationError):
        _apply(_name)
