"""Configuration, scoped to the thread or task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np


class Config(NamedTuple):
    overlay_zygote_calls: bool = True
    """Route `gradient` and its kin onto the IR transform and XLA, not onto the eager tape."""
    strong_zero: bool = True
    """In the elementwise chain rule, a zero factor beats an infinite or NaN one."""
    bounds_check: bool = True
    """Check indices that are known only at run time. Unchecked ones are clamped."""
    debug_nans: bool = False
    """Raise at the first NaN, naming the operation, the sweep and the line."""


class Settings(NamedTuple):
    """What an operation keeps from where it was traced, and its derivatives inherit."""

    config: Config = Config()
    checkpoints: tuple[int, ...] = ()
    """The calls of `checkpoint` around it, from the outside in."""


DEFAULTS = Settings()
_SETTINGS = ContextVar("settings", default=DEFAULTS)
current_settings = _SETTINGS.get


def config() -> Config:
    """The options in force in this thread or task."""
    return _SETTINGS.get().config


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    token = _SETTINGS.set(settings)
    try:
        yield
    finally:
        _SETTINGS.reset(token)


@contextlib.contextmanager
def _with_options(options: dict[str, Any]) -> Iterator[Config]:
    changed = config()._replace(**options)
    with using(current_settings()._replace(config=changed)):
        yield changed


def with_config(**options: Any) -> contextlib._GeneratorContextManager[Config]:
    """Change options within a `with` block or a decorated function. Uses nest."""
    for name, value in options.items():
        if name not in Config._fields:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(Config._fields)}")
        if not isinstance(value, (bool, np.bool_)):
            raise ValueError(f"{name} must be True or False, not {value!r}")
    return _with_options({name: bool(value) for name, value in options.items()})
