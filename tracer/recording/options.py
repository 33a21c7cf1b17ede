"""`with_config`: check options, and put them in force for a block or a function."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, cast

import numpy as np

from tracer.base import precision
from tracer.base.errors import ConfigurationError
from tracer.base.precision import (
    Algorithm,
    DotGeneralAlgorithm,
    DotGeneralAlgorithmPreset,
    PrecisionConfig,
)
from tracer.base.settings import (
    CHOSEN_CACHE_DIRS,
    Config,
    Settings,
    absolute,
    cache_dir,
    current_settings,
    set_settings,
)
from tracer.recording.trace import prepared

P = ParamSpec("P")
R = TypeVar("R")

_Flag = bool | np.bool_
_Precision = PrecisionConfig | str | Sequence[PrecisionConfig | str] | None

_ENCLOSING: ContextVar[tuple[Settings, ...]] = ContextVar("enclosing settings", default=())


class Options(TypedDict, total=False):
    """The fields of `Config` as a caller may give them, for type checkers."""

    overlay_zygote_calls: _Flag
    dot_general_precision: _Precision
    convolution_precision: _Precision
    dot_general_algorithm: Algorithm | str
    lower_partialsort_to_approx_top_k: _Flag
    fallback_approx_top_k_lowering: _Flag
    strong_zero: _Flag
    bounds_check: _Flag
    reassociate: _Flag
    debug_nans: _Flag
    tape_budget_bytes: int | np.integer[Any]
    auto_trace: _Flag
    reuse_traces: _Flag
    cache_dir: str | os.PathLike[str] | None


def config() -> Config:
    """The options in force in this thread or task."""
    return current_settings().config._replace(cache_dir=cache_dir())


class ConfigScope:
    """What `with_config` returns. It can be used again, also by several threads at once."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __enter__(self) -> Config:
        outer = current_settings()
        inner = _consistent(outer.config._replace(**self._options))
        _ENCLOSING.set((*_ENCLOSING.get(), outer))
        set_settings(outer._replace(config=inner._replace(cache_dir=None)))
        if "cache_dir" in self._options:
            CHOSEN_CACHE_DIRS.set((*CHOSEN_CACHE_DIRS.get(), inner.cache_dir))
        return config()

    def __exit__(self, *_: object) -> None:
        *rest, outer = _ENCLOSING.get()
        _ENCLOSING.set(tuple(rest))
        set_settings(outer)
        if "cache_dir" in self._options:
            CHOSEN_CACHE_DIRS.set(CHOSEN_CACHE_DIRS.get()[:-1])

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("`with_config` cannot decorate a generator; use `with` inside it")

        def configured(*args: Any, **kwargs: Any) -> Any:
            with self:
                return prepared(function)(*args, **kwargs)

        async def configured_task(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await cast(Any, function)(*args, **kwargs)

        is_task = inspect.iscoroutinefunction(function)
        chosen: Callable[..., Any] = configured_task if is_task else configured
        return functools.wraps(function, updated=())(chosen)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ConfigurationError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < 0:
        raise ConfigurationError(f"{name} must be an integer of 0 or more, not {value!r}")
    return int(value)


def _folder(name: str, value: Any) -> str | None:
    if value is None:
        return None
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigurationError(f"{name} must be None or the path of a folder, not {value!r}")
    return absolute(path)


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
    "cache_dir": _folder,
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


def with_config(**options: Unpack[Options]) -> ConfigScope:
    """Change options within a `with` block or a decorated function. Uses nest."""
    if unknown := options.keys() - _CHECKS.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(_CHECKS)}")
    return ConfigScope({name: _CHECKS[name](name, value) for name, value in options.items()})
