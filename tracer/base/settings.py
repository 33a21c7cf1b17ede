"""Configuration, scoped to the thread or task."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tracer.base import precision
from tracer.base.errors import ConfigurationError
from tracer.base.precision import (
    Algorithm,
    DotGeneralAlgorithm,
    DotGeneralAlgorithmPreset,
    PrecisionConfig,
)

Precision = PrecisionConfig | tuple[PrecisionConfig, PrecisionConfig] | None


class Config(NamedTuple):
    overlay_zygote_calls: bool = True
    """Route `gradient` and its kin onto the IR transform and XLA, not onto the eager tape."""
    dot_general_precision: Precision = PrecisionConfig.DEFAULT
    convolution_precision: Precision = PrecisionConfig.DEFAULT
    dot_general_algorithm: Algorithm = DotGeneralAlgorithmPreset.DEFAULT
    lower_partialsort_to_approx_top_k: bool = False
    fallback_approx_top_k_lowering: bool = True
    """Compute an exact top-k where the platform lacks ApproxTopK, rather than refuse."""
    strong_zero: bool = True
    """In the elementwise chain rule, a zero factor beats an infinite or NaN one."""
    bounds_check: bool = True
    """Check indices that are known only at run time. Unchecked ones are clamped."""
    reassociate: bool = True
    """Allow rewrites that change rounding, such as reordering a matrix chain."""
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
        inner = _consistent(outer.config._replace(**self._options))
        _ENCLOSING.set((*_ENCLOSING.get(), outer))
        _SETTINGS.set(outer._replace(config=inner))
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


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ConfigurationError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < 0:
        raise ConfigurationError(f"{name} must be an integer of 0 or more, not {value!r}")
    return int(value)


def _member(name: str, value: Any, members: type[enum.Enum], otherwise: str) -> Any:
    found = members.__members__.get(value.upper()) if isinstance(value, str) else value
    if not isinstance(found, members):
        valid = ", ".join(members.__members__)
        raise ConfigurationError(
            f"{name} must be None, {otherwise} or one of {valid}, not {value!r}"
        )
    return found


def _precision(name: str, value: Any) -> Any:
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return tuple(_member(name, item, PrecisionConfig, "a pair") for item in value)
    return None if value is None else _member(name, value, PrecisionConfig, "a pair")


def _algorithm(name: str, value: Any) -> Any:
    if isinstance(value, DotGeneralAlgorithm) and not precision.is_known(value):
        raise ConfigurationError(
            f"XLA has no such {name}: {value}. The component counts must be 1, and the rest as in "
            f"one of {', '.join(DotGeneralAlgorithmPreset.__members__)}."
        )
    if value is None or isinstance(value, DotGeneralAlgorithm):
        return value
    return _member(name, value, DotGeneralAlgorithmPreset, "a DotGeneralAlgorithm")


_CHECKS: dict[str, Callable[[str, Any], Any]] = dict.fromkeys(Config._fields, _flag) | {
    "dot_general_precision": _precision,
    "convolution_precision": _precision,
    "dot_general_algorithm": _algorithm,
    "tape_budget_bytes": _size,
}


def _consistent(options: Config) -> Config:
    default = PrecisionConfig.DEFAULT
    has_precision = options.dot_general_precision not in (None, default, (default, default))
    if has_precision and not precision.is_default(options.dot_general_algorithm):
        raise ConfigurationError.at_line(
            "a dot_general_algorithm fixes the precision, so it cannot go with a "
            f"dot_general_precision of {options.dot_general_precision}.",
            "Set one of the two to None.",
        )
    return options


def with_config(**options: Any) -> ConfigScope:
    """Change options within a `with` block or a decorated function. Uses nest."""
    if unknown := options.keys() - _CHECKS.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(_CHECKS)}")
    return ConfigScope({name: _CHECKS[name](name, value) for name, value in options.items()})
