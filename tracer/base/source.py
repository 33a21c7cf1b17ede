"""Whose code a module is, how we treat it, and the user's current line."""

from __future__ import annotations

import functools
import sys
import sysconfig
import traceback
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from tracer.base.caching import cached_by_code

_OURS = frozenset({"autodiff", "lowering", "tracer"})
_OPAQUE_LIBRARIES = frozenset(
    {
        "jax",
        "jaxlib",
        "llvmlite",
        "matplotlib",
        "numba",
        "opt_einsum",
        "packaging",
        "pandas",
        "torch",
        "tqdm",
    }
)
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


UNKNOWN = Source("<unknown>", 0)


class Treatment(NamedTuple):
    """The questions that we ask about a module's code."""

    is_blamed: bool
    """Whether errors, warnings and the IR's locations name its lines."""
    is_intercepted: bool
    """Whether its `np.zeros`, `math.sin` and the like are redirected into the trace."""
    is_rewritten: bool
    """Whether its loops and branches are compiled."""
    is_policed: bool
    """Whether we suspect it of host effects, and of catching errors."""
    is_entered_on_demand: bool = False
    """Whether a call of it is traced if, and only if, it gets a value that must stay traced."""
    takes_stand_ins: bool = False
    """Whether it runs as it is, but for those of its NumPy calls that get such a value."""


_TRACED = Treatment(is_blamed=True, is_intercepted=True, is_rewritten=True, is_policed=True)
_LEFT_ALONE = Treatment(is_blamed=False, is_intercepted=False, is_rewritten=False, is_policed=False)
_TREATMENTS = {
    "user": _TRACED,
    "pure Python package": _TRACED,  # it may be the user's model
    # Its compiled code needs real ndarrays, so it gets stand-ins only where nothing else will do.
    "compiled package": _LEFT_ALONE._replace(is_entered_on_demand=True),
    "standard library": _LEFT_ALONE,
    "opaque library": _LEFT_ALONE,  # no derivative could pass through its Python
    # It is written for any class of array, but builds its indexes of real ndarrays.
    "xarray": _LEFT_ALONE._replace(takes_stand_ins=True),
    "ours": _LEFT_ALONE,
}


def _category(package: str, file: str | None) -> str:
    if package in _OURS | _OPAQUE_LIBRARIES:
        return "ours" if package in _OURS else "opaque library"
    if package == "xarray":
        return package
    if package in ("numpy", "scipy"):  # wherever they are installed
        return "compiled package"
    if file is None:
        return "standard library" if package in sys.stdlib_module_names else "user"
    path = Path(file)
    for folder in path.parents:
        if folder.name in _INSTALL_FOLDERS:
            is_compiled = _ships_compiled_code(folder / package)
            return "compiled package" if is_compiled else "pure Python package"
    return "standard library" if path.is_relative_to(sysconfig.get_path("stdlib")) else "user"


@functools.cache
def _ships_compiled_code(package: Path) -> bool:
    return any(package.rglob(f"*{EXTENSION_SUFFIXES[-1]}"))


@functools.lru_cache(maxsize=8192)
def _treatment(name: str | None, file: str | None) -> Treatment:
    if f"{name}.".startswith(("numpy.ma.", "numpy.random.")):
        return _TREATMENTS["opaque library"]
    return _TREATMENTS[_category((name or "").partition(".")[0], file)]


def treatment_of(namespace: dict[str, Any]) -> Treatment:
    """How we treat the code that has these globals."""
    return _treatment(namespace.get("__name__"), namespace.get("__file__"))


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_standard_library(namespace: dict[str, Any]) -> bool:
    return package_of(namespace) in sys.stdlib_module_names


def is_installed(namespace: dict[str, Any]) -> bool:
    return _is_in_an_install_folder(namespace.get("__file__") or "")


@functools.lru_cache(maxsize=8192)
def _is_in_an_install_folder(file: str) -> bool:
    return any(folder in file for folder in _INSTALL_FOLDERS)


def is_ours(namespace: dict[str, Any]) -> bool:
    return package_of(namespace) in _OURS


# Most frames above an operation are in these, and skip the slower test.
BUSIEST_PACKAGES = frozenset(
    f"tracer.{name}"
    for name in (
        "arrays",
        "base",
        "control",
        "frontend",
        "frontend.bounded",
        "frontend.numpy",
        "ir",
        "ops",
        "recording",
    )
) | {"tracer.ops.idioms"}


def user_frame(ours: int = 0) -> FrameType | None:
    """The innermost frame that is to blame for what happens now.

    Python makes an object for each frame that we look at, so the caller can have `ours` skipped:
    that many frames, from its own outwards.
    """
    frame: FrameType | None = sys._getframe(1 + ours)
    while frame is not None:
        names = frame.f_globals
        if names.get("__package__") not in BUSIEST_PACKAGES and treatment_of(names).is_blamed:
            break
        frame = frame.f_back
    return frame


class LibraryCall(NamedTuple):
    name: str
    caller: Source


def library_call() -> LibraryCall | None:
    """The call by which the user's own code has entered the library that is running, if any."""
    entry, frame = None, sys._getframe(1).f_back
    while frame is not None and frame.f_code.co_name != "call_user_function":
        names = frame.f_globals
        if treatment_of(names).is_blamed and not is_installed(names):
            caller = Source(frame.f_code.co_filename, frame.f_lineno)
            return LibraryCall(public_name(entry), caller) if entry and _is_traced(frame) else None
        entry = entry if is_ours(names) or is_standard_library(names) else frame
        frame = frame.f_back
    return None


def _is_traced(frame: FrameType) -> bool:
    """If it is not, the library has called us, as `jax.jit` or an optimiser does."""
    return any(x.f_code.co_name == "call_user_function" for x, _ in traceback.walk_stack(frame))


def public_name(frame: FrameType) -> str:
    """A decorator's wrapper goes by the name of the function that it holds."""
    module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
    held = (frame.f_locals.get(variable) for variable in frame.f_code.co_freevars)
    if "<locals>" in name and (f := next((x for x in held if type(x) is FunctionType), None)):
        module, name = f.__module__, f.__qualname__
    parts = f"{module}.{name.partition('.<locals>')[0]}".split(".")
    return ".".join([*(part for part in parts[:-1] if not part.startswith("_")), parts[-1]])


def calling_frame() -> FrameType:
    """That of the current function's caller. Rewritten code makes its calls through `control`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__package__") == "tracer.control":
        frame = frame.f_back
    return frame


@cached_by_code
def _lines_by_offset(code: CodeType) -> dict[int, Source]:
    """Those met so far. Python finds a frame's line by a search from the start of its code."""
    return {}


def user_line(ours: int = 0) -> Source:
    if (frame := user_frame(1 + ours)) is None:
        return UNKNOWN
    lines = _lines_by_offset(frame.f_code)
    if (line := lines.get(frame.f_lasti)) is None:
        line = lines[frame.f_lasti] = Source(frame.f_code.co_filename, frame.f_lineno)
    return line


def definition_line(function: object) -> Source:
    """Where `function` is defined, or the user's current line if it has no code."""
    code = getattr(function, "__code__", None)
    if code is None or not treatment_of(getattr(function, "__globals__", {})).is_blamed:
        return user_line()
    return Source(code.co_filename, code.co_firstlineno)
