"""Configuration, scoped to the thread or task."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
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
    tape_budget_bytes: int = 2**30
    """A loop whose tape would be larger is reversed with checkpoints."""


class Settings(NamedTuple):
    """What an operation keeps from where it was traced, and its derivatives inherit."""

    config: Config = Config()
    checkpoints: tuple[int, ...] = ()
    """The calls of `checkpoint` around it, from the outside in."""


DEFAULTS = Settings()
_SETTINGS = ContextVar("settings", default=DEFAULTS)
_ENCLOSING: ContextVar[tuple[Settings, ...]] = ContextVar("enclosing settings", default=())
current_settings = _SETTINGS.get

PREPARE: ContextVar[Callable[[Any], Any]] = ContextVar("prepare", default=lambda function: function)
"""Applied to each of the user's functions that we call. `ad.trace` rewrites them this way."""


def prepared(function: Callable[..., Any]) -> Any:
    return PREPARE.get()(function)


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


class ConfigScope:
    """What `with_config` returns. It can be used again, also by several threads at once."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __enter__(self) -> Config:
        outer = current_settings()
        _ENCLOSING.set((*_ENCLOSING.get(), outer))
        _SETTINGS.set(outer._replace(config=outer.config._replace(**self._options)))
        return config()

    def __exit__(self, *_: object) -> None:
        *rest, outer = _ENCLOSING.get()
        _ENCLOSING.set(tuple(rest))
        _SETTINGS.set(outer)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("`with_config` cannot decorate a generator; use `with` inside it")

        def configured(*args: Any, **kwargs: Any) -> Any:
            with self:
                return prepared(function)(*args, **kwargs)

        async def configured_task(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        is_task = inspect.iscoroutinefunction(function)
        return functools.wraps(function, updated=())(configured_task if is_task else configured)


def with_config(**options: Any) -> ConfigScope:
    """Change options within a `with` block or a decorated function. Uses nest."""
    for name, value in options.items():
        if name not in Config._fields:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(Config._fields)}")
        is_flag = isinstance(value, (bool, np.bool_))
        if isinstance(Config._field_defaults[name], bool):
            if not is_flag:
                raise ValueError(f"{name} must be True or False, not {value!r}")
        elif is_flag or not isinstance(value, (int, np.integer)) or value < 0:
            raise ValueError(f"{name} must be an integer of 0 or more, not {value!r}")
    return ConfigScope({name: type(Config._field_defaults[name])(x) for name, x in options.items()})
