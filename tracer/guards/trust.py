"""Which code we take to depend on its arguments alone, and to change nothing else.

All other Python is observed line by line. All other compiled code rules out reuse.
"""

from __future__ import annotations

import functools
import operator
import random
import sys
import warnings
from types import BuiltinFunctionType, CodeType
from typing import Any

import numpy as np

OURS = frozenset({"autodiff", "lowering", "tracer"})
NUMERICAL = OURS | {
    *("jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "optax", "pandas", "scipy", "xarray")
}
"""Their code may read any attribute of their own objects."""
LIBRARIES = NUMERICAL | {
    *("abc", "copy", "dataclasses", "datetime", "logging", "numbers", "re", "reprlib", "typing"),
    "warnings",
}
_COMPILED = LIBRARIES | {
    *("array", "bisect", "builtins", "cmath", "collections", "functools", "heapq", "itertools"),
    *("math", "operator", "struct", "types", "weakref"),
}

_CLOCKS = {"now", "today", "utcnow"}
_IMPURE_FUNCTIONS = {
    "builtins": {
        *("__import__", "breakpoint", "compile", "eval", "exec", "globals", "input", "open"),
        "print",
    },
    "numpy": {
        "datetime64",
        "fromfile",
        "get_bit_generator",
        "get_printoptions",
        "set_printoptions",
        "seterrcall",
    },
    "scipy": {"geterr", "get_workers", "seterr"},
    "jax": {"Config"},
    "typing": {"get_type_hints"},
    "datetime": _CLOCKS,
    "pandas": {"get_option", "set_option", *_CLOCKS},
    "lowering": {"cache_info", "clear_cache", "init_distributed"},
}
IMPURE_ATTRIBUTES = {
    "builtins": {
        *("__builtins__", "__closure__", "__code__", "__defaults__", "__globals__"),
        *("__kwdefaults__", "__subclasses__", "gi_frame", "tb_frame"),
        *("cache_clear", "cache_info", "ctypes", "dump", "tofile"),
    },
    **dict.fromkeys(("datetime", "pandas"), _CLOCKS),
    "thread": {"acquire", "locked", "release"},
}
"""Of objects that we do not look into, by the package that the run must then have reached."""
_IMPURE_MODULES = (
    *("numpy.lib._npyio_impl", "numpy.lib._format_impl", "numpy.lib.format", "numpy._core.memmap"),
    *("numpy.ctypeslib", "numpy.f2py", "scipy.io", "scipy.datasets", "xarray.backends"),
    *("pandas.io.common", "pandas.io.sql", "pandas.core.computation.eval"),
    *("jax._src.callback", "jax._src.debugging"),
)
IMPURE_PATHS = frozenset({"open", "print", "sys.stderr", "sys.stdout"})
"""A library's function is watched line by line if it has the last name of one."""
IMPURE_NAMES = frozenset(path.rpartition(".")[2] for path in IMPURE_PATHS)
_IMPURE_CODE = {
    random.SystemRandom.getrandbits.__code__: "it makes a random generator with no seed",
    warnings._showwarnmsg.__code__: "it gives a warning",  # type: ignore[attr-defined]
}
_QUIET_LOGGING = frozenset(
    {
        *("debug", "info", "warning", "error", "critical", "log", "isEnabledFor", "disable"),
        *("getLogger", "getEffectiveLevel", "_acquireLock", "_releaseLock"),
    }
)

REFLECTING_ATTRIBUTES = frozenset(
    {"__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"}
)
_REFLECTING = delattr, dir, getattr, hasattr, locals, setattr, vars
_REFLECTING += operator.attrgetter, operator.methodcaller  # type: ignore[assignment]
DUCK_TYPED = (
    *("dtype", "imag", "ndim", "real", "shape", "size"),
    *("matvec", "rmatvec", "tree_flatten", "tree_unflatten", "update"),
)
"""What libraries look for on any object."""
DUCK_METHODS = frozenset({"keys", *(name for name in vars(np.ndarray) if name[0] != "_")})
"""The same for methods. A compiled one that an instance holds would run unobserved."""


def package_of(module: object) -> str:
    """`_operator` counts as `operator`, and the constructor of a named tuple as `typing`'s."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:
        return package.lstrip("_")
    return "typing" if package.startswith("namedtuple_") else package


def is_library(namespace: dict[str, Any]) -> bool:
    return package_of(namespace.get("__name__")) in LIBRARIES


def is_pure(module: object, name: object) -> bool:
    """Of a function or a class that is compiled, or is a library's."""
    package = package_of(module)
    return package in _COMPILED and name not in _IMPURE_FUNCTIONS.get(package, ())


def reflects(function: object) -> bool:
    """Whether it can read an attribute that no code names."""
    return any(function is x for x in _REFLECTING)


@functools.lru_cache(maxsize=8192)
def impurity_of(module: str, code: CodeType) -> str | None:
    """Why a call that runs this code must run again; None if it need not."""
    if module.startswith(_IMPURE_MODULES):
        return f"it calls into `{module}`"
    if module.startswith("pathlib") and code.co_name == "open":
        return "it opens a file"
    if module == "logging" and code.co_qualname.rpartition(".")[2] not in _QUIET_LOGGING:
        return "it logs from code that we have not rewritten, or sets up logging"
    return _IMPURE_CODE.get(code)


_HEAP_TYPE, _COMPILED_ONLY = 1 << 9, 1 << 7 | 1 << 8


def is_written_in_python(cls: type) -> bool:
    is_own = type(new := vars(cls).get("__new__")) is BuiltinFunctionType and new.__self__ is cls
    return cls.__flags__ & (_HEAP_TYPE | _COMPILED_ONLY) == _HEAP_TYPE and not is_own
