"""Configuration, scoped to the thread or task."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from tracer.base.precision import (
    Algorithm,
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
    auto_trace: bool = True
    """Compile loops and branches everywhere, and not only under `trace`."""
    reuse_traces: bool = True
    """Outside `compile`, skip the Python of a repeated call where nobody could tell."""
    cache_dir: str | None = None
    """A private folder that keeps compiled code for later processes."""


class Settings(NamedTuple):
    """What an operation keeps from where it was traced, and its derivatives inherit."""

    config: Config = Config()
    """Its `cache_dir` is always None. That changes no program, so it must be in no key."""
    checkpoints: tuple[int, ...] = ()
    """The calls of `checkpoint` around it, from the outside in."""


DEFAULTS = Settings()
_SETTINGS = ContextVar("settings", default=DEFAULTS)
current_settings, set_settings = _SETTINGS.get, _SETTINGS.set

CACHE_DIR_VARIABLE = "AUTODIFF_CACHE_DIR"
CHOSEN_CACHE_DIRS: ContextVar[tuple[str | None, ...]] = ContextVar("cache_dirs", default=())
"""By the enclosing uses of `with_config`, from the outside in."""


def config() -> Config:
    """The options in force that bear on a program: all but `cache_dir`."""
    return _SETTINGS.get().config


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def cache_dir() -> str | None:
    """The folder in force in this thread or task."""
    if chosen := CHOSEN_CACHE_DIRS.get():
        return chosen[-1]
    default = os.environ.get(CACHE_DIR_VARIABLE, "").strip()
    return absolute(default) if default else None


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    token = _SETTINGS.set(settings)
    try:
        yield
    finally:
        _SETTINGS.reset(token)
