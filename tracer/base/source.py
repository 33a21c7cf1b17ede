"""Tell the user's code from libraries, and find the user's current line."""

from __future__ import annotations

import functools
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_PLUMBING = frozenset({"autodiff", "lowering", "tracer", "jax", "numpy", "opt_einsum", "scipy"})
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


UNKNOWN = Source("<unknown>", 0)


def is_user_code(namespace: dict[str, Any]) -> bool:
    """Whether the module with these globals is traced through, not treated as a library."""
    return _is_user_module(namespace.get("__name__"), namespace.get("__file__"))


@functools.lru_cache(maxsize=8192)
def _is_user_module(name: str | None, file: str | None) -> bool:
    package = (name or "").partition(".")[0]
    if package in _PLUMBING:
        return False
    if file is None:
        return package not in sys.stdlib_module_names
    path = Path(file)
    for folder in path.parents:
        if folder.name in _INSTALL_FOLDERS:
            # Compiled code needs real ndarrays; a pure Python package may be the user's model.
            return not _ships_compiled_code(folder / package)
    return not path.is_relative_to(sysconfig.get_path("stdlib"))


@functools.cache
def _ships_compiled_code(package: Path) -> bool:
    return any(package.rglob(f"*{EXTENSION_SUFFIXES[-1]}"))


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        namespace = frame.f_globals
        if namespace.get("__package__") not in _OWN_PACKAGES and is_user_code(namespace):
            break
        frame = frame.f_back
    return frame


# Most frames above an operation are in these, and skip the slower test.
_OWN_PACKAGES = frozenset(
    f"tracer.{name}"
    for name in ("arrays", "base", "frontend", "frontend.numpy", "ir", "ops", "recording")
)


def user_line() -> Source:
    frame = user_frame()
    if frame is None:
        return UNKNOWN
    return tuple.__new__(Source, (frame.f_code.co_filename, frame.f_lineno))


def definition_line(function: object) -> Source:
    """Where `function` is defined, or the user's current line if it has no code."""
    code = getattr(function, "__code__", None)
    if code is None or not is_user_code(getattr(function, "__globals__", {})):
        return user_line()
    return Source(code.co_filename, code.co_firstlineno)
